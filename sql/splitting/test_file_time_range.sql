-- One row: the time range of a test file's events. `train_end_us` is the timestamp before the first
-- listed row if no training event is later, as with a cutoff, and otherwise NULL. A file with
-- timestamps may cover one period, so events after `test_end_us` are ignored for that.
with period as (
    select max(test_events.moment) as test_end_us from $test_events
    where exists (
        select 1 from $file_rows
        where file_rows.moment is not null
    )
),

train_times as (
    select
        events.user_key,
        max(events.moment) as last_us,
        max(events.moment) filter (
            where period.test_end_us is null or events.moment <= period.test_end_us
        ) as last_visible_us
    from $events
    cross join period
    anti join $test_events
        on
            events.user_key = test_events.user_key and events.item_key = test_events.item_key
            and events.moment = test_events.moment
    group by events.user_key
),

bounds as (
    select
        (select bool_and(test_events.is_timed) from $test_events) as is_timed,
        (select max(train_times.last_visible_us) from train_times) as last_train_us,
        (select min(test_events.moment) from $test_events) as first_test_us,
        (select min(auxiliary_events.moment) from $auxiliary_events) as first_auxiliary_us
)

select
    case
        when is_timed and last_train_us < first_test_us
            then greatest(last_train_us, least(first_test_us, first_auxiliary_us) - 1)
    end as train_end_us,
    (select period.test_end_us from period) as test_end_us,
    is_timed and not exists (
        select 1 from $test_events
        inner join train_times
            on
                test_events.user_key = train_times.user_key
                and test_events.moment <= train_times.last_us
    ) as is_last_per_user
from bounds;
