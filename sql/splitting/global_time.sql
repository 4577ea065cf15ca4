-- The global-time split: the timestamp of the last training event. Dominant users are not counted.
with timestamps as materialized (
    select events.moment from $events
    anti join $dominant_users on events.user_key = dominant_users.user_key
)

select moment from timestamps
order by moment
limit 1 offset (
    select greatest(1, count(*) * $train_numerator // $train_denominator) - 1 from timestamps
);
