-- One row per metric of two runs. On the same split, the difference has a paired 95 % confidence
-- interval, with users as the independent samples (the delta method).
with both_runs as (
    select
        metric,
        max(value) filter (where run_id = $first_run_id) as first,
        max(value) filter (where run_id = $second_run_id) as second
    from metrics
    where not starts_with(metric, 'n_') and metric != 'mae_of_mean'
    group by metric
),

influences as (
    select
        scores.run_id,
        scores.user_key,
        scores.metric,
        scores.weight,
        case
            when scores.metric = 'rmse'
                then
                    (scores.amount - pow(metrics.value, 2) * scores.weight)
                    / greatest(2 * metrics.value, 1e-12)
            else scores.amount - metrics.value * scores.weight
        end as influence
    from _store.user_scores as scores
    inner join metrics on scores.run_id = metrics.run_id and scores.metric = metrics.metric
    where scores.run_id in ($first_run_id, $second_run_id) and $is_same_split
),

margins as (
    select
        first_run.metric,
        _store.compute_margin(
            count(*), sum(pow(second_run.influence - first_run.influence, 2)), sum(first_run.weight)
        ) as margin
    from influences as first_run
    inner join influences as second_run
        on first_run.metric = second_run.metric and first_run.user_key = second_run.user_key
    where first_run.run_id = $first_run_id and second_run.run_id = $second_run_id
    group by first_run.metric
),

-- The fraction of the first run's stored top 10 that the second also lists, for their common users.
top_lists as (
    select * from _store.recommendations
    where run_id in ($first_run_id, $second_run_id) and rank <= 10
),

list_overlap as (
    select avg((second_run.item_key is not null)::integer) as overlap
    from top_lists as first_run
    left join top_lists as second_run
        on
            second_run.run_id = $second_run_id and first_run.user_key = second_run.user_key
            and first_run.item_key = second_run.item_key
    where
        first_run.run_id = $first_run_id
        and first_run.user_key in (
            select second_lists.user_key from top_lists as second_lists
            where second_lists.run_id = $second_run_id
        )
),

differences as (
    select
        both_runs.*,
        both_runs.second - both_runs.first as difference,
        difference - margins.margin as low,
        difference + margins.margin as high
    from both_runs
    left join margins on both_runs.metric = margins.metric
    where both_runs.first is not null and both_runs.second is not null
)

select
    differences.*,
    list_overlap.overlap
from list_overlap
left join differences on true
order by differences.low is null, differences.metric;
