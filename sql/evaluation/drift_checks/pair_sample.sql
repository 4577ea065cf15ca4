-- One row per pair of a fixed sample of users: about $n_pairs pairs, plus those of $n_users users
-- with events after $batch. A user's rows are adjacent, and both orders are pseudorandom.
with active_users as (
    select user_key from _store.users
    where
        user_key in (
            select events.user_key from _store.events
            where events.batch > $batch and events.rating is not null
        )
    order by md5(user_id)
    limit $n_users
),

sampled_users as (
    select
        user_key,
        user_id,
        row_number() over (order by md5(user_id)) - 1 as user_index
    from _store.users
    where
        md5_number(user_id) % (select 1 + sum(items.n_ratings) // $n_pairs from _store.items) = 0
        or user_key in (select active_users.user_key from active_users)
),

pairs as (
    select
        user_key,
        item_key,
        min(batch) > $batch as is_new,
        min(moment) as first_timestamp_us,
        max(rating) filter (where batch <= $batch and coalesce(superseded_in > $batch, true))
            as old_rating,
        max(rating) filter (where batch > $batch and superseded_in is null) as new_rating
    from _store.events
    where
        rating is not null and batch <= $last_batch
        and user_key in (select sampled_users.user_key from sampled_users)
    group by user_key, item_key
)

select
    sampled_users.user_index,
    pairs.item_key,
    pairs.is_new,
    pairs.first_timestamp_us,
    coalesce(pairs.old_rating, 'nan') as old_rating,
    coalesce(pairs.new_rating, 'nan') as new_rating
from pairs
inner join sampled_users on pairs.user_key = sampled_users.user_key
inner join _store.items on pairs.item_key = items.item_key
order by
    sampled_users.user_index, md5_number(sampled_users.user_id || '/' || items.item_id);
