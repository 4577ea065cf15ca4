-- One row per item: its distinct users in the `$hours` up to the dataset's current time. Only users
-- who have all the requested attribute values are counted.
with requested as (
    select
        unnest($names::varchar[]) as name,
        unnest($values::varchar[]) as content
),

matching_users as (
    select stored.user_id from _store.user_attributes as stored
    inner join requested on stored.name = requested.name
    where
        stored.content = requested.content
        or stored.amount = try_cast(requested.content as double)
    group by stored.user_id
    having count(*) = len($names::varchar[])
)

select
    events.item_key,
    count(distinct events.user_key) as n_users
from $events
inner join _store.users on events.user_key = users.user_key
where
    events.is_timed
    and events.moment > $current_timestamp_us - $hours::bigint * 3600000000
    and events.moment <= $current_timestamp_us
    and (
        len($names::varchar[]) = 0
        or users.user_id in (select matching_users.user_id from matching_users)
    )
group by events.item_key;
