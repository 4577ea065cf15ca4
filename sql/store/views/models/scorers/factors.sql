-- The SQL equivalent of recsql/models/scorers/factors.py.

-- One row: the vector and bias that were fitted or folded in for the user's current history.
create or replace macro _store.stored_factors(history_rows) as table
    select
        run_users.run_id,
        run_users.bias + (history.settings ->> 'intercept')::float as bias,
        run_users.vector
    from _store.run_users
    inner join query_table(history_rows) as history
        on
            run_users.run_id = history.run_id and run_users.user_key = history.user_key
            and run_users.batch = history.batch
    where history.shape = 'factors'
    limit 1;  -- noqa: AM09

create or replace macro _store.factor_scores(factor_rows) as table
    select
        run_items.item_key,
        run_items.bias + user_state.bias + list_dot_product(user_state.vector, run_items.vector)
            as score
    from _store.run_items
    inner join query_table(factor_rows) as user_state on run_items.run_id = user_state.run_id;

-- The cosine of two items' vectors.
create or replace macro _store.factor_similarities(request_rows) as table
    with source as (
        select run_items.* from _store.run_items
        inner join query_table(request_rows) as request
            on run_items.run_id = request.run_id and run_items.item_key = request.item_key
        where request.shape = 'factors'
    )

    select
        others.item_key,
        list_dot_product(others.vector, source.vector)::double / nullif(
            sqrt(list_dot_product(others.vector, others.vector)::double)
            * sqrt(list_dot_product(source.vector, source.vector)::double),
            0
        ) as similarity
    from _store.run_items as others
    inner join source on others.run_id = source.run_id;
