-- One row per rank: the top n scored items that are not excluded, then popular items as fallbacks.
create or replace macro _store.ranked_items(
    request_rows, history_rows, term_rows, score_rows, excluded_rows, n, include_unrated
) as table
    with _options as (
        select include_unrated as _include_unrated
    ),

    user_state as (
        select count(*) = 0 and not exists (from query_table(term_rows)) as is_cold
        from query_table(history_rows)
    ),

    scored as materialized (
        select
            scores.item_key,
            run_items.support < request.min_support and not user_state.is_cold as is_rare,
            scores.score,
            user_state.is_cold as is_fallback,
            1 as stage
        from query_table(score_rows) as scores
        anti join query_table(excluded_rows) as excluded on scores.item_key = excluded.item_key
        inner join _store.run_items on scores.item_key = run_items.item_key
        inner join query_table(request_rows) as request on run_items.run_id = request.run_id
        cross join user_state
        order by is_rare asc, scores.score desc, run_items.item_index asc
        limit n
    ),

    -- If fewer than n items have a score, the most popular items follow, scored by their counts.
    popular as (
        select
            items.item_key,
            items.n_ratings as score,
            true as is_fallback,
            2 as stage
        from _store.items
        anti join scored on items.item_key = scored.item_key
        anti join query_table(excluded_rows) as excluded on items.item_key = excluded.item_key
        where
            (items.n_ratings > 0 or (select options._include_unrated from _options as options))
            and (select count(*) from scored) < n
        order by items.n_ratings desc, items.id_number asc, items.item_id asc
        limit n
    ),

    combined as (
        select * from scored
        union all by name
        select * from popular
    )

    select
        row_number() over (
            order by
                combined.stage asc,
                combined.is_rare asc,
                combined.score desc,
                items.id_number asc,
                items.item_id asc
        ) as rank,
        items.item_id,
        items.title,
        combined.score::double as score,
        combined.is_fallback
    from combined
    inner join _store.items on combined.item_key = items.item_key
    -- With a LIMIT here, DuckDB would compute each CTE above once per reference.
    qualify rank <= n
    order by rank;
