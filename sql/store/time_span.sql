-- One row: the start time and the current time of $events, or NULL if none has a timestamp. They
-- are the k-th earliest of the users' first timestamps and the k-th latest of their last
-- timestamps, so that a few outliers can't shift them. Must match recsql/data/robust_statistics.py.
with user_spans as (
    select
        min(moment) as first_timestamp_us,
        max(moment) as last_timestamp_us
    from $events
    where is_timed
    group by user_key
),

outlier_rank as (
    select least(3 + count(*) // 1000, (count(*) + 1) // 2) as n_users from user_spans
),

earliest as (
    select first_timestamp_us from user_spans
    order by first_timestamp_us
    limit (select outlier_rank.n_users from outlier_rank)
),

latest as (
    select last_timestamp_us from user_spans
    order by last_timestamp_us desc
    limit (select outlier_rank.n_users from outlier_rank)
)

select
    (select max(earliest.first_timestamp_us) from earliest) as start_moment,
    (select min(latest.last_timestamp_us) from latest) as present_moment;
