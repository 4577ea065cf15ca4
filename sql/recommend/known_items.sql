-- One row per requested item id that is among the run's items.
select items.item_id from _store.items
semi join _store.run_items on items.item_key = run_items.item_key and run_items.run_id = $run_id
where list_contains($item_ids::varchar[], items.item_id);
