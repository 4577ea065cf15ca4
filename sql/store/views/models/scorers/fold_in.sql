-- The SQL equivalent of recsql/models/scorers/fold_in.py and history_map.py.

-- The linter cannot parse lambdas with an index parameter.
-- noqa: disable=PRS,AL03,AL05,LT01

-- For a history map: x, x × centered_rating, and both divided by `damping`. Otherwise
-- `centered_rating` is NULL and the result is x.
create or replace macro _store.build_design_row(x, centered_rating, damping) as
flatten(list_transform(
    case
        when centered_rating is null then [1]
        else [1, centered_rating, 1 / damping, centered_rating / damping]
    end,
    lambda _scale: list_transform(x, lambda _entry: _entry * _scale)
));

-- One row: the vector and bias of a history with no stored state, by recursive least squares. From
-- the prior, each item updates z = (vector, bias) and the covariance, which gives the ridge
-- solution without solving a linear system. A history map is the case of weight 0 and target 1: the
-- matrix stays constant, and each item adds the product of the matrix and x.
create or replace macro _store.fold_in_factors(history_rows) as table
    with recursive rated as (
        select
            history.run_id,
            run_items.vector,
            history.rating,
            (history.settings ->> 'intercept')::double as intercept,
            history.rating - run_items.bias - intercept as residual,
            _store.compute_history_weight(
                history.settings -> 'confidence',
                history.rating,
                rank() over (order by history.moment desc) - 1,
                history.weight,
                len(history.steps[1])
            ) as confidence
        from _store.run_items
        inner join query_table(history_rows) as history
            on run_items.run_id = history.run_id and run_items.item_key = history.item_key
        where history.shape = 'factors' and history.user_key is null
    ),

    history_lists as (
        select
            run_id,
            intercept,
            list({
                'vector': vector,
                'rating': rating,
                'weight': coalesce(abs(confidence), 1),
                'target': coalesce((confidence > 0)::integer * (1 + confidence), residual)
            }) as history_items
        from rated
        group by run_id, intercept
    ),

    prior as (
        select
            history_lists.run_id,
            history_lists.intercept,
            first(history_lists.history_items) as history_items,
            first(entries) filter (where name = 'mean') as z,
            first(entries) filter (where name in ('covariance', 'slopes')) as entries,
            first(entries[1]) filter (where name = 'pivot') as pivot_rating
        from _store.run_arrays
        inner join history_lists on run_arrays.run_id = history_lists.run_id
        group by history_lists.run_id, history_lists.intercept
    ),

    updates as (
        select
            run_id,
            intercept,
            pivot_rating,
            history_items,
            0 as n_processed,
            z,
            list_transform(z, lambda _, _k: list_slice(entries, _k, len(entries), len(z))) as matrix
        from prior
        union all
        select
            run_id,
            intercept,
            pivot_rating,
            history_items,
            n_processed + 1 as n_processed,
            list_transform(z, lambda _value, _k: _value + gain[_k] * innovation / variance) as z,
            case
                when weight = 0 then matrix
                else list_transform(matrix, lambda _row, _j: list_transform(
                    _row, lambda _value, _k: _value - gain[_j] * gain[_k] * weight / variance
                ))
            end as matrix
        from (
            select
                *,
                target - weight * list_dot_product(x[:len(z)], z) as innovation,
                1 + weight * list_dot_product(x[:len(z)], gain) as variance
            from (
                select
                    *,
                    list_transform(matrix, lambda _row: list_dot_product(_row, x)) as gain
                from (
                    select
                        *,
                        history_items[n_processed + 1] as item,
                        case when pivot_rating is null then item['weight'] else 0 end as weight,
                        case when pivot_rating is null then item['target'] else 1 end as target,
                        _store.build_design_row(
                            list_resize(item['vector'], len(z) - 1)::double[] || [1.0::double],
                            item['rating'] - pivot_rating,
                            sqrt(len(history_items))
                        ) as x
                    from updates
                    where n_processed < len(history_items)
                ) as next_item
            ) as gains
        ) as innovations
    )

    select
        run_id,
        (z[-1] + intercept)::float as bias,
        list_resize(list_resize(z, len(z) - 1), greatest(len(z) - 1, 1), 0)::float[] as vector
    from updates
    where n_processed = len(history_items);
