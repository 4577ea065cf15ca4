-- One row per day or month, with its number of events. Dates far outside the range that several
-- users share, such as 9999-12-31, are placeholders and are excluded.
with user_ranges as (
    select
        min(rated_at) as first_time,
        max(rated_at) as last_time
    from rating_history
    where rated_at between '1500-01-01' and '2500-01-01'
    group by user_id
),

robust_range as (
    select
        least(3 + count(*) // 1000, (count(*) + 1) // 2) as user_rank,
        list_sort(list(user_ranges.first_time))[user_rank] as first_time,
        list_sort(list(user_ranges.last_time))[-user_rank] as last_time
    from user_ranges
),

valid_range as (
    select
        greatest(first_time - (last_time - first_time) - interval 1 year, '1500-01-01')
            as min_time,
        least(last_time + (last_time - first_time) + interval 1 year, '2500-01-01') as max_time
    from robust_range
    where user_rank > 0
),

valid_events as (
    select rated_at from rating_history
    cross join valid_range
    where rating is not null and rated_at between min_time and max_time
),

duration as (
    select date_diff('day', min(rated_at), max(rated_at)) as n_days from valid_events
)

select
    if(n_days > 400, date_trunc('month', rated_at), date_trunc('day', rated_at)) as period,
    n_days > 400 as is_monthly,
    count(*) as n_rows
from valid_events
cross join duration
group by all
order by all;
