-- Each user's first and last timestamps, as events for time_span.sql. Excludes the events that were
-- future-dated when they were ingested. A local time can be 14 hours ahead of UTC. If most users
-- have such events, the timestamps are assumed to be shifted, and all events are included.
with bounds as materialized (
    select
        events.user_key,
        coalesce(events.moment > epoch_us(batches.ingested_at + interval 14 hour), false)
            as is_future,
        min(events.moment) as first_timestamp_us,
        max(events.moment) as last_timestamp_us
    from $events
    left join _store.batches on events.batch = batches.batch
    where events.is_timed
    group by all
),

user_counts as (
    select
        count(distinct user_key) as n_users,
        count_if(is_future) as n_future_users
    from bounds
)

select
    bounds.user_key,
    true as is_timed,
    unnest([bounds.first_timestamp_us, bounds.last_timestamp_us]) as moment
from bounds
cross join user_counts
where not bounds.is_future or 2 * user_counts.n_future_users > user_counts.n_users;
