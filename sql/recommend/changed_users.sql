-- One row per user whose history changed after a run's fit: a new or canceled event on one of the
-- run's items, or a dropped training event. `is_folded_in` is true if the stored state is current.
with changed as (
    select events.user_key
    from _store.events
    semi join _store.run_items
        on events.item_key = run_items.item_key and run_items.run_id = $run_id
    where
        (
            events.batch > $batch
            and events.rating is not null
            and (events.weight is not null or events.superseded_in is null)
        )
        or (events.rating is null and events.weight > 0 and events.superseded_in > $batch)
    union
    select user_key from _store.dropped_events
    where batch <= $batch and dropped_in > $batch
)

select
    users.user_key,
    users.last_batch,
    exists(
        select 1 from _store.run_users
        where
            run_users.run_id = $run_id and run_users.batch > $batch
            and run_users.user_key = users.user_key and run_users.batch = users.last_batch
    ) as is_folded_in
from _store.users
semi join changed on users.user_key = changed.user_key;
