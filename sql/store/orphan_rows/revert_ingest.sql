-- Reverts the side effects of an unrecorded ingest. Must run before its rows are deleted, and must
-- work on every schema version. $recorded_events is the part of $events that is retained.
update $events set superseded_in = null
where superseded_in not in (select batches.batch from _store.batches);

-- Keys increase, so the users that the ingest added have the highest keys.
delete from _store.users
where user_key > (select coalesce(max(recorded_events.user_key), 0) from $recorded_events);

-- The items that the ingest added may exist without their events.
delete from _store.items
where
    title is null and genres = []
    and item_key not in (select item_details._item_key from $item_details)
    -- An item whose only user was erased has no earlier event, yet splits and runs may refer to it.
    and item_key not in (select run_items.item_key from _store.run_items)
    and item_key not in (select split_items.item_key from _store.split_items)
    and item_key > (select coalesce(max(recorded_events.item_key), 0) from $recorded_events)
    and (
        item_key in (select events.item_key from $events)
        or item_key > (
            select coalesce(max(described.item_key), 0) from _store.items as described
            where described.title is not null or described.genres != []
        )
    );

update _store.users
set
    last_batch = (
        select
            coalesce(
                max(recorded_events.batch) filter (
                    where recorded_events.rating is not null
                    and recorded_events.superseded_in is distinct from recorded_events.batch
                ),
                min(recorded_events.batch)
            )
        from $recorded_events
        where recorded_events.user_key = users.user_key
    )
where last_batch not in (select batches.batch from _store.batches);
