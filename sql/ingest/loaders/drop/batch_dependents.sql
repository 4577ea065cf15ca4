-- One row, if $batch exists: whether a split or run includes it, and the later batches that skipped
-- rows as already stored.
select
    exists (
        select 1 from _store.splits
        where splits.batch >= $batch
    )
    or exists (
        select 1 from _store.runs
        where runs.batch >= $batch
    ) as is_referenced,
    (
        select list(later.batch order by later.batch) from _store.batches as later
        where later.batch > $batch and later.n_already_stored > 0 and later.dropped_in is null
    ) as overlapping_batches
from _store.batches
where batch = $batch and dropped_in is null;
