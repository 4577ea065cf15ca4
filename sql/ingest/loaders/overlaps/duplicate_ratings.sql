-- One row per staged rating that is already stored. A rating with a timestamp must be in the event
-- log. Ratings without one are duplicates if the pair's latest equals its current rating.
with untimed as (
    select
        *,
        arg_max(rating, (moment, rating))
            over (partition by user_key, item_key, rating is null) as latest_rating
    from $incoming
    where not is_timed
)

select incoming.staged_row
from $incoming
semi join _store.events
    on
        incoming.user_key = events.user_key and incoming.item_key = events.item_key
        and incoming.moment = events.moment
        and incoming.rating is not distinct from events.rating
where incoming.is_timed
union all
select untimed.staged_row
from untimed
semi join _store.events
    on
        untimed.user_key = events.user_key and untimed.item_key = events.item_key
        and untimed.latest_rating is not distinct from events.rating
        and events.superseded_in is null;
