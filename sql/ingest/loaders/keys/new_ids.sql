-- One row per id that has no key yet, with its zero-based rank in id order.
select
    id,
    _id_number(id) as id_number,
    row_number() over (order by id_number, id) - 1 as key_offset
from (select distinct id from $ids) as distinct_ids
anti join $stored on distinct_ids.id = stored.stored_id;
