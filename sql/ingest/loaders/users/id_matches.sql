-- One row: the overlap between the ids of the user file and those of the stored users.
select
    count(*) as n_listed,
    count(users.user_id) as n_matched,
    min(keys.id) as listed_id,
    (select min(stored.user_id) from _store.users as stored) as stored_id,
    (select count(*) from _store.user_details) as n_described
from $keys
left join _store.users on keys.id = users.user_id;
