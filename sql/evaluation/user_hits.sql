-- One row per test user, with or without a list: the list metrics of their first $k items.
with ideal_gains as (
    select list(sum_of_gains order by position) as ideal_dcg
    from (
        select
            position,
            sum(1 / log2(position + 1)) over (order by position) as sum_of_gains
        from generate_series(1, $k) as positions (position)
    ) as cumulative_gains
),

test_counts as (
    select
        user_key,
        count(*) as n_test,
        count(*) filter (where is_liked) as n_liked,
        bool_or(is_known) as is_known
    from $test_pairs
    group by user_key
),

hits as (
    select
        user_key,
        rank,
        is_liked,
        1 / log2(rank + 1) as gain,
        row_number() over (partition by user_key order by rank) / rank as precision_at_rank
    from $test_pairs
    where rank <= $k
),

hit_sums as (
    select
        user_key,
        count(*) as n_hits,
        sum(gain) as gain,
        sum(gain) filter (where is_liked) as liked_gain,
        1 / min(rank) as reciprocal_rank,
        sum(precision_at_rank) as precision_sum
    from hits
    group by user_key
)

select
    test_counts.user_key,
    test_counts.n_test,
    test_counts.is_known,
    coalesce(hit_sums.n_hits, 0) as n_hits,
    coalesce(hit_sums.gain, 0) / ideal_gains.ideal_dcg[least(test_counts.n_test, $k)] as ndcg,
    -- NULL for a user who liked none of their test items.
    coalesce(hit_sums.liked_gain, 0) / ideal_gains.ideal_dcg[least(test_counts.n_liked, $k)]
        as ndcg_liked,
    coalesce(hit_sums.reciprocal_rank, 0) as reciprocal_rank,
    coalesce(hit_sums.precision_sum, 0) / test_counts.n_test as average_precision
from test_counts
cross join ideal_gains
left join hit_sums on test_counts.user_key = hit_sums.user_key;
