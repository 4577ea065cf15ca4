-- Strips the suffix .0 if every id has it, since a cast to floating point added it.
update $file_rows set id = regexp_replace(id, '\.0+$', '')
where
    (select bool_and(regexp_full_match(all_rows.id, '-?\d+\.0+')) from $file_rows as all_rows)
    and id not in (select users.user_id from _store.users);

-- Clears and counts the rows of erased users. Deleting them would break a later positional join.
update $file_rows set id = null, item_text = null, problem = null, row_text = null
where id in (select erased.id from $erased);
