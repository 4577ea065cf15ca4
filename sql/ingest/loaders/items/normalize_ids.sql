-- Strips the suffix .0 if every id has it, since a cast to floating point added it.
update $file_rows set id = regexp_replace(id, '\.0+$', '')
where
    (select bool_and(regexp_full_match(all_rows.id, '-?\d+\.0+')) from $file_rows as all_rows)
    and id not in (select items.item_id from _store.items);

-- Shopify prefixes a numeric SKU with an apostrophe, so that spreadsheets keep it as text.
update $file_rows set id = id[2:]
where regexp_matches(id, '^''\d[^'']*$') and id not in (select items.item_id from _store.items);
