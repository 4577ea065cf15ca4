-- One row per distinct source profile, newest first. This runs before the schema upgrade, so it
-- must not reference a column that version 0.1 lacks.
select
    is_implicit,
    to_json(batches) ->> 'reading' as profile_json
from _store.batches
group by all
order by max(batch) desc;
