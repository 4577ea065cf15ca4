-- One row per event, with its order: a user's events of one UTC day, or all their untimed events.
select
    user_key,
    item_key,
    (user_key::bigint << 32) + case when is_timed then moment // 86400000000 else 2e9::bigint end
        as order_id
from $events;
