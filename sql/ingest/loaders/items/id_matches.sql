-- One row: the overlap between the ids of the item file and those of the stored items.
with stored as (
    select * from _store.items
    where not (is_dropped and n_ratings = 0)
)

select
    count(file_items.id) as n_listed,
    count(stored.item_id) as n_stored,
    count(*) filter (where file_items.id = stored.item_id) as n_matched,
    count(*) filter (where stored.n_ratings > 0) as n_rated,
    count(stored.title) > 0 as has_stored_titles,
    greatest(count(stored.title), (select count(*) from _store.item_details)) as n_described,
    count(file_items.title) > 0 as has_titles,
    count(*) filter (where file_items.genres != []) > 0 as has_genres,
    count(*) filter (
        where
        stored.item_id is null
        and file_items.title in (select other_items.title from stored as other_items)
    ) as n_renamed,
    min(file_items.id) filter (where stored.item_id is null) as unknown_id,
    min(stored.item_id) filter (where file_items.id is null) as unlisted_id
from $file_items
full join stored on file_items.id = stored.item_id;
