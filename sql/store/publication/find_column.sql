-- One row if _store.$table_name has the column $column_name, and otherwise none.
select column_name from duckdb_columns()
where
    database_name = current_database()
    and schema_name = '_store'
    and table_name = $table_name
    and column_name = $column_name;
