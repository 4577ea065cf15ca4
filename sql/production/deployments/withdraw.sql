-- Withdraws the latest step, for each of its `$tasks` that has an earlier active deployment.
update _store.deployments set is_standing = false
where deployment_id in (
    with revertible as (
        select * from _store.deployments
        where is_standing and list_contains($tasks, question)
        qualify deployment_id > min(deployment_id) over (partition by question)
    )

    select revertible.deployment_id from revertible
    qualify revertible.step = max(revertible.step) over ()
);
