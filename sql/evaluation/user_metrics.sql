-- One row per user: the sums from which the leaderboard's confidence intervals are computed.
select
    user_key,
    max(n_test) as n_test,
    max(absolute_error) as absolute_error,
    max(squared_error) as squared_error,
    max(ndcg) as ndcg,
    max(ndcg_liked) as ndcg_liked,
    bool_or(is_known) as is_known,
    max(n_hits) as n_hits,
    max(reciprocal_rank) as reciprocal_rank
from (
    select * from $user_errors
    union all by name
    select * from $user_hits
) as errors_and_hits
group by user_key
order by user_key;
