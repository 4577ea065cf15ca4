-- One row per distinct event of a test file, with normalized ids.
select distinct
    user_ids.id as user_id,
    item_ids.id as item_id,
    if($is_implicit, null, staged.rating) as rating,
    staged.moment
from $staged
inner join $spellings as user_ids on user_ids.role = 'user' and staged.user_text = user_ids.cell
inner join $spellings as item_ids on item_ids.role = 'item' and staged.item_text = item_ids.cell;
