-- One row: an upper bound on the number of events in a dataset, and the number of held-out events.
select
    (
        select count(*) from _store.events
        anti join _store.left_out_users
            on left_out_users.split_id = $split_id and events.user_key = left_out_users.user_key
        where events.batch <= $batch
    ) + (select count(*) from _store.dropped_events) as n_events,
    count(*) as n_held_out
from _store.held_out
where split_id = $split_id;
