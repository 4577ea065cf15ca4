select
    refreshed_at,
    hit_rate_at_10,
    popular_hit_rate_at_10,
    overlap,
    is_deployed
from $refreshes
where question = 'recommend' and scenario is null
order by refreshed_at;
