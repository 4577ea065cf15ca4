-- Stores the state of each pair on its events, so that queries need not recompute it. The inactive
-- events are the positive events of $negative_pairs, and the negative events of all other pairs.
update _store.users set last_batch = greatest(last_batch, $batch)
where user_key in (
    select events.user_key from _store.events
    left join $negative_pairs
        on events.user_key = negative_pairs.user_key and events.item_key = negative_pairs.item_key
    where events.weight > 0 and (events.rating is null) != (negative_pairs.user_key is not null)
);

with changed as (
    select
        events.rowid as event_rowid,
        (negative_pairs.user_key is not null) = (events.weight > 0) as is_inactive
    from _store.events
    left join $negative_pairs
        on events.user_key = negative_pairs.user_key and events.item_key = negative_pairs.item_key
    where
        is_inactive
        != if(events.weight > 0, events.rating is null, events.superseded_in is not null)
        -- The batch in `superseded_in` has been deleted.
        or (
            is_inactive
            and coalesce(events.superseded_in, 0) not in (select batches.batch from _store.batches)
        )
)

update _store.events
set
    rating = if(changed.is_inactive or events.weight < 0, null, 1),
    superseded_in = if(changed.is_inactive, $batch, null)
from changed
where events.rowid = changed.event_rowid;
