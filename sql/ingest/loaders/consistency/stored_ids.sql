-- One row per stored user or item id, excluding those that only a dropped batch contained.
select
    'user' as role,
    user_id as id
from _store.users
semi join _store.events on users.user_key = events.user_key
union all
select
    'item' as role,
    item_id as id
from _store.items
where not is_dropped;
