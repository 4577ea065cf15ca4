-- The events to split: all events or, for a validation split, its parent's training set.
select * exclude (batch) from _store.events_at($batch)
where $parent_id is null
union all
select * exclude (batch)
from _store.unfiltered_training_set($parent_id, $batch, keep_cancelled := true)
where $parent_id is not null;
