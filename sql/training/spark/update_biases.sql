-- Half a sweep of recsql/models/baseline.py: sets each bias of $entities to the damped mean of the
-- residuals after the biases of $other_entities.
with row_indices as (select * exclude (n_pairs, bias) from $entities),

other_biases as (select * exclude (n_pairs, row_index) from $other_entities),

residuals as (
    select
        row_indices.row_index,
        sum(pairs.value - $mean - other_biases.bias) as total
    from $pairs
    natural join row_indices
    natural join other_biases
    group by row_indices.row_index
)

update $entities
set bias = residuals.total / (entities.n_pairs + $damping)
from residuals
where entities.row_index = residuals.row_index;
