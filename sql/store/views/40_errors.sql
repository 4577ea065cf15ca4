-- The error message for a task that the requested run, or every run, does not support.
create or replace macro _store.format_task_error(requested_run_id, task, model) as
case
    when model is null and requested_run_id is not null
        then concat('There is no run ', requested_run_id, '. The view runs lists them.')
    when task = 'predict' and (select bool_or(batches.is_implicit) from _store.batches)
        then
            concat(
                'This file holds clicks or purchases, so no run can predict ratings. ',
                'For a ranked list of items, use `recsql recommend USER`.'
            )
    else
        concat(
            case
                when requested_run_id is null then 'No run so far can '
                else concat('Run ', requested_run_id, ' (', model, ') can''t ')
            end,
            case task
                when 'recommend'
                    then 'recommend. Train a model that stores lists: `recsql train blend`.'
                when 'predict'
                    then 'predict ratings. Train a model that does: `recsql train bayes`.'
                when 'similar'
                    then 'compare items. Train a model that does: `recsql train blend`.'
                else 'be explained as a sum over a user''s items. blend, ease and item-knn can.'
            end
        )
end;

-- DuckDB resolves a macro's tables in the current database, whichever file defines the macro. Only
-- the query text shows that a macro was qualified with the name of another attached recsql file.
create or replace macro _store.require_current_database() as
not exists (
    select 1 from duckdb_schemas() as _schemas
    where
        case
            when _schemas.schema_name != '_store' or _schemas.database_name = current_database()
                then false
            when
                regexp_matches(
                    regexp_replace(
                        current_query(), '--[^\n]*|(?s:/\*.*?\*/)|''[^'']*''|"', '', 'g'
                    ),
                    concat(
                        '(?i)(^|[^\w.])', regexp_escape(_schemas.database_name),
                        '\s*\.\s*(main\s*\.\s*)?',
                        '(recommend(_for|_many)?|predict|similar_items|explain)\s*\('
                    )
                )
                then error(concat(
                    'A macro of ', _schemas.database_name, ' would read the tables of ',
                    current_database(), '. Run USE "', _schemas.database_name, '" first.'
                ))
        end
);
