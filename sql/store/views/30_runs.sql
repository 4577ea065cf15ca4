create or replace view runs as
with later_ratings as (
    select
        batch,
        sum(n_loaded) over (order by batch desc) - n_loaded as n_later
    from _store.batches
),

live_tasks as (
    select
        run_id,
        list_sort(list(question)) as questions
    from _store.answering
    where question != 'explain'
    group by run_id
)

select
    stored.run_id,
    stored.model,
    stored.params,
    splits.name as split,
    stored.seed,
    stored.started_at,
    stored.fit_seconds,
    later_ratings.n_later::bigint as n_new_ratings,
    live_tasks.run_id is not null as is_live,
    coalesce(live_tasks.questions, []) as live_for,
    case when stored.shape = 'factors' then (stored.settings ->> 'intercept')::double end
        as intercept,
    test_coverage.fraction as test_coverage,
    -- Missing rows get fallbacks, so a partial file's metrics are not the external tool's.
    coalesce(min(test_coverage.fraction) over (partition by stored.first_fold_run_id) < 0.9, false)
        as is_partial
from _store.runs as stored
inner join later_ratings on stored.batch = later_ratings.batch
left join _store.splits on stored.split_id = splits.split_id
left join live_tasks on stored.run_id = live_tasks.run_id
left join _store.test_coverage on stored.run_id = test_coverage.run_id
order by stored.run_id;

comment on view runs is 'One row per trained model. Its split is NULL if it used all ratings.';

create or replace view training_log as
select * from _store.training_log;

comment on view training_log is 'One row per run and epoch: its loss and its duration.';

create or replace view predictions as
select
    stored.run_id,
    users.user_id,
    items.item_id,
    stored.rating,
    stored.prediction,
    stored.is_fallback,
    stored.sd
from _store.predictions as stored
inner join _store.users on stored.user_key = users.user_key
inner join _store.items on stored.item_key = items.item_key;

comment on view predictions is 'One row per run and test rating, with its prediction.';

create or replace view recommendations as
select
    stored.run_id,
    users.user_id,
    stored.rank,
    items.item_id,
    stored.score,
    stored.is_fallback
from _store.recommendations as stored
inner join _store.users on stored.user_key = users.user_key
inner join _store.items on stored.item_key = items.item_key;

comment on view recommendations is 'One row per run, user and rank: the lists at training time.';

create or replace view user_factors as
select
    run_users.run_id,
    users.user_id,
    run_users.bias,
    run_users.vector
from _store.run_users
inner join _store.runs on run_users.run_id = runs.run_id and run_users.batch = runs.batch
inner join _store.users on run_users.user_key = users.user_key
where runs.shape = 'factors' and run_users.vector is not null;

comment on view user_factors is 'One row per factor-model run and user: bias and vector.';

create or replace view item_factors as
select
    run_items.run_id,
    items.item_id,
    run_items.bias,
    run_items.vector
from _store.run_items
inner join _store.runs on run_items.run_id = runs.run_id
inner join _store.items on run_items.item_key = items.item_key
where runs.shape = 'factors' and run_items.vector is not null;

comment on view item_factors is 'One row per factor-model run and item: bias and vector.';

-- One row per split and number of factors, from mf runs whose other options are equal. Among
-- `run_ids`, or all runs, it selects the options that were run with the most distinct numbers of
-- factors. Ties go to runs of the `run` command, then to the newest.
create or replace macro _store.factor_series(run_ids) as table
    with mf_runs as (
        select
            runs.run_id,
            runs.split_id,
            runs.origin,
            (runs.params ->> 'factors')::integer as factors,
            json_merge_patch(runs.params, json_object('factors', null, 'seed', runs.seed))::varchar
                as other_options
        from _store.runs
        where
            runs.model = 'mf' and runs.split_id is not null
            and (run_ids is null or list_contains(run_ids::integer[], runs.run_id))
    ),

    series as (
        select
            split_id,
            other_options,
            [count(distinct factors), bool_or(origin = 'run')::bigint, max(run_id)] as priority
        from mf_runs
        group by split_id, other_options
    ),

    selected_series as (
        select
            split_id,
            arg_max(other_options, priority) as other_options
        from series
        group by split_id
    )

    select
        mf_runs.factors,
        max(mf_runs.run_id) as run_id
    from mf_runs
    semi join selected_series
        on
            mf_runs.split_id = selected_series.split_id
            and mf_runs.other_options = selected_series.other_options
    group by mf_runs.split_id, mf_runs.factors;

create or replace view mae_by_factors as
select
    runs.split,
    series.factors,
    metrics.value as mae,
    runs.run_id
from _store.factor_series(null) as series
inner join runs on series.run_id = runs.run_id
inner join metrics on series.run_id = metrics.run_id
where metrics.metric = 'mae'
order by all;

comment on view mae_by_factors is
'One row per split and number of factors, from mf runs whose other options are equal.';

create or replace view trials as
select
    stored.search_id,
    stored.trial,
    stored.model,
    stored.params,
    parents.name as split,
    stored.metric,
    stored.value,
    stored.seconds,
    stored.run_id
from _store.trials as stored
inner join _store.splits on stored.split_id = splits.split_id
inner join _store.splits as parents on splits.parent_id = parents.split_id
order by stored.search_id, stored.trial;

comment on view trials is
'One row per trial of a search, scored on validation data. The best has its refitted run''s id.';
