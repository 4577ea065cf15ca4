-- A bottom-k sample of each item's users, from distinct pairs. All items share one hash order, so
-- two samples overlap about as much as the full sets do.
with hashed_users as materialized (
    select
        user_key,
        row_number() over (order by md5_number_lower(user_id), user_id) as hash_rank
    from _store.users
)

select
    pairs.item_key,
    unnest(min(hashed_users.hash_rank, 50)) as feature_index
from $pairs
inner join hashed_users on pairs.user_key = hashed_users.user_key
group by pairs.item_key;
