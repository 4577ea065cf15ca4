-- One row per distinct raw user or item id. Normalizing these is faster than normalizing all rows.
with raw_ids as (
    select distinct
        'user' as role,
        user_text as cell
    from $staged
    union all
    select distinct
        'item' as role,
        item_text as cell
    from $staged
)

select
    role,
    cell,
    _id(cell) as id
from raw_ids;
