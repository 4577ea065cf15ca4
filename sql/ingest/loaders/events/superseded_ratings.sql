-- One row per current rating that a later rating of the same pair supersedes. Ties go to the later
-- batch, then to the higher rating, so that row order never matters.
with current_ratings as (
    select
        rowid as event_row,
        *
    from _store.events
    where
        rating is not null
        and superseded_in is null
        and user_key in (select repeat_candidates.user_key from $repeat_candidates)
),

repeated_pairs as (
    select
        user_key,
        item_key
    from current_ratings
    group by user_key, item_key
    having count(*) > 1
)

select
    current_ratings.event_row,
    current_ratings.batch,
    current_ratings.moment = first_value(current_ratings.moment) over latest_first
    and current_ratings.batch = first_value(current_ratings.batch) over latest_first
    and current_ratings.rating != first_value(current_ratings.rating) over latest_first as is_tied
from current_ratings
semi join repeated_pairs
    on
        current_ratings.user_key = repeated_pairs.user_key
        and current_ratings.item_key = repeated_pairs.item_key
window
    latest_first as (
        partition by current_ratings.user_key, current_ratings.item_key
        order by
            current_ratings.moment desc,
            current_ratings.batch desc,
            current_ratings.rating desc,
            current_ratings.event_row desc
    )
qualify row_number() over latest_first > 1;
