-- Retires items, so that neither an item file nor a reverted load reactivates them.
insert into _store.withdrawn_items
select unnest($item_keys::integer[]) as item_key
except
select item_key from _store.withdrawn_items;

update _store.items set is_retired = true
where item_key in (select unnest($item_keys::integer[]));
