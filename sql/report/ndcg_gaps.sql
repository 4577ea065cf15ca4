-- One row per run: the confidence interval of its NDCG gap to the best run. For explicit feedback,
-- only liked items are relevant.
with feedback_type as (
    select bool_or(is_implicit) as is_implicit from ingests
)

select
    run_id as run,
    if(is_implicit, ndcg_gap_low, ndcg_liked_gap_low) as low,
    if(is_implicit, ndcg_gap_high, ndcg_liked_gap_high) as high
from leaderboard
cross join feedback_type
semi join split_stats on leaderboard.split = split_stats.split and split_stats.is_current
where low is not null
order by low + high, run_id
limit 10;
