select
    run_id as run,
    rmse_gap_low as low,
    rmse_gap_high as high
from leaderboard
semi join split_stats on leaderboard.split = split_stats.split and split_stats.is_current
where rmse_gap_low is not null
order by rmse
limit 10;
