-- One row per table, view and macro in the database. Names outside `main` are schema-qualified.
with objects as (
    select
        database_name,
        schema_name,
        table_name as object_name
    from duckdb_tables()
    union all
    select
        database_name,
        schema_name,
        view_name
    from duckdb_views()
    where not internal
    union all
    select
        database_name,
        schema_name,
        function_name
    from duckdb_functions()
    where not internal
)

select lower(if(schema_name = 'main', '', schema_name || '.') || object_name) as name
from objects
where database_name = current_database();
