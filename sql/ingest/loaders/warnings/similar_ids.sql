-- One row per role in which a staged id differs from another id only by case, character width or
-- suffix. Such ids remain distinct, since in many catalogs they identify different items.
with ids as (
    select
        'user' as role,
        user_id as id
    from _store.users
    union all
    select
        'item' as role,
        item_id as id
    from _store.items
),

full_width as (
    select
        string_agg(chr((65281 + codes.code)::integer), '' order by codes.code) as wide,
        string_agg(chr((33 + codes.code)::integer), '' order by codes.code) as narrow
    from range(94) as codes (code)
),

similar_groups as (
    select
        ids.role,
        min(ids.id) as first_id,
        max(ids.id) as last_id
    from ids
    cross join full_width
    group by
        ids.role,
        regexp_replace(
            lower(if(strlen(id) = length(id), id, translate(id, wide, narrow))), '(\.0*|[,;])$', ''
        )
    having count(*) > 1
)

select
    similar_groups.role,
    count(*) as n_groups,
    min([similar_groups.first_id, similar_groups.last_id]) as example
from similar_groups
where
    (similar_groups.role, similar_groups.first_id)
    in (select (id_mapping.role, id_mapping.id) from $id_mapping)
    or (similar_groups.role, similar_groups.last_id)
    in (select (id_mapping.role, id_mapping.id) from $id_mapping)
group by similar_groups.role
order by similar_groups.role desc;
