-- One row per key and field that a load changed: its previous value, and the next load that set it.
with logged as (
    select
        detail_key,
        field,
        previous_value
    from _store.detail_changes
    where batch = $batch and subject = $subject
),

loaded_fields as (
    select unnest(fields) as field from _store.detail_coverage
    where batch = $batch and subject = $subject
),

-- The previous value of every column of an inserted row is NULL.
changes as (
    select * from logged
    union
    select
        logged.detail_key,
        loaded_fields.field,
        null as previous_value
    from logged
    cross join loaded_fields
    where logged.field = 'row' and starts_with(loaded_fields.field, 'column:')
),

later_ranges as (
    select
        batch,
        fields,
        unnest(first_keys) as first_key,
        unnest(last_keys) as last_key
    from _store.detail_coverage
    where batch > $batch and subject = $subject
),

-- Nightly files repeat their ranges, so each distinct one is expanded once.
distinct_ranges as (
    select
        fields,
        first_key,
        last_key,
        min(batch) as batch
    from later_ranges
    group by fields, first_key, last_key
),

later_keys as (
    select
        batch,
        fields,
        unnest(generate_series(first_key, last_key)) as detail_key
    from distinct_ranges
),

next_loads as (
    select
        changes.detail_key,
        changes.field,
        min(later_keys.batch) as next_batch
    from changes
    inner join later_keys on changes.detail_key = later_keys.detail_key
    where list_contains(later_keys.fields, changes.field)
    group by changes.detail_key, changes.field
)

select
    changes.*,
    next_loads.next_batch
from changes
left join next_loads
    on changes.detail_key = next_loads.detail_key and changes.field = next_loads.field;
