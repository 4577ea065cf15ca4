-- One row per distinct count: the number of items with at least `n_ratings` users.
select
    n_ratings,
    sum(count(*)) over (order by n_ratings desc)::bigint as n_items
from items
where n_ratings > 0
group by n_ratings
order by n_ratings desc;
