-- One row per table with user-supplied content, with its quoted table and column names.
with quoted_columns as (
    select
        schema_name,
        table_name,
        '"' || replace(schema_name, '"', '""') || '"."' || replace(table_name, '"', '""') || '"'
            as quoted_name,
        '"' || replace(column_name, '"', '""') || '"' as quoted_column
    from duckdb_columns()
    where
        database_name = current_database()
        and table_oid in (select base_tables.table_oid from duckdb_tables() as base_tables)
        and case
            when schema_name != '_store' then (schema_name, table_name) != ('main', 'metrics')
            when table_name = 'items' then column_name in ('title', 'genres')
            when table_name = 'user_details' then column_name != '_user_id'
            else table_name = 'item_details' and column_name != '_item_key'
        end
)

select
    case
        when schema_name in ('main', '_store') then table_name
        else schema_name || '.' || table_name
    end as display_name,
    quoted_name,
    list(quoted_column) as quoted_column_names,
    schema_name = '_store' as is_catalog
from quoted_columns
group by schema_name, table_name, quoted_name
order by display_name;
