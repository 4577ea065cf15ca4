-- One row: the number of users with at least two events, and with at least two timestamps.
with histories as (
    select
        count(*) > 1 as has_two_events,
        max(moment) > min(moment) as has_two_timestamps
    from $events
    group by user_key
)

select
    count_if(has_two_events) as n_with_two_events,
    count_if(has_two_timestamps) as n_with_two_timestamps
from histories;
