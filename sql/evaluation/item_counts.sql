-- One row per item, with its number of users in a split's training set.
select
    items.item_key,
    coalesce(split_items.n_train, 0) as n_train
from _store.items
left join _store.split_items
    on items.item_key = split_items.item_key and split_items.split_id = $split_id
order by items.item_key;
