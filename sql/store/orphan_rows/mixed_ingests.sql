-- One row per ingest that has more stored rows than its source had.
select
    batch,
    source,
    n_loaded + n_superseded + n_unrated as n_stored,
    n_rows - n_rejected as n_read
from _store.batches
where n_stored > n_read
order by batch;
