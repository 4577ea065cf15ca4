"""Runs the migrations inside the transaction that `recsql.store.schema` has opened."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table_schema="_store",
    transactional_ddl=True,
)
context.run_migrations()
