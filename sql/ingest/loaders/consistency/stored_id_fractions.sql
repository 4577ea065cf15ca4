-- One row per role: the fraction of the source's ids stored in that role, and in the other role.
with matched as (
    select
        source_ids.role,
        count(*) filter (where stored.role = source_ids.role) > 0 as is_in_same_role,
        count(*) filter (where stored.role != source_ids.role) > 0 as is_in_other_role
    from $id_mapping as source_ids
    left join $stored on source_ids.id = stored.id
    group by source_ids.role, source_ids.id
)

select
    role,
    count(*) as n_ids,
    avg(is_in_same_role::integer) as same_role_fraction,
    avg(is_in_other_role::integer) as other_role_fraction
from matched
group by role
order by role;
