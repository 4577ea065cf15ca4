-- The users or the items of the training set, with row indices in the order of their ids.
with pair_counts as (
    select
        ids.*,
        count(*) as n_pairs
    from $pairs
    natural join $ids
    group by all
)

select
    * exclude (id_number, id),
    (row_number() over (order by id_number, id) - 1)::integer as row_index,
    0::float as bias
from pair_counts;
