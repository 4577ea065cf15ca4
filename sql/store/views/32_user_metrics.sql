-- One row per run, user and metric. A run's metric is Σ amount / Σ weight, or for `rmse` the square
-- root of that.
create or replace view _store.user_scores as
with unpivoted as (
    select
        run_id,
        user_key,
        unnest([
            'mae', 'rmse', 'ndcg_at_10', 'ndcg_liked_at_10', 'hit_rate_at_10', 'precision_at_10',
            'recall_at_10', 'mrr_at_10'
        ]) as metric,
        unnest([
            absolute_error, squared_error, ndcg, ndcg_liked, (ndcg > 0)::double, n_hits / 10,
            n_hits, reciprocal_rank
        ]) as amount,
        unnest([n_test, n_test, 1, 1, 1, 1, n_test, 1]) as weight
    from _store.user_metrics
)

select * from unpivoted
where amount is not null;

create or replace view user_metrics as
select
    scores.run_id,
    users.user_id,
    scores.metric,
    case when metric = 'rmse' then sqrt(amount / weight) else amount / weight end as value
from _store.user_scores as scores
inner join _store.users on scores.user_key = users.user_key;

comment on view user_metrics is 'One row per run, test user and metric: the value for that user.';
