-- One row: statistics of the pairs' values. Rounded, because a floating-point sum depends on row
-- order.
select
    count(*) as n_pairs,
    avg(value)::float::double as mean,
    coalesce(nullif(stddev_pop(value)::float, 0), 1)::double as std,
    exp(avg(ln(case when value > 0 then value end)))::float::double as geometric_mean,
    min(value)::double as min_value,
    max(value)::double as max_value
from $pairs;
