-- The linter misses CTEs that are read by query_table().
-- noqa: disable=ST03
create or replace macro predict("user", item, run := null) as table
    with _request as materialized (
        select * from _store.request("user", run, 'predict')
    ),

    _events as (
        select * from _store.user_events('_request')
    ),

    _history as materialized (
        select * from _store.history('_events')
    ),

    _target as materialized (
        select
            run_items.item_key,
            run_items.baseline_bias
        from _store.run_items
        semi join _request on run_items.run_id = _request.run_id
        semi join _store.item_keys([item]) as requested on run_items.item_key = requested.item_key
    ),

    known_user as (
        select run_users.baseline_bias
        from _store.run_users
        semi join _history
            on
                run_users.run_id = _history.run_id and run_users.user_key = _history.user_key
                and run_users.batch = _history.batch
    ),

    _factors as (
        select * from _store.stored_factors('_history')
    ),

    model_score as (
        select max(score) as score
        from _store.estimates('_request', '_history', '_factors', '_target')
    )

    select
        least(
            greatest(
                coalesce(
                    model_score.score,
                    runs.mean_rating
                    + coalesce(known_user.baseline_bias, 0)
                    + coalesce(_target.baseline_bias, 0)
                ),
                case when (runs.params ->> 'plain')::boolean is not true then runs.min_rating end
            ),
            case when (runs.params ->> 'plain')::boolean is not true then runs.max_rating end
        ) as prediction,
        model_score.score is null as is_fallback
    from _request
    inner join _store.runs on _request.run_id = runs.run_id
    cross join model_score
    left join known_user on true
    left join _target on true;
