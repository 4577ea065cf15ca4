-- A split stores only its held-out events. Its training events are all others as of its batch,
-- minus its parent's held-out events if it is a validation split. Held-out rows with a negative
-- weight were cancelled by a dislike or a return. A validation split ends before its parent, so it
-- does not inherit them: it reads its parent's events with `keep_cancelled`.
create or replace macro _store.unfiltered_training_set(
    requested_split_id, as_of, keep_cancelled := false
) as table
    with split_and_parent as (
        select unnest([splits.split_id, splits.parent_id]) as split_id from _store.splits
        where splits.split_id = requested_split_id
    ),

    held_out_events as (
        select
            held_out.user_key,
            held_out.item_key,
            held_out.moment,
            held_out.is_evidence
        from _store.held_out
        semi join split_and_parent on held_out.split_id = split_and_parent.split_id
        where
            coalesce(held_out.weight, 1) > 0
            or (held_out.split_id = requested_split_id and not keep_cancelled)
    ),

    excluded_users as (
        select left_out_users.user_key from _store.left_out_users
        semi join split_and_parent on left_out_users.split_id = split_and_parent.split_id
    )

    select events.*
    from _store.events_at(as_of, with_cancelled := requested_split_id is not null) as events
    anti join excluded_users on events.user_key = excluded_users.user_key
    anti join held_out_events
        on
            events.user_key = held_out_events.user_key
            and events.item_key = held_out_events.item_key
            and events.moment = held_out_events.moment
            and held_out_events.is_evidence = _store.is_auxiliary(events.kind, (
                select splits.funnel from _store.splits
                where splits.split_id = requested_split_id
            ));

-- The filtered training events of a split or, if the split id is NULL, all events as of a batch.
create or replace macro _store.training_set(requested_split_id, as_of) as table
    with excluded_items as (
        select split_items.item_key from _store.split_items
        where split_items.split_id = requested_split_id and not split_items.is_kept
    )

    select events.*
    from _store.unfiltered_training_set(requested_split_id, as_of) as events
    anti join excluded_items on events.item_key = excluded_items.item_key;

-- Whether a held-out event is evaluated: its item is 'new' to the user, or it is a 'repeat' and
-- `repeats` is set. A 'hidden' event is in neither the training set nor the test set.
create or replace macro _store.is_scored(role, repeats) as
role = 'new' or (role = 'repeat' and repeats);

-- The filtered test events of a split.
create or replace macro _store.test_set(requested_split_id) as table
    select held_out.*
    from _store.held_out
    inner join _store.splits on held_out.split_id = splits.split_id
    anti join _store.split_items
        on
            split_items.split_id = requested_split_id and held_out.item_key = split_items.item_key
            and not split_items.is_kept
    where
        held_out.split_id = requested_split_id
        and _store.is_scored(held_out.role, splits.repeats);
