-- One row per stored item that is not in the file. Any field of a malformed row may be its id.
select item_key from _store.items
where
    not (is_dropped and n_ratings = 0)
    and not exists (
        select 1 from $file_rows
        where file_rows.id = items.item_id
    )
    and not exists (
        select 1 from $file_rows as malformed
        where
            malformed.problem is not null
            and regexp_matches(
                malformed.row_text,
                '(^|[\s,;|:"])' || regexp_escape(items.item_id) || '($|[\s,;|:"])'
            )
    );
