-- Dispatches on the scorer type (`runs.shape`). Each macro in models/ returns rows only for a run
-- of its own type.

-- The linter misses CTEs that are read by query_table(), and the columns of an empty CTE
-- need no names.
-- noqa: disable=ST03,AL03,LT09,LT14

-- The scorer types of the file's runs. recsql/store/views.py redefines this list.
create or replace macro _store.list_scorer_types() as
[];

-- The name of a scorer type's CTE or, if no run has that type, of the empty CTE `_none`. Planning a
-- scorer takes longer than executing it, and DuckDB does not plan an unreferenced CTE.
create or replace macro _store.get_scorer_cte(scorer_type) as
case
    when list_contains(_store.list_scorer_types(), scorer_type) then '_' || scorer_type
    else '_none'
end;

-- (item_key, effect, lift): the terms of the user's attributes, if any run uses attributes.
create or replace macro _store.optional_attribute_terms(
    requested_user_id, request_rows, history_rows
) as table
    with _attributes as (
        from _store.attribute_terms(requested_user_id, request_rows, history_rows)
    ),

    _none as (
        select
            0 as item_key,
            0 as effect,
            0 as lift
        where false
    )

    select * from query_table(_store.get_scorer_cte('attributes'));

-- (item_key, score): the items that the run can score for this history, or at least the top n that
-- are not excluded.
create or replace macro _store.scores(
    request_rows, history_rows, excluded_rows, term_rows, n, has_basket
) as table
    with _vectors as (
        select * from _store.stored_factors(history_rows)
        union all
        select * from _store.fold_in_factors(history_rows)
        where has_basket
    ),

    _factors as (from _store.factor_scores('_vectors')),

    _item_weights as (from _store.weight_scores(history_rows)),

    _links as (from _store.blend_scores(request_rows, history_rows, excluded_rows, term_rows, n)),

    _none as (select 0, 0 where false)

    select
        item_key,
        score::double as score
    from _store.shortlist_scores(history_rows)
    union all
    from query_table(_store.get_scorer_cte('factors'))
    union all
    from query_table(_store.get_scorer_cte('item_weights'))
    union all
    from query_table(_store.get_scorer_cte('links'));

-- (item_key, source_key, rating, contribution, base): the terms of the targets' scores.
create or replace macro _store.score_terms(request_rows, history_rows, target_rows) as table
    with _neighbors as (from _store.neighbor_terms(request_rows, history_rows, target_rows)),

    _links as (from _store.blend_terms(request_rows, history_rows, target_rows)),

    _none as (select 0, 0, 0, 0, 0 where false)

    select
        terms.* exclude (run_id),
        run_items.bias as base
    from _store.weight_terms(history_rows) as terms
    inner join _store.run_items
        on terms.run_id = run_items.run_id and terms.item_key = run_items.item_key
    union all
    from query_table(_store.get_scorer_cte('neighbors'))
    union all
    from query_table(_store.get_scorer_cte('links'));

-- (score): the one target's unclipped rating.
create or replace macro _store.estimates(
    request_rows, history_rows, factor_rows, target_rows
) as table
    select scores.score from _store.factor_scores(factor_rows) as scores
    semi join query_table(target_rows) as targets on scores.item_key = targets.item_key
    union all
    select any_value(base) + sum(contribution)
    from _store.neighbor_terms(request_rows, history_rows, target_rows);

-- (item_key, similarity): the items that the run can compare with the request's item.
create or replace macro _store.similarities(request_rows) as table
    with _neighbors as (from _store.neighbor_similarities(request_rows)),

    _none as (select 0, 0 where false)

    from _store.factor_similarities(request_rows)
    union all
    from _store.weight_similarities(request_rows)
    union all
    from _store.blend_similarities(request_rows)
    union all
    from query_table(_store.get_scorer_cte('neighbors'));
