-- Records a load of items or users, with the previous value of each field that it changed.
insert into _store.detail_loads by name
select
    $batch as batch,
    $subject as subject,
    $source as source,
    now() at time zone 'UTC' as ingested_at,
    $n_described as n_described,
    $previous_types as previous_types;

insert into _store.detail_changes by name
select
    $batch as batch,
    $subject as subject,
    changes.field,
    key_mapping.detail_key,
    changes.previous_value
from $changes
inner join $key_mapping on changes._key = key_mapping._key
order by changes.field, key_mapping.detail_key;
