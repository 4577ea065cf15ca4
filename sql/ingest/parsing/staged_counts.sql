-- One row: the number of staged rows, and whether any of them is invalid.
select
    count(*) as n_valid,
    count(rating) < count(*)
    or exists (
        select 1 from $id_mapping
        where id_mapping.id is null
    ) as has_bad_rows
from $staged;
