-- One row: the minimum and maximum of the staged ratings and timestamps.
select
    min(nullif(rating, $unrated::double)) as min_rating,
    max(nullif(rating, $unrated::double)) as max_rating,
    make_timestamp(min(moment)) as first_time,
    make_timestamp(max(moment)) as last_time
from $staged;
