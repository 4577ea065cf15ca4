-- One row per user id. A user with only attributes or impressions is not in _store.users.
select user_id as id from _store.users
union
select _user_id as id from _store.user_details
union
select user_id as id from _store.lists;
