-- Records the keys for which a load set $fields, as ranges of consecutive keys.
insert into _store.detail_coverage by name
with numbered as (
    select
        key_mapping.detail_key,
        key_mapping.detail_key - row_number() over (order by key_mapping.detail_key) as range_id
    from $key_mapping
    semi join $covered on key_mapping._key = covered._key
),

key_ranges as (
    select
        min(detail_key) as first_key,
        max(detail_key) as last_key
    from numbered
    group by range_id
)

select
    $batch as batch,
    $subject as subject,
    $fields as fields,
    list(first_key order by first_key) as first_keys,
    list(last_key order by first_key) as last_keys
from key_ranges
having count(*) > 0;
