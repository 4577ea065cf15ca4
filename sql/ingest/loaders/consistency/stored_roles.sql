-- One row per distinct combination of a stored source's column names and optional roles.
with per_batch as (
    select
        batch,
        bool_or(is_timed) as has_time,
        count(quantity) > 0 as has_weight,
        count(kind) > 0 as has_kind
    from _store.events
    group by batch
)

select distinct
    (batches.reading ->> 'names')::json::varchar[] as column_names,
    per_batch.has_time,
    per_batch.has_weight,
    per_batch.has_kind
from per_batch
inner join _store.batches on per_batch.batch = batches.batch
where not batches.is_live;
