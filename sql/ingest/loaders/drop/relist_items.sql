-- Reactivates retired items. Reverting an earlier load must not retire them again.
delete from _store.withdrawn_items
where item_key in (select unnest($item_keys::integer[]));

delete from _store.detail_changes
where field = 'is_retired' and detail_key in (select unnest($item_keys::integer[]));

update _store.items set is_retired = false
where item_key in (select unnest($item_keys::integer[]));
