-- Sets last_batch of the users whose history changed, and records the batch with its row counts.
update _store.users set last_batch = $batch
where last_batch != $batch and user_key in (
    select events.user_key from _store.events
    where
        events.batch = $batch
        and events.rating is not null
        and events.superseded_in is null
);

insert into _store.batches by name
select
    $batch as batch,
    $source as source,
    now() at time zone 'UTC' as ingested_at,
    $is_implicit as is_implicit,
    $unrated as unrated_value,
    $n_rows as n_rows,
    count(rating) - count(superseded_in) as n_loaded,
    count(superseded_in) as n_superseded,
    count(*) - count(rating) as n_unrated,
    $n_rejected as n_rejected,
    $n_already_stored as n_already_stored,
    $n_anonymous as n_anonymous,
    $n_no_item as n_no_item,
    $n_no_purchase as n_no_purchase,
    $n_erased as n_erased,
    $reading as reading,
    $is_live as is_live
from _store.events
where events.batch = $batch
-- In implicit data, the rows with a NULL rating are the negative events.
returning n_loaded, n_superseded, if(is_implicit, 0, n_unrated) as n_unrated,
if(is_implicit, n_unrated, 0) as n_negative;
