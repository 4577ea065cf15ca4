-- Marks the $superseded ratings, and counts those of earlier batches and those that lost a tie.
update _store.events set superseded_in = $batch
where rowid in (select superseded.event_row from $superseded);

select
    count(*) filter (where batch < $batch) as n_replaced,
    count(*) filter (where is_tied) as n_tied
from $superseded;
