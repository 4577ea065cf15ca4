-- The weight of a history item. The SQL equivalent of recsql/models/scorers/history_weights.py.
create or replace macro _store.compute_history_weight(
    settings, rating, recency_rank, weight, n_goal_events
) as
(
    (settings ->> 'floor')::double
    + (1 - (settings ->> 'floor')::double)
    * pow(0.5, recency_rank / (settings ->> 'half_life')::double)
) * (rating - (settings ->> 'pivot')::double) / (settings ->> 'unit')::double
* coalesce(
    pow(
        log2(1 + weight / (settings ->> 'usual_weight')::double),
        (settings ->> 'weight_power')::double
    ) * pow(n_goal_events, (settings ->> 'occasion_power')::double),
    1
);
