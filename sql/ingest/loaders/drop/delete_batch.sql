-- Deletes a batch and the state derived from it. $pairs are its distinct user-item pairs.
delete from _store.events
where batch = $batch;

delete from _store.rejected_rows
where batch = $batch;

delete from _store.batches
where batch = $batch and dropped_in is null;

-- A rating is superseded from the first batch in which both it and a later rating are stored.
with recomputed as (
    select
        events.rowid as event_row,
        case
            when count(*) over later > 0 then greatest(min(events.batch) over later, events.batch)
        end as superseded_in
    from _store.events
    semi join $pairs on events.user_key = pairs.user_key and events.item_key = pairs.item_key
    where events.rating is not null and events.weight is null
    window
        later as (
            partition by events.user_key, events.item_key
            order by events.moment desc, events.batch desc, events.rating desc, events.rowid desc
            rows between unbounded preceding and 1 preceding
        )
)

update _store.events set superseded_in = recomputed.superseded_in
from recomputed
where
    events.rowid = recomputed.event_row
    and events.superseded_in is distinct from recomputed.superseded_in;

update _store.users
set
    last_batch = coalesce(
        greatest(
            (
                select max(events.batch) from _store.events
                where events.user_key = users.user_key
            ),
            (
                select max(dropped.dropped_in) from _store.dropped_events as dropped
                where dropped.user_key = users.user_key
            )
        ),
        0
    )
where user_key in (select pairs.user_key from $pairs);

delete from _store.users
where last_batch = 0;

-- Deletes items that only this batch added. One that a split or run references is only hidden.
update _store.items set is_dropped = true
where
    item_key in (select pairs.item_key from $pairs)
    and item_key not in (select events.item_key from _store.events)
    and item_key not in (select details._item_key from _store.item_details as details)
    and title is null and genres = [];

delete from _store.items
where
    is_dropped
    and item_key not in (select withdrawn.item_key from _store.withdrawn_items as withdrawn)
    and item_key not in (select recommendations.item_key from _store.recommendations)
    and item_key not in (select events.item_key from _store.events)
    and item_key not in (select dropped.item_key from _store.dropped_events as dropped)
    and item_key not in (select run_items.item_key from _store.run_items)
    and item_key not in (select split_items.item_key from _store.split_items);
