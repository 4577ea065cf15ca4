-- The linter misses CTEs that are read by query_table().
-- noqa: disable=ST03
create or replace macro recommend(
    "user", n := 10, run := null, genre := null, among := null, repeats := null,
    items := null, exclude := null
) as table
    with _request as materialized (
        select * from _store.request("user", run, 'recommend')
    ),

    _events as materialized (
        select * from _store.user_events('_request', items)
    ),

    _history as materialized (
        select * from _store.history('_events')
    ),

    _terms as materialized (
        select * from _store.optional_attribute_terms("user", '_request', '_history')
    ),

    -- Regardless of the file's setting, basket items are listed only if `repeats` is true.
    _excluded as materialized (
        select item_key from _events
        where
            is_negative
            or repeats::boolean is not true
            and (
                is_basket
                or _store.marks_seen(kind, rating) and not _store.allows_repeats(repeats)
            )
        union all
        select item_key from _store.item_keys(exclude)
        union all
        select * from _store.filtered_out_items(genre)
        union all
        select * from _store.disallowed_items(among)
    ),

    _scores as (
        select * from _store.scores(
            '_request', '_history', '_excluded', '_terms', n, _store.is_given(items)
        )
    )

    select * from _store.ranked_items(
        '_request', '_history', '_terms', '_scores', '_excluded', n, _store.is_given(among)
    );

create or replace macro recommend_for(
    items, n := 10, run := null, among := null, genre := null, repeats := null, exclude := null
) as table
    select * from recommend(null, n, run, genre, among, repeats, items, exclude);

-- A lateral join holds the edges of all its users in memory, so this uses batches of 50 users.
create or replace macro recommend_many(
    user_ids, n := 10, run := null, genre := null, among := null, repeats := null, exclude := null
) as table
    with recursive _requested_users as materialized (
        select
            _id,
            (row_number() over (order by _id) + 49) // 50 as _batch
        from (
            select distinct _store.normalize_id(unnest(_store.to_text_list(user_ids))) as _id
        ) as _ids
    ),

    _user_lists as (
        select
            0::bigint as _batch,
            null::varchar as user_id,
            null::bigint as rank,
            null::varchar as item_id,
            null::varchar as title,
            null::double as score,
            null::boolean as is_fallback
        union all
        select
            _next._batch,
            _next._id,
            _list.*
        from (
            select _requested_users.* from _requested_users
            where
                _requested_users._batch
                = (select max(_previous._batch) + 1 from _user_lists as _previous)
        ) as _next
        left join recommend(_next._id, n, run, genre, among, repeats, null, exclude) as _list
            on true
    )

    select * exclude (_batch) from _user_lists
    where rank is not null
    order by user_id, rank;
