-- One row per user whose new rows, in total or on one day, exceed three times the count of the
-- fifth most active user. Daily counts for all users would take as long as the ingest itself.
with most_active as (
    select user_key from $events
    group by user_key
    order by count(*) desc, user_key asc
    limit 200
),

daily_counts as (
    select
        user_key,
        is_timed,
        count(*) as n_rows,
        count_if(batch between $first_batch and $last_batch) as n_new
    from $events
    where user_key in (select most_active.user_key from most_active)
    group by user_key, is_timed, moment // $day_us
),

activity as (
    select
        user_key,
        sum(daily_counts.n_rows) as n_total,
        sum(daily_counts.n_new) as n_new_total,
        max(if(is_timed, daily_counts.n_rows, 0)) as max_daily,
        max(if(is_timed, daily_counts.n_new, 0)) as max_new_daily
    from daily_counts
    group by user_key
),

baseline as (
    select
        max(n_total, 5)[5] as total_count,
        max(max_daily, 5)[5] as daily_count
    from activity
)

select
    users.user_id,
    activity.max_new_daily > greatest(3 * baseline.daily_count, $min_row_count - 1) as is_burst,
    if(is_burst, activity.max_new_daily, activity.n_new_total) as n_rows,
    if(is_burst, baseline.daily_count, baseline.total_count) as baseline_count
from activity
cross join baseline
inner join _store.users on activity.user_key = users.user_key
where n_rows >= $min_row_count and n_rows > 3 * baseline_count
order by n_rows desc, users.user_id asc;
