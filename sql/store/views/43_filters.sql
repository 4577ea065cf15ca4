-- Whether a list may include seen items: the argument, or else the file's setting.
create or replace macro _store.allows_repeats(requested_repeats) as
coalesce(requested_repeats::boolean, (select bool_or(settings.repeats) from _store.settings));

-- Whether an event marks its item as seen. With a goal, auxiliary events do not.
create or replace macro _store.marks_seen(kind, rating) as
rating is null
or not _store.is_auxiliary(kind, (select any_value(settings.funnel) from _store.settings));

-- Converts one genre or a list of genres to a lowercase list, which is empty for NULL.
create or replace macro _store.to_genre_list(requested_genres) as
list_transform(_store.to_text_list(requested_genres), lambda _genre: lower(_genre));

-- One row per item that is unlisted, or has none of the genres.
create or replace macro _store.filtered_out_items(requested_genres) as table
    select _key as item_key
    from (select
        items.item_key as _key,
        items.genres as _genres,
        _store.is_unlisted(items.is_retired, items.is_dropped, items.n_ratings) as _is_unlisted
    from _store.items) as renamed
    where _is_unlisted or (
        requested_genres is not null
        and len(_store.to_text_list(requested_genres)) > 0
        and not list_has_any(
            list_transform(_genres, lambda _genre: lower(_genre)),
            _store.to_genre_list(requested_genres)
        )
    );

-- One row per item that is not in the list of ids, if a list is given.
create or replace macro _store.disallowed_items(requested_ids) as table
    with _allowed as (
        select allowed.item_key as _allowed_key from _store.item_keys(requested_ids) as allowed
    )

    select _key as item_key
    from (select items.item_key as _key from _store.items) as renamed
    anti join _allowed on _key = _allowed._allowed_key
    where _store.is_given(requested_ids);
