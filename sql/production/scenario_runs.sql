-- One row per scenario run that was replaced by the same refresh that deployed a withdrawn run.
select
    new_run_id,
    old_run_id
from _store.refreshes
where
    scenario is not null and old_run_id in (select runs.run_id from _store.runs)
    and refreshed_at in (
        select withdrawn.refreshed_at from _store.refreshes as withdrawn
        where
            withdrawn.is_deployed
            and list_contains($withdrawn_run_ids::integer[], withdrawn.new_run_id)
    );
