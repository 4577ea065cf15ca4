-- The lowest id of a user who has events and is in a stored run.
select user_id from _store.users
semi join _store.run_users on users.user_key = run_users.user_key
semi join _store.events on users.user_key = events.user_key and events.rating is not null
order by id_number, user_id
limit 1;
