-- One row per task that some run supports, with the run that serves it: the latest deployment that
-- is still active or, with none, the newest run. Explanations come from the run that serves
-- 'recommend' if it supports them, else from a run that was trained on all data.
create or replace view _store.answering as
with deployed as (
    select
        question,
        arg_max(run_id, deployment_id) as run_id
    from _store.deployments
    where is_standing
    group by question
),

capable_runs as (
    select
        run_id,
        split_id,
        unnest(answers) as question
    from _store.runs
)

select
    capable_runs.question,
    arg_max(
        capable_runs.run_id,
        [
            (deployed.run_id is not null)::integer,
            (capable_runs.question = 'explain' and capable_runs.split_id is null)::integer,
            capable_runs.run_id
        ]
    ) as run_id,
    bool_or(deployed.run_id is not null) as is_deployed
from capable_runs
left join deployed
    on
        capable_runs.run_id = deployed.run_id
        and deployed.question = replace(capable_runs.question, 'explain', 'recommend')
group by capable_runs.question;

create or replace view deployments as
select
    stored.question,
    stored.run_id,
    stored.deployed_at,
    coalesce(stored.run_id = answering.run_id and answering.is_deployed, false)
    and stored.deployment_id = max(stored.deployment_id) over same_task_and_run as is_live,
    stored.is_rollback,
    stored.deployment_id,
    stored.model,
    runs.run_id is null as is_dropped
from _store.deployments as stored
left join _store.runs on stored.run_id = runs.run_id
left join _store.answering on stored.question = answering.question
window same_task_and_run as (partition by stored.question, stored.run_id)
order by stored.deployment_id;

comment on view deployments is
'One row per deployment of a run for a task, even if the run has been dropped.';
