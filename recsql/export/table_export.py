"""Replaces the rows of a table in another database, in one transaction."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import sqlalchemy as sa

from recsql.common import interrupts, remote_database
from recsql.common.errors import RecsqlError
from recsql.common.remote_database import RemoteDatabase
from recsql.common.rows import ColumnBatch
from recsql.export.column_types import get_column_type

_SQL_TYPES = {int: sa.Integer, float: sa.Double, bool: sa.Boolean, str: sa.Text}


def write_table(database: RemoteDatabase, name: str, batches: Iterable[ColumnBatch]) -> int:
    """Replace the rows of the table `name`, creating it if needed, and return the row count.

    An empty export raises an error. Any error leaves the table unchanged.
    """
    schema, table_name = remote_database.parse_table_name(name)
    nonempty_batches = (batch for batch in batches if len(next(iter(batch.values()))))
    error_prefix = f"Can't write the table {name} of {database.name}"
    with interrupts.handle_signals(), database.connect(error_prefix) as connection:
        first_batch = next(nonempty_batches, None)
        if first_batch is None:
            raise RecsqlError(
                f"Nothing is left to list, so the table {name} was not written. Check the filters."
            )
        columns = [
            sa.Column(column, _SQL_TYPES[get_column_type(column)]()) for column in first_batch
        ]
        table = sa.Table(table_name, sa.MetaData(), *columns, schema=schema)
        _lock_table(connection, table)
        _create_or_clear_table(connection, table, error_prefix)
        write_rows = _copy_rows if database.has_copy else _insert_rows
        row_count = 0
        for batch in itertools.chain([first_batch], nonempty_batches):
            values = [np.asarray(batch[column], object).tolist() for column in first_batch]
            write_rows(connection, table, zip(*values, strict=True))
            row_count += len(values[0])
        interrupts.defer_signals()
        connection.commit()
    return row_count


def _lock_table(connection: sa.Connection, table: sa.Table) -> None:
    """Serialize exports to `table`. Concurrent ones would not delete each other's rows."""
    if connection.dialect.name == "sqlite":
        # Its driver would also leave CREATE TABLE outside the transaction.
        connection.exec_driver_sql("begin immediate")
    elif connection.dialect.name == "postgresql":
        connection.exec_driver_sql("set transaction isolation level read committed")
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(table.name))))


def _create_or_clear_table(connection: sa.Connection, table: sa.Table, error_prefix: str) -> None:
    if not sa.inspect(connection).has_table(table.name, table.schema):
        table.create(connection)
        return
    empty_query = sa.select(sa.text("*")).select_from(table).where(sa.false())
    existing_columns = connection.execute(empty_query).keys()
    if sorted(existing_columns) != sorted(table.columns.keys()):
        raise RecsqlError(
            f"{error_prefix}: it has the columns {', '.join(existing_columns)}, and the lists have "
            f"{', '.join(table.columns.keys())}. Give `table` another name."
        )
    # TRUNCATE would block readers, and show an empty table to those with an earlier snapshot.
    connection.execute(table.delete())


def _insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Iterable[tuple[Any, ...]]
) -> None:
    names = table.columns.keys()
    connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])


def _copy_rows(connection: sa.Connection, table: sa.Table, rows: Iterable[tuple[Any, ...]]) -> None:
    target = remote_database.quote_postgres_name(table.schema, table.name)
    names = ", ".join(map(remote_database.quote_postgres_name, table.columns.keys()))
    statement = f"copy {target} ({names}) from stdin"
    with remote_database.get_driver_cursor(connection).copy(statement) as copy:
        for row in rows:
            copy.write_row(row)
