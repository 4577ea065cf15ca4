-- Inserts $trials under a new search_id.
insert into _store.trials by name
select
    (select coalesce(max(trials.search_id), 0) + 1 from _store.trials) as search_id,
    new_trials.*
from (select unnest($trials, recursive := true)) as new_trials;
