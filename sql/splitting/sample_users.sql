-- One row per user in a sample of the split $split_id. Test users are sampled first, so that they
-- are included even if few users have a goal event. Other users are then added up to $max_pairs
-- training pairs, those with a goal event first.
with train_users as (
    select
        user_key,
        -- Capped, so that one user can't account for all of $max_pairs.
        least(count(distinct item_key), greatest(100, $max_pairs::bigint // 50)) as n_pairs,
        bool_or(not _store.is_auxiliary(kind, $funnel::varchar[][])) as has_goal
    from _store.training_set($split_id, $batch)
    group by user_key
),

test_users as (
    select distinct user_key from _store.test_set($split_id)
),

keyed_users as (
    select
        users.user_key,
        coalesce(train_users.n_pairs, 0) as n_pairs,
        coalesce(train_users.has_goal, false) as has_goal,
        test_users.user_key is not null as is_test_user,
        md5_number_lower(concat_ws(chr(10), $seed, users.user_id)) as random_key
    from _store.users
    left join train_users on users.user_key = train_users.user_key
    left join test_users on users.user_key = test_users.user_key
    where coalesce(train_users.user_key, test_users.user_key) is not null
),

flagged_users as (
    select
        *,
        is_test_user
        and row_number() over (partition by is_test_user order by random_key) <= $max_test_users
            as is_tested
    from keyed_users
)

select
    user_key,
    is_tested,
    n_pairs > 0 as is_trained
from flagged_users
qualify
    $max_pairs is null
    or sum(n_pairs) over (order by is_tested desc, has_goal desc, random_key asc) - n_pairs
    < $max_pairs;
