-- The SQL equivalent of recsql/models/blend/similar_items.py, which explains the formula.
create or replace macro _store.blend_similarities(request_rows) as table
    with _edges as (
        select
            item_links.item_key,
            sources.support = 0 as is_source_new,
            targets.support = 0 as is_target_new,
            _store.decode_weight(item_links.w4) as content_similarity,
            (
                _store.decode_weight(item_links.w0) + _store.decode_weight(item_links.w3)
                + $SIMILARITY_HOPS_WEIGHT * _store.decode_weight(item_links.w5)
                + $SIMILARITY_COOCCURRENCE_OFFSET
            ) * pow(targets.support + $SIMILARITY_SUPPORT_OFFSET, $SIMILARITY_SUPPORT_EXPONENT)
                as cooccurrence
        from _store.item_links
        inner join query_table(request_rows) as request
            on item_links.source_slot = _store.pack_source_key(request.run_id, request.item_key)
        inner join _store.run_items as sources
            on request.run_id = sources.run_id and request.item_key = sources.item_key
        inner join _store.run_items as targets
            on request.run_id = targets.run_id and item_links.item_key = targets.item_key
    ),

    _edges_with_maxima as (
        select
            *,
            max(case when is_target_new then 0 else cooccurrence end) over () as max_cooccurrence,
            greatest(max(content_similarity) over (), $SIMILARITY_EPSILON)
                as max_content_similarity,
            count(*) over (partition by is_target_new order by content_similarity desc)
                as content_rank
        from _edges
    )

    select
        item_key,
        case
            when is_source_new then content_similarity
            when is_target_new
                then
                    greatest(
                        cooccurrence,
                        max_cooccurrence * content_similarity * content_similarity
                        / max_content_similarity / content_rank
                    )
                    * (content_similarity + $SIMILARITY_CONTENT_OFFSET)
            else cooccurrence * (content_similarity + $SIMILARITY_CONTENT_OFFSET)
        end as similarity
    from _edges_with_maxima;
