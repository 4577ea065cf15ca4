-- One row of _store.run_arrays: the flattened elements of an array, with its name and shape.
select
    $name as name,
    $shape as dimensions,
    coalesce(list(element order by flat_index), []) as entries
from $elements;
