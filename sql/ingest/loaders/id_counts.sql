-- One row: the number of staged users and items, and the ids of the first row.
with first_row as (
    select
        user_text,
        item_text
    from $staged
    limit 1  -- noqa: AM09
)

select
    count(distinct id) filter (where role = 'user') as n_users,
    count(distinct id) filter (where role = 'item') as n_items,
    min(id) filter (where role = 'user' and cell = user_text) as sample_user,
    min(id) filter (where role = 'item' and cell = item_text) as sample_item
from $spellings
cross join first_row;
