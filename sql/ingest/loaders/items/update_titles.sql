-- Sets titles and genres, and reactivates retired or dropped items, except those that `drop --item`
-- withdrew. Returns the number of items that have events but no title.
update _store.items
set
    title = coalesce(file_items.title, items.title),
    genres = if(file_items.genres = [], items.genres, file_items.genres),
    is_retired = items.item_key in (
        select withdrawn.item_key from _store.withdrawn_items as withdrawn
    ),
    is_dropped = false
from $file_items
where
    items.item_id = file_items.id
    and (
        items.title is distinct from coalesce(file_items.title, items.title)
        or file_items.genres not in ([], items.genres)
        or items.is_retired
        or items.is_dropped
    );

select count(*) as n_untitled from _store.items
where title is null and n_ratings > 0;
