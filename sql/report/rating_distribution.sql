-- One row per distinct rating, or per bin if there are more than 40 distinct ratings.
with scale as (
    select
        count(distinct rating) > 40 as needs_bins,
        (max(rating) - min(rating)) / 40 as bin_width
    from ratings
)

select
    if(needs_bins, round(rating / bin_width) * bin_width, rating) as rating,
    count(*) as n_ratings
from ratings
cross join scale
where not (select bool_or(ingests.is_implicit) from ingests)
group by all
order by all;
