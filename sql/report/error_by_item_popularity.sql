-- MAE by the item's number of training ratings, for the best run of each of the four best models.
with best_runs as (
    select
        leaderboard.model,
        arg_min(leaderboard.run_id, leaderboard.rmse) as run_id
    from leaderboard
    semi join split_stats on leaderboard.split = split_stats.split and split_stats.is_current
    where leaderboard.rmse is not null
    group by leaderboard.model
    order by min(leaderboard.rmse)
    limit 4
),

item_buckets as (
    select
        item_id,
        pow(2, floor(log2(count(*))))::bigint as min_ratings
    from train_filtered
    group by item_id
)

select
    best_runs.run_id as run,
    item_buckets.min_ratings,
    avg(abs(predictions.prediction - predictions.rating)) as mae
from predictions
inner join best_runs on predictions.run_id = best_runs.run_id
inner join item_buckets on predictions.item_id = item_buckets.item_id
group by all
order by all;
