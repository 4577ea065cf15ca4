-- One row per event that marks an item as seen by a requested user.
select
    events.user_key,
    events.item_key
from _store.events
semi join $requested on events.user_key = requested.user_key
where _store.marks_seen(events.kind, events.rating);
