-- One row: the number of users, and of those with events both up to and after $train_end_us.
with histories as (
    select min(moment) <= $train_end_us and max(moment) > $train_end_us as is_returning
    from $events
    group by user_key
)

select
    count(*) as n_users,
    count_if(is_returning) as n_returning
from histories;
