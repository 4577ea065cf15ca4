-- One row per item: the fields that an item file may change.
select
    items.item_key,
    items.title,
    items.genres,
    items.is_retired,
    items.title is not null or details._item_key is not null as is_described,
    -- An item that the file is about to add has neither events nor a description.
    not items.is_retired
    and (items.n_ratings > 0 or items.title is not null or details._item_key is not null)
        as is_active
from _store.items
left join _store.item_details as details on items.item_key = details._item_key;
