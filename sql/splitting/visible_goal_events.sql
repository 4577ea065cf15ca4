-- The goal events that the split $split_id does not hide.
select events.* from $events
anti join _store.held_out
    on
        held_out.split_id = $split_id and held_out.role = 'hidden' and not held_out.is_evidence
        and events.user_key = held_out.user_key and events.item_key = held_out.item_key
        and events.moment = held_out.moment
where not events.is_evidence;
