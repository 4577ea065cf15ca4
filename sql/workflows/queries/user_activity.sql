-- One row per user: the count of their distinct items per day, decayed with a half-life of 60 days
-- from the dataset's current time.
with daily_items as (
    select distinct
        user_key,
        item_key,
        case
            when is_timed then greatest($current_timestamp_us - moment, 0) // 86400000000
            else 0
        end as age_days
    from _store.events_at($batch, with_cancelled := false)
)

select
    users.user_id,
    round(sum(pow(0.5, daily_items.age_days / 60)), 9) as activity
from daily_items
inner join _store.users on daily_items.user_key = users.user_key
group by users.user_id, users.id_number
order by users.id_number, users.user_id;
