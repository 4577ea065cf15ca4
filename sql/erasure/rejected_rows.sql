-- The rejected rows that contain any of $id_variants. `reading` has the parse options of the
-- source, and is NULL unless the source added events.
select
    rejected.rowid as place,
    rejected.column_name,
    rejected.value,
    rejected.row_text,
    batches.reading
from _store.rejected_rows as rejected
left join _store.batches on rejected.batch = batches.batch and rejected.source = batches.source
where
    list_bool_or(
        list_transform(
            $id_variants::varchar[],
            lambda variant: contains(concat(rejected.value, ' ', rejected.row_text), variant)
        )
    );
