-- Strips the suffix .0 if every id of a role has it, since a cast to floating point added it.
update $spellings set id = regexp_replace(id, '\.0+$', '')
where
    role in (
        select role_ids.role from $spellings as role_ids
        group by role_ids.role
        having bool_and(regexp_full_match(role_ids.id, '-?\d+\.0+'))
    )
    and (role, id) not in (
        select ('user', users.user_id) from _store.users
        union all
        select ('item', items.item_id) from _store.items
    );
