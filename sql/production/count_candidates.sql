-- The number of listed items that pass a scenario's filters. NULL or no genre means no filter.
select count(*) as n_items from _store.items
where
    not _store.is_unlisted(is_retired, is_dropped, n_ratings)
    and ($matching_ids::varchar[] is null or item_id in (select unnest($matching_ids::varchar[])))
    and ($among::varchar[] is null or item_id in (select unnest($among::varchar[])))
    and (
        $genres::varchar[] = []
        or list_has_any(list_transform(genres, lambda genre: lower(genre)), $genres::varchar[])
    );
