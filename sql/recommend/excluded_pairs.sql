-- One row per user in the result of `$query`, with the keys of the items to exclude.
with excluded_pairs as (
    select
        -- Strips the .0 that an integer id has in a float column.
        nfc_normalize(trim(regexp_replace(
            columns(['user_id', 'item_id'])::varchar,
            if(typeof(columns(['user_id', 'item_id'])) in ('DOUBLE', 'FLOAT'), '\.0$', '^$'),
            ''
        ))) as "\0"
    from (select
        user_id as user_id,
        item_id as item_id
    from query($query)) as pairs
)

select
    excluded_pairs.user_id,
    list(items.item_key) as item_keys
from excluded_pairs
inner join _store.items on excluded_pairs.item_id = items.item_id
where excluded_pairs.user_id is not null
group by excluded_pairs.user_id;
