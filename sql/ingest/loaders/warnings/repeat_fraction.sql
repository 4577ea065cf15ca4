-- The fraction of events that repeat a user-item pair, or 0 once the `repeats` option has been set.
-- If there is a goal, only goal events are counted.
select
    case
        when is_repeats_chosen then 0
        when funnel is not null
            then (
                select coalesce(1 - count(distinct [user_key, item_key]) / nullif(count(*), 0), 0)
                from _store.events
                where rating is not null and _store.marks_seen(kind, rating)
            )
        else
            (
                select count(events.rating) - (select sum(items.n_ratings) from _store.items)
                from _store.events
            )
            / (select greatest(count(events.rating), 1) from _store.events)
    end as repeat_fraction
from _store.settings;
