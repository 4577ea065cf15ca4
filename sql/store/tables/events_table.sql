-- The name of the events table, which is `history` before the first migration.
select '_store.' || table_name as events_table
from duckdb_tables()
where
    database_name = current_database() and schema_name = '_store'
    and table_name in ('events', 'history');
