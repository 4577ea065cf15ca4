-- Inserts one deployment step, whose rows are rolled back together. A rollback's rows only record
-- which runs it restored.
insert into _store.deployments by name
select
    nextval('_store.deployment_ids') as deployment_id,
    (select coalesce(max(deployments.step), 0) + 1 from _store.deployments) as step,
    requested.question,
    requested.run_id,
    runs.model,
    now() at time zone 'UTC' as deployed_at,
    $is_rollback as is_rollback,
    not $is_rollback as is_standing
from (
    select
        unnest($tasks::varchar[]) as question,
        unnest($run_ids::integer[]) as run_id
) as requested
inner join _store.runs on requested.run_id = runs.run_id;
