-- The half-width of a 95 % interval, from n users' squared influences and their total weight. The
-- first factor is Student's t quantile, as a series in the degrees of freedom. Per-user scores are
-- far from normal, so fewer than 30 users get no interval.
create or replace macro _store.compute_margin(n, sum_of_squares, weight) as
case
    when n >= 30
        then
            (
                1.96 + 2.372 / (n - 1) + 2.823 / pow(n - 1, 2) + 2.556 / pow(n - 1, 3)
                + 1.6 / pow(n - 1, 4)
            ) * sqrt(sum_of_squares * n / (n - 1)) / weight
end;

-- The metrics by which runs are ranked. A partial run keeps only its counts.
create or replace view _store.ranked_metrics as
select metrics.*
-- Without its schema, an attached file would look for this table in the caller's database.
from main.metrics
inner join main.runs on metrics.run_id = runs.run_id
where not runs.is_partial or starts_with(metrics.metric, 'n_');

-- One row per run and metric: the gap to the best run of the split, with a 95 % interval that
-- treats users, not ratings, as the independent samples.
create or replace view _store.gaps as
with scores as (
    select
        metrics.run_id,
        metrics.metric,
        metrics.value,
        first_value(metrics.run_id) over best_first as best_run_id,
        first_value(metrics.value) over best_first as best_value
    from _store.ranked_metrics as metrics
    inner join _store.runs on metrics.run_id = runs.run_id
    where metrics.metric in ('mae', 'rmse', 'ndcg_at_10', 'ndcg_liked_at_10', 'ndcg_known_at_10')
    window
        best_first as (
            partition by runs.split_id, metrics.metric
            order by
                case when metrics.metric like 'ndcg%' then -1 else 1 end * metrics.value,
                metrics.run_id
        )
),

-- Each user's first-order influence on the metric (the delta method).
influences as (
    select
        scores.run_id,
        scores.best_run_id,
        scores.metric,
        per_user.user_key,
        case when scores.metric like 'ndcg%' then 1 else per_user.n_test end as weight,
        case scores.metric
            when 'mae' then per_user.absolute_error - scores.value * per_user.n_test
            when 'rmse'
                then
                    (per_user.squared_error - pow(scores.value, 2) * per_user.n_test)
                    / greatest(2 * scores.value, 1e-12)
            when 'ndcg_at_10' then per_user.ndcg - scores.value
            when 'ndcg_liked_at_10' then per_user.ndcg_liked - scores.value
            when 'ndcg_known_at_10'
                then case when per_user.is_known then per_user.ndcg - scores.value end
        end as influence
    from scores
    inner join _store.user_metrics as per_user on scores.run_id = per_user.run_id
),

margins as (
    select
        run_influences.run_id,
        run_influences.metric,
        _store.compute_margin(
            count(*),
            sum(pow(run_influences.influence - best_influences.influence, 2)),
            sum(run_influences.weight)
        ) as margin
    from influences as run_influences
    inner join influences as best_influences
        on
            run_influences.best_run_id = best_influences.run_id
            and run_influences.metric = best_influences.metric
            and run_influences.user_key = best_influences.user_key
    where run_influences.influence is not null and best_influences.influence is not null
    group by run_influences.run_id, run_influences.metric
)

select
    scores.run_id,
    scores.metric,
    abs(scores.value - scores.best_value) as gap,
    round(margins.margin, 10) as margin
from scores
inner join margins on scores.run_id = margins.run_id and scores.metric = margins.metric;

create or replace view leaderboard as
with scores as (
    select
        run_id,
        max(value) filter (where metric = 'n_test')::bigint as n_test,
        max(value) filter (where metric = 'mae') as mae,
        max(value) filter (where metric = 'rmse') as rmse,
        max(value) filter (where metric = 'precision_at_10') as precision_at_10,
        max(value) filter (where metric = 'recall_at_10') as recall_at_10,
        max(value) filter (where metric = 'ndcg_at_10') as ndcg_at_10,
        max(value) filter (where metric = 'ndcg_liked_at_10') as ndcg_liked_at_10,
        max(value) filter (where metric = 'coverage_at_10') as coverage_at_10,
        max(value) filter (where metric = 'n_users')::bigint as n_users,
        max(value) filter (where metric = 'n_fallback_users')::bigint as n_fallback_users,
        max(value) filter (where metric = 'ndcg_known_at_10') as ndcg_known_at_10,
        max(value) filter (where metric = 'hit_rate_at_10') as hit_rate_at_10,
        max(value) filter (where metric = 'mrr_at_10') as mrr_at_10,
        max(value) filter (where metric = 'map_at_10') as map_at_10,
        max(value) filter (where metric = 'variety_at_10') as variety_at_10,
        max(value) filter (where metric = 'novelty_at_10') as novelty_at_10
    from _store.ranked_metrics
    group by run_id
),

intervals as (
    select
        run_id,
        max(gap - margin) filter (where metric = 'mae') as mae_gap_low,
        max(gap + margin) filter (where metric = 'mae') as mae_gap_high,
        max(gap - margin) filter (where metric = 'rmse') as rmse_gap_low,
        max(gap + margin) filter (where metric = 'rmse') as rmse_gap_high,
        max(gap - margin) filter (where metric = 'ndcg_at_10') as ndcg_gap_low,
        max(gap + margin) filter (where metric = 'ndcg_at_10') as ndcg_gap_high,
        max(gap - margin) filter (where metric = 'ndcg_liked_at_10') as ndcg_liked_gap_low,
        max(gap + margin) filter (where metric = 'ndcg_liked_at_10') as ndcg_liked_gap_high,
        max(gap - margin) filter (where metric = 'ndcg_known_at_10') as ndcg_known_gap_low,
        max(gap + margin) filter (where metric = 'ndcg_known_at_10') as ndcg_known_gap_high
    from _store.gaps
    group by run_id
),

runs_with_folds as (
    select
        runs.*,
        stored.split_id,
        stored.first_fold_run_id
    from runs
    inner join _store.runs as stored on runs.run_id = stored.run_id
)

select
    runs_with_folds.run_id,
    runs_with_folds.split,
    runs_with_folds.model,
    runs_with_folds.params,
    scores.* exclude (
        run_id, n_users, n_fallback_users, ndcg_known_at_10, hit_rate_at_10, mrr_at_10, map_at_10,
        variety_at_10, novelty_at_10
    ),
    runs_with_folds.fit_seconds,
    runs_with_folds.n_new_ratings,
    intervals.* exclude (
        run_id, ndcg_liked_gap_low, ndcg_liked_gap_high, ndcg_known_gap_low, ndcg_known_gap_high
    ),
    runs_with_folds.first_fold_run_id,
    count(runs_with_folds.split) over folds as n_folds,
    avg(scores.mae) over folds as mae_mean,
    stddev_samp(scores.mae) over folds as mae_sd,
    avg(scores.rmse) over folds as rmse_mean,
    stddev_samp(scores.rmse) over folds as rmse_sd,
    avg(scores.ndcg_at_10) over folds as ndcg_mean,
    stddev_samp(scores.ndcg_at_10) over folds as ndcg_sd,
    intervals.ndcg_liked_gap_low,
    intervals.ndcg_liked_gap_high,
    scores.n_users,
    scores.n_fallback_users,
    scores.ndcg_known_at_10,
    runs_with_folds.is_live,
    runs_with_folds.live_for,
    scores.hit_rate_at_10,
    scores.mrr_at_10,
    scores.map_at_10,
    intervals.ndcg_known_gap_low,
    intervals.ndcg_known_gap_high,
    scores.variety_at_10,
    scores.novelty_at_10,
    runs_with_folds.test_coverage,
    runs_with_folds.is_partial
from runs_with_folds
left join scores on runs_with_folds.run_id = scores.run_id
left join intervals on runs_with_folds.run_id = intervals.run_id
window folds as (partition by runs_with_folds.first_fold_run_id)
order by
    runs_with_folds.split_id asc,
    runs_with_folds.is_partial asc,
    scores.rmse asc,
    coalesce(scores.ndcg_liked_at_10, scores.ndcg_at_10) desc,
    runs_with_folds.run_id asc;

comment on view leaderboard is
'One row per run: its scores, its gap to the best run of its split, and its mean over folds.';
