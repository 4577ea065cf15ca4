-- The items that have catalog metadata but no training event, before the split's item filter.
select items.item_key from _store.items
anti join _store.split_items
    on
        split_items.split_id = $split_id and items.item_key = split_items.item_key
        and split_items.n_train > 0
where
    items.title is not null or items.genres != []
    or items.item_key in (select details._item_key from _store.item_details as details);
