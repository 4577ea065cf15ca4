-- The SQL equivalent of recsql/models/blend/network.py.

-- The linter cannot parse lambdas with an index parameter.
-- noqa: disable=PRS,AL05,LT01,LT09

-- Reorders `named_values` from `names` to `new_names`. A missing name gives 0.
create or replace macro _store.reindex_by_name(named_values, names, new_names) as
list_transform(new_names, lambda _name: coalesce(named_values[list_position(names, _name)], 0));

-- One row for a blend run: its network, with one list of weights per hidden unit, and its feature
-- names. `signals` has the names of the signals that SQL computes, grouped by weighting.
create or replace macro _store.blend_model(request_rows) as table
    with stored as (
        select
            request.run_id,
            first(request.settings) as settings,
            first(request.features) as names,
            map(list(name), list(entries)) as arrays
        from _store.run_arrays
        inner join query_table(request_rows) as request on run_arrays.run_id = request.run_id
        where request.shape = 'links'
        group by request.run_id
    ),

    parameters as (
        select
            run_id,
            (settings ->> 'n_linked')::integer as n_graph_candidates,
            (settings ->> 'tops_up')::boolean as pads_candidates,
            names,
            list_transform($WEIGHTINGS, lambda _weighting: list_transform(
                $EDGE_TYPES,
                lambda _edge_type: _weighting || '.' || _edge_type
            )) as signals,
            arrays['mix'] as retrieval_weights,
            arrays['scales'] as input_scales,
            arrays['linear'] as linear_weights,
            arrays['hidden'] as hidden_weights,
            arrays['biases'] as hidden_biases,
            arrays['outputs'] as output_weights
        from stored
    )

    select
        * exclude (hidden_weights) replace (
            _store.reindex_by_name(retrieval_weights, names, flatten(signals)) as retrieval_weights
        ),
        list_filter(names, lambda _name: starts_with(_name, 'item.')) as item_names,
        list_transform(
            range(0, len(hidden_weights), len(input_scales)),
            lambda _first: hidden_weights[_first + 1:_first + len(input_scales)]
        ) as unit_weights
    from parameters;

-- One row per item, with the network's activations and score.
create or replace macro _store.blend_network(feature_rows, model_rows) as table
    with inputs as (
        select
            *,
            list_transform(features, lambda _value, _k: asinh(_value * input_scales[_k])) as x
        from query_table(feature_rows)
        -- A join on the run would copy the model into every row.
        cross join query_table(model_rows)
    ),

    hidden_layer as (
        select
            *,
            list_transform(
                unit_weights,
                lambda _unit, _k: greatest(list_dot_product(x, _unit) + hidden_biases[_k], 0)
            ) as activations
        from inputs
    )

    select
        *,
        list_dot_product(x, linear_weights)
        + list_dot_product(activations, output_weights) as score
    from hidden_layer;
