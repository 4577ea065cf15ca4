-- One row, if any value changes: the most frequent new value among the changed rows, which may be
-- NULL, and the number of rows with a different value before and after.
with most_frequent as (
    select new_value from $value_pairs
    where new_value is distinct from previous_value
    group by new_value
    order by count(*) desc, new_value asc
    limit 1
),

compared as (
    select
        most_frequent.new_value as most_frequent_value,
        value_pairs.previous_value,
        value_pairs.is_listed,
        nullif(value_pairs.previous_value, most_frequent.new_value) is not null as was_other,
        nullif(value_pairs.new_value, most_frequent.new_value) is not null as is_other
    from $value_pairs
    cross join most_frequent
)

select
    most_frequent_value as value,
    count(distinct previous_value) = 1 as was_constant,
    count(*) filter (where was_other) as n_other_before,
    count(*) filter (where was_other and is_listed) as n_other_listed,
    count(*) filter (where is_other) as n_other_after,
    count(*) filter (where was_other and not is_other) as n_overwritten
from compared
group by most_frequent_value;
