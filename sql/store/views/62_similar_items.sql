create or replace macro similar_items(item, n := 10, run := null, among := null) as table
    with _request as materialized (
        select
            _answering.*,
            (select max(_matches.item_key) from _store.item_keys([item]) as _matches) as item_key
        from _store.answering_run(run, 'similar') as _answering
    ),

    _options as (
        select _store.is_given(among) as include_unknown
    ),

    _excluded as (
        select * from _store.disallowed_items(among)
    )

    -- Items with no similarity follow as fallbacks, the most popular first. Items that are unknown
    -- to the run come last, and only if `among` lists them.
    select
        row_number() over (
            order by
                run_items.item_key is null asc,
                similarities.similarity is null asc,
                run_items.support < _request.min_support asc,
                similarities.similarity desc,
                run_items.support desc,
                run_items.item_index asc,
                items.id_number asc,
                items.item_id asc
        ) as rank,
        items.item_id,
        items.title,
        similarities.similarity::double as similarity,
        similarities.similarity is null as is_fallback
    from _store.items
    anti join _excluded on items.item_key = _excluded.item_key
    inner join _request on items.item_key is distinct from _request.item_key
    cross join _options
    left join _store.run_items
        on _request.run_id = run_items.run_id and items.item_key = run_items.item_key
    left join _store.similarities('_request') as similarities
        on run_items.item_key = similarities.item_key
    where
        (run_items.item_key is not null or _options.include_unknown)
        and not _store.is_unlisted(items.is_retired, items.is_dropped, items.n_ratings)
    qualify rank <= n
    order by rank;
