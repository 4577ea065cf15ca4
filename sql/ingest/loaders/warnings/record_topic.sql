-- Records a warning's $topic with the latest batch, so that later ingests do not repeat it.
update _store.batches
set reading = json_merge_patch(reading, json_object('notes', json_object($topic, true)))
where
    batch = (
        select max(earlier.batch) from _store.batches as earlier
        where earlier.reading is not null
    );
