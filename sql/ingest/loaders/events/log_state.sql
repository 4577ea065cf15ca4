-- One row: the last batch, feedback type, row counts and rating range of the event log.
select
    max(batch) filter (where dropped_in is null) as last_batch,
    bool_or(is_implicit) as is_implicit,
    arg_max(unrated_value, batch) as unrated_value,
    coalesce(list(n_rows - n_rejected - n_anonymous - n_no_item - n_no_purchase - n_erased), [])
        as batch_sizes,
    (
        select count(*) from _store.events
        where events.weight is not null or events.superseded_in is null
    ) as n_current,
    (select sum(items.n_ratings) from _store.items) as n_pairs,
    (select min(events.rating) from _store.events) as min_rating,
    (select max(events.rating) from _store.events) as max_rating
from _store.batches;
