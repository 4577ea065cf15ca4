-- One row per catalog item, in id order.
select
    item_key,
    item_id,
    title,
    n_ratings,
    not _store.is_unlisted(is_retired, is_dropped, n_ratings) as is_listed
from _store.items
order by id_number, item_id;
