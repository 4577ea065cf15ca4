-- One row per test pair, with its rank in the user's list, or NULL if it is not listed.
with user_means as (
    select
        user_key,
        avg(rating) as mean_rating
    from _store.training_set($split_id, $batch)
    group by user_key
),

test_pairs as (
    select distinct
        user_key,
        item_key,
        rating
    from _store.test_set($split_id)
)

select
    test_pairs.user_key,
    lists.rank,
    -- The tolerance lets a rating that equals the mean count despite rounding error.
    test_pairs.rating >= user_means.mean_rating - 1e-9 as is_liked,
    user_means.user_key is not null as is_known
from test_pairs
left join $lists on test_pairs.user_key = lists.user_key and test_pairs.item_key = lists.item_key
left join user_means on test_pairs.user_key = user_means.user_key;
