-- The training events of a split, and the negative events that do not leak from its future: those
-- up to the user's last training event, and before any held-out event of the same item.
with train_events as (
    select
        user_key,
        item_key,
        kind,
        moment
    from _store.unfiltered_training_set($split_id, $batch)
),

test_events as (
    select
        held_out.user_key,
        held_out.item_key,
        held_out.moment
    from _store.held_out
    inner join _store.splits on held_out.split_id in (splits.split_id, splits.parent_id)
    where splits.split_id = $split_id and held_out.weight > 0
),

last_events as (
    select
        user_key,
        max(moment) as moment
    from train_events
    group by user_key
)

select events.* from _store.events
semi join train_events
    on
        events.user_key = train_events.user_key and events.item_key = train_events.item_key
        and events.moment = train_events.moment
        and events.kind is not distinct from train_events.kind
where events.weight > 0 and events.batch <= $batch
union all
select events.* from _store.events
semi join last_events
    on events.user_key = last_events.user_key and events.moment <= last_events.moment
anti join test_events
    on
        events.user_key = test_events.user_key and events.item_key = test_events.item_key
        and events.moment >= test_events.moment
where events.weight < 0 and events.batch <= $batch;
