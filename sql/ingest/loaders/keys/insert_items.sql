-- Inserts the $new_ids as items, with keys from $first_key. After `restore`, an item may have been
-- withdrawn before it is first stored.
insert into _store.withdrawn_items
select $first_key + key_offset as item_key from $new_ids
where id in (
    select states.item_id from _store.withdrawal_states as states
    where states.is_withdrawn
);

insert into _store.items by name
select
    id as item_id,
    id_number,
    $first_key + key_offset as item_key,
    [] as genres,
    0 as n_ratings,
    id in (
        select states.item_id from _store.withdrawal_states as states
        where states.is_withdrawn
    ) as is_retired,
    $joined_after as joined_after
from $new_ids
order by key_offset;
