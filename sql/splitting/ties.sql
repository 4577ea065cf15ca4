-- One row per user whose first test timestamp is also the timestamp of a training event.
with first_test_times as (
    select
        user_key,
        min(moment) as moment
    from $test_events
    group by user_key
),

test_counts as (
    select
        test_events.user_key,
        test_events.moment,
        count(*) as n_tied_test_events
    from $test_events
    semi join first_test_times
        on
            test_events.user_key = first_test_times.user_key
            and test_events.moment = first_test_times.moment
    group by test_events.user_key, test_events.moment
)

select test_counts.* from $events
inner join test_counts
    on events.user_key = test_counts.user_key and events.moment = test_counts.moment
group by test_counts.user_key, test_counts.moment, test_counts.n_tied_test_events
having count(*) > test_counts.n_tied_test_events;
