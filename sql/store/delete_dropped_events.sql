-- Deletes the dropped events that no split or run includes.
delete from _store.dropped_events as dropped
where not exists (
    select 1
    from (
        select runs.batch from _store.runs
        union
        select splits.batch from _store.splits
    ) as referenced
    where referenced.batch >= dropped.batch and referenced.batch < dropped.dropped_in
);
