-- The fraction of the test events that have the timestamp of a training event of the same user.
with test_counts as (
    select
        user_key,
        count(*) as n_test
    from $test_events
    group by user_key
)

select coalesce(sum(ties.n_tied_test_events) / sum(test_counts.n_test), 0) as tie_fraction
from test_counts
left join $ties on test_counts.user_key = ties.user_key
anti join $dominant_users on test_counts.user_key = dominant_users.user_key;
