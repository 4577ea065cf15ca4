-- The best run of each of the four best models, by the size of the user's training history.
with best as (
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

sizes as (
    select
        user_id,
        pow(2, floor(log2(count(*))))::bigint as at_least
    from train_filtered
    group by user_id
)

select
    best.run_id as run,
    sizes.at_least,
    avg(abs(predictions.prediction - predictions.rating)) as mae
from predictions
inner join best on predictions.run_id = best.run_id
inner join sizes on predictions.user_id = sizes.user_id
group by all
order by all;
