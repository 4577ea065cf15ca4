create or replace view impressions as
select
    request_id,
    shown_at,
    user_id,
    scenario,
    experiment,
    answered_by as run_id,
    unnest(range(first_rank, first_rank + len(item_ids))) as rank,
    unnest(item_ids) as item_id
from _store.lists;

comment on view impressions is 'One row per item of a list that was recorded as shown.';

create or replace view experiments as
select * from _store.experiments
order by started_at;

comment on view experiments is 'One row per experiment. Its first arm is the control.';

create or replace view refreshes as
select * from _store.refreshes
order by refreshed_at, question, scenario nulls first;

comment on view refreshes is
'One row per refresh and task: the previous run''s hit rate, and its overlap with the new run.';
