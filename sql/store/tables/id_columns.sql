-- One row per column of recsql's tables whose name is in $id_columns. duckdb_columns() is avoided
-- because it would bind every view.
select
    base_tables.schema_name || '.' || base_tables.table_name as table_name,
    requested.column_name
from duckdb_tables() as base_tables
cross join unnest($id_columns::varchar[]) as requested (column_name)
where
    base_tables.database_name = current_database()
    and (
        base_tables.schema_name = '_store'
        or (base_tables.schema_name = 'main' and base_tables.table_name = 'metrics')
    )
    -- These tables have user-defined columns, which can have any name.
    and base_tables.table_name not in ('item_details', 'user_details')
    and contains(replace(base_tables.sql, '(', ' '), ' ' || requested.column_name || ' ')
order by all;
