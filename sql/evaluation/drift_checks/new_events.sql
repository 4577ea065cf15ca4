-- One row: the volume of the events after $batch. Fractions count pairs, so duplicates add nothing.
with spans as (
    select
        old_span.present_moment as old_end_us,
        (new_span.present_moment - old_span.present_moment)
        / nullif(new_span.present_moment - new_span.start_moment, 0) as time_fraction
    from $old_span
    cross join $new_span
),

changed_pairs as (
    select
        events.user_key,
        not coalesce(bool_or(events.is_timed and events.moment > spans.old_end_us), false)
            as is_backdated
    from _store.events
    cross join spans
    where events.batch > $batch and events.rating is not null
    group by events.user_key, events.item_key
),

totals as (
    select
        (select greatest(sum(items.n_ratings), 1) from _store.items) as n_pairs,
        (select greatest(count(*), 1) from _store.users) as n_users,
        count(*) filter (where batch > $batch) as n_new_events,
        count(distinct user_key) filter (where batch <= $batch and rating is not null)
            as n_old_users
    from _store.events
),

changes as (
    select
        count(*) filter (where not is_backdated) as n_recent_pairs,
        count(*) filter (where is_backdated) as n_backdated_pairs,
        count(distinct user_key) as n_active_users
    from changed_pairs
)

select
    totals.n_new_events,
    totals.n_old_users,
    changes.n_recent_pairs / totals.n_pairs as recent_fraction,
    changes.n_backdated_pairs / totals.n_pairs as backdated_fraction,
    changes.n_active_users / totals.n_users as user_fraction,
    coalesce(greatest(spans.time_fraction, 0), 0) as time_fraction,
    exists(
        select 1 from _store.dropped_events as dropped
        where dropped.batch <= $batch and dropped.dropped_in > $batch
    ) as has_dropped_events
from totals
cross join changes
cross join spans;
