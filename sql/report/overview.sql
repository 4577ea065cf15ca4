-- One row: the statistics of the data set and of the current split.
with event_count as (
    select count(rating) as n_events from rating_history
),

sources as (
    select
        coalesce(bool_or(is_implicit), false) as is_implicit,
        bool_or(regexp_matches(reading, '(?i)invoice|order_|quantity|customer|purchase|"buy'))
            as has_sales_columns
    from ingests
),

user_ranges as (
    select
        min(rated_at) as first_time,
        max(rated_at) as last_time
    from test_filtered
    group by user_id
),

-- The test period runs from the third-earliest to the third-latest of the users' timestamps, so
-- one wrong date can't move it.
test_period as (
    select
        list_sort(list(first_time))[least(3, (count(first_time) + 1) // 2)] as test_start,
        list_reverse_sort(list(last_time))[least(3, (count(last_time) + 1) // 2)] as test_end,
        count(*) as n_test_users
    from user_ranges
)

select
    dataset_stats.*,
    sources.is_implicit,
    coalesce(sources.has_sales_columns, false) as is_shop,
    event_count.n_events,
    100 * (1 - dataset_stats.n_ratings / nullif(event_count.n_events, 0)) as repeat_pct,
    split_stats.split,
    split_stats.method,
    split_stats.goal,
    split_stats.n_test_filtered,
    test_period.*
from dataset_stats
cross join event_count
cross join sources
cross join test_period
left join split_stats on split_stats.is_current;
