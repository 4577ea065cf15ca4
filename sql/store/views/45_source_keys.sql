-- Packs a run and an item into one key. Joining millions of weights on one key is twice as fast.
create or replace macro _store.pack_source_key(run_id, item_key) as
(run_id::bigint << 32) + item_key;
