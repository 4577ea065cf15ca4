-- One row: how the staged ratings are spread over their range.
with tallies as (
    select
        rating,
        count(*) as n
    from $staged
    where rating is distinct from $unrated::double
    group by rating
),

placed as (
    select
        *,
        min(rating) over () as lowest,
        max(rating) over () as highest,
        sum(n) over (order by rating) / sum(n) over () as share_so_far
    from tallies
)

select
    coalesce(sum(n), 0) as n_ratings,
    count(*) as n_values,
    min(rating) as low,
    min(rating) filter (where rating > lowest) as second_lowest,
    min(rating) filter (where share_so_far >= 0.5) as median,
    max(rating) filter (where rating < highest) as second_highest,
    max(rating) as high,
    arg_min(n, rating) as n_lowest,
    coalesce(sum(n) filter (where rating > lowest and rating <= lowest + (highest - lowest) / 3), 0)
        as n_just_above_lowest
from placed;
