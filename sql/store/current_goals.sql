-- The goal events that are not cancelled as of $batch. Without a goal, every event is a goal event.
select * from _store.events_at($batch, with_cancelled := false)
where not _store.is_auxiliary(kind, $funnel::varchar[][]);
