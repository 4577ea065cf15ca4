-- Packs the columns f0, f1, … into one list column.
select
    columns(lambda column_name: not regexp_full_match(column_name, 'f\d+')),
    list_value(unpack(columns('^f\d+$'))) as vector
from $factor_rows;
