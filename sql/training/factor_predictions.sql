-- The test predictions from a run's stored factors. Equivalent to recsql/recommend/scoring.py.
with scores as (
    select
        test_set.user_key,
        test_set.item_key,
        test_set.rating,
        run_users.bias::double + run_items.bias
        + list_dot_product(run_users.vector, run_items.vector) as model_score,
        coalesce(run_users.baseline_bias, 0)::double
        + coalesce(run_items.baseline_bias, 0) as baseline_score
    from $test_set
    left join _store.run_users
        on run_users.run_id = $run_id and test_set.user_key = run_users.user_key
    left join _store.run_items
        on run_items.run_id = $run_id and test_set.item_key = run_items.item_key
)

select
    user_key,
    item_key,
    rating,
    least(greatest($mean_rating + coalesce(model_score, baseline_score), $min_rating), $max_rating)
        as prediction,
    model_score is null as is_fallback
from scores;
