-- Archives a batch's events for the splits and runs that include them, and records the drop as a
-- new batch.
insert into _store.dropped_events by name
select
    user_key,
    item_key,
    rating,
    weight,
    kind,
    moment,
    is_timed,
    batch,
    superseded_in as replaced_in,
    $dropped_in as dropped_in
from _store.events
where batch = $batch;

-- Later sources must not reuse this source's profile.
update _store.batches
set dropped_in = $dropped_in, reading = null, unrated_value = null, n_loaded = 0
where batch = $batch;

insert into _store.batches by name
select * replace ($dropped_in as batch, now() at time zone 'UTC' as ingested_at)
from _store.batches
where batch = $batch;
