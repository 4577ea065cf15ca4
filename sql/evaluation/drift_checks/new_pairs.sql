-- The pairs that up to $n_users users have added after $batch, selected like a split's test pairs.
with goals as (
    select
        user_key,
        item_key,
        batch
    from $current_goals
),

new_pairs as (
    select
        user_key,
        item_key
    from goals
    where
        user_key in (
            select later_goals.user_key from goals as later_goals
            where later_goals.batch > $batch
        )
    group by user_key, item_key
    having if($repeats, max(batch), min(batch)) > $batch
)

select new_pairs.* from new_pairs
inner join _store.users on new_pairs.user_key = users.user_key
qualify dense_rank() over (order by md5(users.user_id)) <= $n_users;
