-- The events that would leak a held-out goal event: those after $train_end_us or after the user's
-- first test event, and the auxiliary events at that test event's timestamp.
with first_test_times as (
    select
        user_key,
        min(moment) as moment
    from $test_events
    group by user_key
)

select events.* from $events
left join first_test_times on events.user_key = first_test_times.user_key
anti join $test_events
    on
        events.user_key = test_events.user_key and events.item_key = test_events.item_key
        and events.moment = test_events.moment and events.is_evidence = test_events.is_evidence
where
    events.moment > coalesce($train_end_us::bigint, first_test_times.moment)
    or (events.moment = first_test_times.moment and events.is_evidence and events.is_timed);
