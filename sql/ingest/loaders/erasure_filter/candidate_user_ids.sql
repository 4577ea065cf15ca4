-- One row per candidate id of a staged user: 17850.0 may mean 17850, unless it is a stored id.
select
    cell,
    id
from $id_mapping
where role = 'user'
union all
select
    cell,
    regexp_replace(id, '\.0+$', '') as id
from $id_mapping
where
    role = 'user'
    and regexp_full_match(id, '-?\d+\.0+')
    and id not in (select users.user_id from _store.users);
