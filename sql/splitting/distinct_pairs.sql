-- The distinct user-item pairs of a split's training set, plus the new pairs of its test set.
select distinct
    user_key,
    item_key
from _store.unfiltered_training_set($split_id, $batch)
union all
select distinct
    user_key,
    item_key
from _store.held_out
where split_id = $split_id and role = 'new';
