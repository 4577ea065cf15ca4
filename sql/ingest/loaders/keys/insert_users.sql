-- Inserts the $new_ids as users, with keys from $first_key.
insert into _store.users by name
select
    id as user_id,
    id_number,
    $first_key + key_offset as user_key,
    $batch as last_batch
from $new_ids
order by key_offset;
