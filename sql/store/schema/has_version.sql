-- Whether file_version.sql can run. A failed attempt would abort the enclosing transaction.
select count(*) = 2 as has_version
from duckdb_tables()
where
    database_name = current_database()
    and schema_name = '_store'
    and table_name in ('alembic_version', 'catalog');
