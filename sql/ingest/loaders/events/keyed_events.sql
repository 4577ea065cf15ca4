-- One row per staged row, as an event with integer keys. Omits rows whose user or item has no key.
with user_keys as (
    select
        id_mapping.cell,
        users.user_key
    from $id_mapping
    inner join _store.users on id_mapping.id = users.user_id
    where id_mapping.role = 'user'
),

item_keys as (
    select
        id_mapping.cell,
        items.item_key
    from $id_mapping
    inner join _store.items on id_mapping.id = items.item_id
    where id_mapping.role = 'item'
),

-- Unused optional columns are not staged. Their column parameter then names _absent.
padded as (
    select
        rowid as staged_row,
        *,
        null as _absent
    from $staged
),

staged as (
    select
        staged_row,
        user_text,
        item_text,
        rating,
        moment,
        (columns(lambda c: c = $kind_column))::varchar as kind,
        (columns(lambda c: c = $quantity_column))::double as quantity,
        (columns(lambda c: c = $weight_column))::double as weight,
        (columns(lambda c: c = $price_column))::double as price
    from padded
)

select
    staged.staged_row,
    user_keys.user_key,
    item_keys.item_key,
    if(staged.weight < 0, null, nullif(staged.rating, $unrated::double)) as rating,
    coalesce(staged.moment, $first_timestamp_us::bigint + if($is_file_order, staged.staged_row, 0))
        as moment,
    staged.moment is not null as is_timed,
    staged.kind,
    staged.quantity,
    staged.price,
    if($is_implicit, coalesce(staged.weight, 1), null) as weight
from staged
-- With inner joins, DuckDB builds a hash table of the staged rows, and inserts on one thread.
left join user_keys on staged.user_text = user_keys.cell
left join item_keys on staged.item_text = item_keys.cell
where least(coalesce(user_keys.user_key, -1), coalesce(item_keys.item_key, -1)) >= 0;
