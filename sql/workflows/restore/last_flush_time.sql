-- When live events were last flushed to the database, in microseconds since the epoch.
select coalesce(epoch_us(max(ingested_at)), 0) as last_flush_time from _store.batches
where is_live;
