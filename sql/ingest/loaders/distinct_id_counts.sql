-- One row: the number of distinct users and items in $id_mapping.
select
    count(distinct id) filter (where role = 'user') as n_users,
    count(distinct id) filter (where role = 'item') as n_items
from $id_mapping;
