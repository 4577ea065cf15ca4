-- One row per load after $batch that set $field, oldest first.
select
    loads.batch,
    loads.previous_types
from _store.detail_loads as loads
semi join _store.detail_coverage as coverage
    on
        loads.batch = coverage.batch
        and loads.subject = coverage.subject
        and list_contains(coverage.fields, $field)
where loads.batch > $batch and loads.subject = $subject
order by loads.batch;
