-- Equivalent to _store.training_set for a range of user keys. A filter on that macro is not pushed
-- down to the held-out rows, so every block would scan all of them.
with held_out_events as (
    -- The list lowers DuckDB's cardinality estimate, so this becomes the build side of the hash
    -- join. The events are then probed in storage order, which leaves little to sort.
    select
        unnest(
            list(struct_pack(user_key, item_key, moment, is_evidence)),
            recursive := true
        )
    from _store.held_out
    where
        list_contains($split_ids::integer[], split_id)
        -- A validation split does not inherit the cancellations of its parent.
        and (split_id = $split_id or coalesce(weight, 1) > 0)
        and held_out.user_key between $first_key and $last_key
),

filtered_out as (
    select item_key from _store.split_items
    where split_id = $split_id and not is_kept
)

select events.*
from $events
anti join _store.left_out_users
    on
        list_contains($split_ids::integer[], left_out_users.split_id)
        and events.user_key = left_out_users.user_key
anti join held_out_events
    on
        events.user_key = held_out_events.user_key and events.item_key = held_out_events.item_key
        and events.moment = held_out_events.moment
        and _store.is_auxiliary(events.kind, $funnel::varchar[][]) = held_out_events.is_evidence
anti join filtered_out on events.item_key = filtered_out.item_key
where events.user_key between $first_key and $last_key;
