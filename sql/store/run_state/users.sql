-- The users of the original fit, sorted by id.
select
    run_users.user_key,
    run_users.baseline_bias,
    run_users.bias,
    run_users.vector
from _store.run_users
inner join _store.users on run_users.user_key = users.user_key
where run_users.run_id = $run_id and run_users.batch = $batch
order by users.id_number, users.user_id;
