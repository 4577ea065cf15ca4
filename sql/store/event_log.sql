-- One row: the fields of `EventLog` in recsql/store/event_log.py.
select
    max(batch) as batch,
    bool_or(is_implicit) as is_implicit,
    (select settings.repeats from _store.settings) as repeats,
    (select settings.funnel from _store.settings) as funnel
from _store.batches;
