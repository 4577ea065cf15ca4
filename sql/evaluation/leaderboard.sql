-- The leaderboard, with the options in which a model's runs on one split or its folds differ.
with settings as (
    select
        runs.run_id,
        splits.family as split,
        runs.model,
        -- A value that varies within a group of folds or seeds does not identify the group.
        json_merge_patch(
            first_run.params,
            json_object('seed', if(count(distinct runs.seed) over fold_group = 1, runs.seed, null)),
            if(count(*) over fold_group > 1, '{"file": null}', '{}')
        ) as options
    from _store.runs
    left join _store.splits on runs.split_id = splits.split_id
    inner join _store.runs as first_run
        on first_run.run_id = (
            select min(peer.run_id) from _store.runs as peer
            where peer.first_fold_run_id = runs.first_fold_run_id
        )
    window fold_group as (partition by runs.first_fold_run_id)
),

option_values as (
    select
        settings.* exclude (options),
        unnest(json_keys(settings.options)) as name,
        unnest(json_extract(settings.options, '$.*')) as value
    from settings
),

differing_values as (
    select * from option_values
    qualify count(distinct value) over (partition by split, model, name) > 1
),

run_labels as (
    select
        run_id,
        to_json(map(list(name order by name), list(value order by name))) as differing_options
    from differing_values
    group by run_id
),

numbered_rows as (
    select
        *,
        row_number() over () as position
    from leaderboard
)

select
    numbered_rows.* exclude (position),
    coalesce(run_labels.differing_options, '{}') as differing_options
from numbered_rows
left join run_labels on numbered_rows.run_id = run_labels.run_id
where $run_ids is null or list_contains($run_ids::integer[], numbered_rows.run_id)
order by numbered_rows.position;
