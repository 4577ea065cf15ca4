-- The first run of the latest fold group with this $model and $params that has no run on $split_id.
select max(first_fold_run_id) from (
    select runs.first_fold_run_id from _store.runs
    inner join _store.splits on runs.split_id = splits.split_id
    where
        runs.model = $model and splits.family = $family
        and json_merge_patch(runs.params, '{"file": null}') = json($params)
    group by runs.first_fold_run_id
    having not bool_or(runs.split_id = $split_id)
) as incomplete_groups;
