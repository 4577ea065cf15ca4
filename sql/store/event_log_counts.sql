-- One row: the number of users up to $last_key (all if NULL), and of ingests up to $batch.
select
    count(*) as n_users,
    coalesce(max(user_key), 0) as last_key,
    (
        select count(*) from _store.batches
        where batches.batch <= $batch and batches.dropped_in is null
    ) as n_ingests
from _store.users
where user_key <= coalesce($last_key::integer, user_key);
