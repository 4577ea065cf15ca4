-- At most two rows: the new events dated long after the data's current time, and those long before
-- its start, each with the most extreme event. A log may start sparsely, so the early margin is
-- wider.
with bounds as (
    select
        *,
        start_moment - greatest(present_moment - start_moment, 365 * $day_us) as earliest,
        present_moment + greatest((present_moment - start_moment) // 20, 30 * $day_us) as latest
    from $time_span
),

extremes as (
    select
        events.user_key,
        events.item_key,
        events.moment,
        events.moment > bounds.latest as is_late,
        if(is_late, bounds.present_moment, bounds.start_moment) as boundary,
        count(*) over (partition by is_late) as n_rows
    from $events
    cross join bounds
    where
        events.batch between $first_batch and $last_batch and events.is_timed
        and events.moment not between bounds.earliest and bounds.latest
    qualify
        row_number() over (
            partition by is_late
            order by abs(events.moment - boundary) desc, events.user_key asc, events.item_key asc
        ) = 1
)

select
    extremes.is_late,
    extremes.n_rows,
    users.user_id,
    items.item_id,
    strftime(make_timestamp(extremes.moment), '%Y-%m-%d') as event_date,
    strftime(make_timestamp(extremes.boundary), '%Y-%m-%d') as boundary_date
from extremes
inner join _store.users on extremes.user_key = users.user_key
inner join _store.items on extremes.item_key = items.item_key
order by extremes.is_late desc;
