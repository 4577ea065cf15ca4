-- Whether some titled rows have no id, and none of the other rows' ids is a stored item.
select
    coalesce(bool_or(file_rows.id is null and file_rows.title is not null), false)
    and count(items.item_id) = 0 as has_missing_ids
from $file_rows
left join _store.items on file_rows.id = items.item_id
where _trim_to_null(file_rows.item_text) is null or file_rows.id is not null;
