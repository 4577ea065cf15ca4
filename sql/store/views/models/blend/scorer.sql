-- The SQL equivalent of recsql/models/blend/scorer.py and scorer_kernels.py.

-- The linter misses CTEs that are read by query_table(), and cannot parse lambdas with an
-- index parameter.
-- noqa: disable=ST03,PRS,AL05,LT01,LT09

-- One row per candidate, with the run's features in the run's order, or NULL without a history.
create or replace macro _store.blend_features(
    model_rows, candidate_rows, source_rows, edge_rows
) as table
    with user_row as (
        select
            first(user_features) as user_features,
            map_keys(first(pair_features)) as pair_names
        from query_table(source_rows)
    ),

    -- `feature_indices` maps the run's features to the list that is computed below.
    layout as (
        select
            run_id,
            map_values(user_features) as user_values,
            user_features['user.last_time'] as last_time,
            len(flatten(signals)) as n_signals,
            len(pair_names) as n_pair_features,
            flatten([
                flatten(signals),
                pair_names,
                map_keys(user_features),
                item_names,
                list_transform(item_names, lambda _name: replace(_name, 'item.', 'gap.'))
            ]) as computed_names,
            list_transform(names, lambda _name: list_position(computed_names, _name))
                as feature_indices
        from query_table(model_rows)
        cross join user_row
    ),

    decoded_edges as (
        select
            edges.item_key, last_weight, recent_weight, all_weight, amount_weight,
            _store.decode_weight(w0) as c0, _store.decode_weight(w1) as c1,
            _store.decode_weight(w2) as c2, _store.decode_weight(w3) as c3,
            _store.decode_weight(w4) as c4, _store.decode_weight(w5) as c5,
            _store.decode_weight(w6) as c6, _store.decode_weight(w7) as c7
        from query_table(edge_rows) as edges
        semi join query_table(candidate_rows) as candidates on edges.item_key = candidates.item_key
    ),

    signal_sums as (
        select
            item_key,
            sum(last_weight * columns('^c[0-7]$')), sum(recent_weight * columns('^c[0-7]$')),
            sum(all_weight * columns('^c[0-7]$')), sum(amount_weight * columns('^c[0-7]$'))
        from decoded_edges
        group by item_key
    ),

    signal_lists as (
        select
            item_key,
            list_value(*columns(* exclude (item_key))) as signals
        from signal_sums
    )

    select
        run_items.item_key,
        run_items.bias as popularity,
        case
            when layout.last_time is not null
                then list_select(flatten([
                    list_resize(coalesce(signal_lists.signals, []), layout.n_signals, 0),
                    list_resize(
                        coalesce(map_values(sources.pair_features), []), layout.n_pair_features, 0
                    ),
                    layout.user_values,
                    run_items.vector,
                    list_transform(run_items.vector, lambda _time: layout.last_time - _time)
                ]), layout.feature_indices)
        end as features
    from _store.run_items
    semi join query_table(candidate_rows) as candidates on run_items.item_key = candidates.item_key
    inner join layout on run_items.run_id = layout.run_id
    left join signal_lists on run_items.item_key = signal_lists.item_key
    left join query_table(source_rows) as sources on run_items.item_key = sources.item_key
    where layout.last_time is not null or run_items.bias != 0;

-- The candidates are the top items by a weighted sum of the signals, the history items, and the
-- most popular items, which also pad them to `n_candidates`. Without a history, the score is the
-- current popularity. User attributes add candidates, and a term to either score.
create or replace macro _store.blend_scores(
    request_rows, history_rows, excluded_rows, term_rows, n
) as table
    with _model as materialized (
        select * from _store.blend_model(request_rows)
    ),

    _sources as materialized (
        select * from _store.blend_history(history_rows)
    ),

    type_weight_lists as (
        select
            _sources.*,
            list_transform(range(1, 9), lambda _k: list_dot_product(
                [last_weight, recent_weight, all_weight, amount_weight],
                _model.retrieval_weights[_k:-1:8]
            )) as type_weights
        from _sources
        cross join _model
    ),

    -- A join copies a list far more slowly than its entries.
    _weighted_sources as (
        select
            *,
            type_weights[1] as m0, type_weights[2] as m1,
            type_weights[3] as m2, type_weights[4] as m3,
            type_weights[5] as m4, type_weights[6] as m5,
            type_weights[7] as m6, type_weights[8] as m7
        from type_weight_lists
    ),

    _edges as materialized (
        select
            edges.item_key, last_weight, recent_weight, all_weight, amount_weight,
            w0, w1, w2, w3, w4, w5, w6, w7,
            _store.decode_weight(w0) * m0 + _store.decode_weight(w1) * m1
            + _store.decode_weight(w2) * m2 + _store.decode_weight(w3) * m3
            + _store.decode_weight(w4) * m4 + _store.decode_weight(w5) * m5
            + _store.decode_weight(w6) * m6 + _store.decode_weight(w7) * m7 as term
        from _store.outgoing_edges('_weighted_sources') as edges
        anti join query_table(excluded_rows) as excluded on edges.item_key = excluded.item_key
    ),

    _limits as materialized (
        select run_id, pads_candidates, greatest(n, n_graph_candidates) as n_candidates from _model
    ),

    _retrieval_scores as (
        select item_key, sum(term)::float as retrieval_score from _edges
        group by item_key
    ),

    _graph_candidates as (
        select _retrieval_scores.item_key from _store.run_items
        inner join _limits on run_items.run_id = _limits.run_id
        inner join _retrieval_scores on run_items.item_key = _retrieval_scores.item_key
        qualify row_number() over (order by retrieval_score desc, item_index asc) <= n_candidates
        union
        select _sources.item_key from _sources
        anti join query_table(excluded_rows) as excluded on _sources.item_key = excluded.item_key
    ),

    -- A lateral join allows only a constant LIMIT. min_by takes any count below a million.
    _popular as (
        select
            unnest(min_by(
                { 'item_key': run_items.item_key, 'item_index': item_index, 'bias': bias },
                (-bias, item_index),
                least(greatest(n_candidates, $N_POPULAR_CANDIDATES), 999999)
            ), recursive := true)
        from _store.run_items
        inner join _limits on run_items.run_id = _limits.run_id
        anti join query_table(excluded_rows) as excluded on run_items.item_key = excluded.item_key
    ),

    _merged_candidates as (
        select
            coalesce(_popular.item_key, _graph_candidates.item_key) as item_key,
            pads_candidates,
            n_candidates,
            row_number() over (order by bias desc, item_index asc) as popularity_rank,
            _graph_candidates.item_key is not null
            or popularity_rank <= case
                when pads_candidates then $N_POPULAR_CANDIDATES
                else greatest(n, $N_POPULAR_CANDIDATES)
            end as is_selected
        from _popular
        full join _graph_candidates on _popular.item_key = _graph_candidates.item_key
        cross join _limits
    ),

    _attribute_candidates as (
        select run_items.item_key from _store.run_items
        inner join _limits on run_items.run_id = _limits.run_id
        inner join query_table(term_rows) as terms on run_items.item_key = terms.item_key
        anti join query_table(excluded_rows) as excluded on run_items.item_key = excluded.item_key
        where terms.effect > 0
        qualify
            row_number() over (order by terms.effect desc, item_index asc)
            <= $N_ATTRIBUTE_CANDIDATES
    ),

    _candidates as materialized (
        select item_key from _attribute_candidates
        union
        select item_key from _merged_candidates
        qualify
            is_selected
            or pads_candidates
            and row_number() over (order by is_selected desc, popularity_rank asc) <= n_candidates
    ),

    _features as (
        select * from _store.blend_features('_model', '_candidates', '_sources', '_edges')
    )

    select
        scored.item_key,
        coalesce(score + coalesce(lift, 0), popularity + coalesce(effect, 0)) as score
    from _store.blend_network('_features', '_model') as scored
    left join query_table(term_rows) as terms on scored.item_key = terms.item_key;

-- A score is locally linear in x. Each signal's term is attributed to the history items in
-- proportion to their summands. The terms of the pair features are attributed to the target itself.
create or replace macro _store.blend_terms(request_rows, history_rows, target_rows) as table
    with _model as materialized (
        select * from _store.blend_model(request_rows)
    ),

    _sources as materialized (
        select * from _store.blend_history(history_rows)
    ),

    _edges as materialized (
        select edges.* from _store.outgoing_edges('_sources') as edges
        semi join query_table(target_rows) as requested on edges.item_key = requested.item_key
    ),

    _features as (
        select * from _store.blend_features('_model', target_rows, '_sources', '_edges')
    ),

    scored as (
        select
            *,
            list_transform(output_weights, lambda _output, _k: _output * sign(activations[_k]))
                as unit_slopes
        from _store.blend_network('_features', '_model')
    ),

    targets as (
        select
            item_key,
            score,
            list_transform(features, lambda _value, _k: coalesce(
                x[_k] / nullif(_value, 0) * (
                    linear_weights[_k]
                    + list_dot_product(
                        unit_slopes, list_transform(unit_weights, lambda _unit: _unit[_k])
                    )
                ),
                0
            )) as slopes,
            names,
            list_transform(signals, lambda _names: _store.reindex_by_name(slopes, names, _names))
                as signal_slopes
        from scored
    ),

    contributions as (
        select
            targets.item_key,
            _edges.source_key,
            _edges.rating,
            targets.score,
            list_dot_product(
                [last_weight, recent_weight, all_weight, amount_weight],
                list_transform(signal_slopes, lambda _slopes: list_dot_product(
                    _slopes, _store.decode_weights([w0, w1, w2, w3, w4, w5, w6, w7])
                ))
            ) as term
        from _edges
        inner join targets on _edges.item_key = targets.item_key
        union all
        select
            targets.item_key,
            _sources.item_key as source_key,
            _sources.rating,
            targets.score,
            list_dot_product(
                _store.reindex_by_name(slopes, names, map_keys(pair_features)),
                map_values(pair_features)
            ) as term
        from _sources
        inner join targets on _sources.item_key = targets.item_key
    )

    select
        item_key,
        source_key,
        rating,
        term as contribution,
        score - sum(term) over (partition by item_key) as base
    from contributions;
