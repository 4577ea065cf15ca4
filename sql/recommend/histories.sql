-- The scorer's input for the requested users: their current events if their history changed after
-- the fit, and otherwise their training events.
select training.* from _store.training_set($split_id, $batch) as training
semi join $requested on training.user_key = requested.user_key and not requested.is_changed
union all
select latest.* from _store.events_at($latest_batch, with_cancelled := false) as latest
semi join $requested on latest.user_key = requested.user_key and requested.is_changed;
