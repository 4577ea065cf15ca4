-- The events that would be in effect as of $batch if the dropped ingests had never been loaded.
select
    user_key,
    item_key,
    rating,
    weight,
    kind,
    moment,
    is_timed,
    batch
from _store.events
where
    rating is not null and batch <= $batch
    and (weight is not null or coalesce(superseded_in > $batch, true));
