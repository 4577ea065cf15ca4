-- One row per object that a write to a copy can change: tables, and user-defined views and macros.
with objects as (
    select
        database_name,
        schema_name,
        table_name as object_name,
        true as is_table,
        column_count::varchar as definition
    from duckdb_tables()
    where (schema_name, table_name) != ('_store', 'publication')
    union all
    select
        database_name,
        schema_name,
        view_name as object_name,
        false as is_table,
        sql as definition
    from duckdb_views()
    where not internal
    union all
    select
        database_name,
        schema_name,
        function_name as object_name,
        false as is_table,
        macro_definition as definition
    from duckdb_functions()
    where not internal
)

select
    '"' || replace(schema_name, '"', '""') || '"."' || replace(object_name, '"', '""') || '"'
        as quoted_name,
    is_table,
    definition
from objects
where
    database_name = current_database()
    and (
        is_table
        or (
            schema_name != '_store'
            and object_name not in (select installed.name from _store.catalog as installed)
        )
    )
order by all;
