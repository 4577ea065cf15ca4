-- The user-item pairs that were seen but not rated, disliked, or fully returned.
select
    user_key,
    item_key
from _store.events
where rating is null and weight is null and batch <= $batch
union
select
    user_key,
    item_key
from _store.dropped_events
where rating is null and weight is null and batch <= $batch and dropped_in > $batch
union
select
    user_key,
    item_key
from _store.events
where $split_id is null and weight < 0 and superseded_in is null and batch <= $batch
union
select
    user_key,
    item_key
from _store.held_out
where split_id = $split_id and weight < 0;
