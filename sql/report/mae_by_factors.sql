select
    factors,
    mae
from mae_by_factors
semi join split_stats on mae_by_factors.split = split_stats.split and split_stats.is_current
order by factors;
