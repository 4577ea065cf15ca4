-- The number of user-item pairs that have test events at several timestamps.
select count(*) from (
    select 1 from $test_events
    where is_timed
    group by user_key, item_key
    having count(*) > 1
) as pairs;
