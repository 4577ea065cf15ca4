-- The SQL equivalent of recsql/models/scorers/item_weights.py.

-- One row per history item and item that it has a weight for: that term of the item's score.
create or replace macro _store.weight_terms(history_rows) as table
    with sources as (
        select
            run_id,
            item_key,
            rating,
            _store.pack_source_key(run_id, item_key) as source_slot,
            _store.compute_history_weight(
                settings, rating, rank() over (order by moment desc) - 1, weight, len(steps[1])
            ) as history_weight
        from query_table(history_rows)
        where shape = 'item_weights'
    )

    select
        sources.run_id,
        item_weights.item_key,
        sources.item_key as source_key,
        sources.rating,
        sources.history_weight * item_weights.weight as contribution
    from _store.item_weights
    inner join sources on item_weights.source_slot = sources.source_slot;

-- If the history has a weight for any item, all other items are scored by their bias.
create or replace macro _store.weight_scores(history_rows) as table
    with sums as (
        select
            run_id,
            item_key,
            sum(contribution) as score
        from _store.weight_terms(history_rows)
        group by run_id, item_key
    )

    select
        run_items.item_key,
        run_items.bias + coalesce(sums.score, 0) as score
    from _store.run_items
    semi join sums as any_sum on run_items.run_id = any_sum.run_id
    left join sums on run_items.item_key = sums.item_key;

create or replace macro _store.weight_similarities(request_rows) as table
    select
        item_weights.item_key,
        item_weights.weight as similarity
    from _store.item_weights
    inner join query_table(request_rows) as request
        on item_weights.source_slot = _store.pack_source_key(request.run_id, request.item_key)
    where item_weights.weight > 0;
