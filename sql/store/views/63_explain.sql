-- The linter misses CTEs that are read by query_table().
-- noqa: disable=ST03
-- One row per target item and history item that contributes to its score. Rank 1 is the largest.
create or replace macro _store.explanations(
    requested_user_id, item_ids, requested_run_id, basket := null
) as table
    with _request as materialized (
        select * from _store.request(requested_user_id, requested_run_id, 'explain')
    ),

    _events as (
        select * from _store.user_events('_request', basket)
    ),

    _history as materialized (
        select * from _store.history('_events')
    ),

    _targets as materialized (
        select run_items.item_key from _store.run_items
        semi join _request on run_items.run_id = _request.run_id
        semi join _store.item_keys(item_ids) as requested on run_items.item_key = requested.item_key
    )

    select
        target_items.item_id as target_id,
        items.item_id,
        items.title,
        terms.rating,
        terms.contribution,
        terms.base + coalesce(lifts.lift, 0) as base,
        row_number() over (
            partition by terms.item_key
            order by terms.contribution desc, items.id_number asc, items.item_id asc
        ) as rank
    from _store.score_terms('_request', '_history', '_targets') as terms
    semi join _targets on terms.item_key = _targets.item_key
    inner join _store.items as target_items on terms.item_key = target_items.item_key
    inner join _store.items on terms.source_key = items.item_key
    left join _store.optional_attribute_terms(requested_user_id, '_request', '_history') as lifts
        on terms.item_key = lifts.item_key
    where terms.contribution != 0;

create or replace macro explain("user", item, n := 5, run := null) as table
    select * exclude (target_id, rank)
    from _store.explanations("user", [item], run)
    qualify row_number() over (order by rank) <= n
    order by rank;
