-- One row per item column that a SQL option may reference.
select
    column_name as name,
    arg_max(data_type, schema_name = 'main') as data_type
from duckdb_columns()
where (schema_name, table_name) in (('main', 'items'), ('_store', 'named_details'))
group by column_name
order by min(column_index), name;
