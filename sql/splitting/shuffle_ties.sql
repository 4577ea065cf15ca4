-- The test events of per_user.sql, with a random order in place of the item ids. Only the events in
-- $ties can change partition, so only those need a random key, which is slow to compute.
select test_events.* from $test_events
anti join $ties on test_events.user_key = ties.user_key and test_events.moment = ties.moment
union all
select tied_events.* exclude (random_key) from $tied_events
inner join $ties on tied_events.user_key = ties.user_key
qualify
    row_number() over (partition by tied_events.user_key order by tied_events.random_key desc)
    <= ties.n_tied_test_events;
