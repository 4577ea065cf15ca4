-- The rows of raw_rows.sql, with their user and item keys and their parsed value.
select
    raw_rows.*,
    users.user_key,
    items.item_key,
    _parse_amount(raw_rows.value_text, '.') as value
from $raw_rows
left join $id_mapping as user_ids on user_ids.role = 'user' and raw_rows.user_text = user_ids.cell
left join $id_mapping as item_ids on item_ids.role = 'item' and raw_rows.item_text = item_ids.cell
left join _store.users on user_ids.id = users.user_id
left join _store.items on item_ids.id = items.item_id;
