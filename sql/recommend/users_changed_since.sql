-- One row per user with an event that was added, canceled or restored after `$batch`.
select
    user_id,
    user_key
from _store.users
where
    last_batch > $batch or user_key in (
        select events.user_key from _store.events
        where events.batch > $batch
    )
order by user_key;
