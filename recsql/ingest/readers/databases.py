"""Copies a table or query result from another database to a Parquet file, read-only."""

import csv
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
lazy import sqlalchemy as sa
lazy from sqlalchemy import Connection

from recsql.common import interrupts, urls
from recsql.common.errors import InputError
from recsql.common.resource_limits import ResourceLimits
from recsql.ingest.readers.fields import build_csv_query
from recsql.ingest.readers.tables import TypedTable
from recsql.store.engine import file_locks
from recsql.store.engine.connection import (
    close_connection,
    connect_with_retry,
    is_recsql_instance,
)
from recsql.store.engine.session import Session
from recsql.store.engine.settings import configure_connection
from recsql.store.engine.sql_template import SqlQuery, quote_identifier
lazy from recsql.common import remote_database
lazy from recsql.common.remote_database import RemoteDatabase

_FETCH_BATCH_SIZE = 10_000
_READ_ONLY_STATEMENTS = {
    "postgresql": "set transaction read only",
    "mysql": "start transaction read only",
    "mariadb": "start transaction read only",
    "sqlite": "pragma query_only = on",
}
# Parquet would round these to doubles, or store them as bytes.
_WIDE_INTEGER_TYPES = ("HUGEINT", "UHUGEINT", "BIGNUM")
_SQLITE_MAGIC = b"SQLite format 3\0"
_POSTGRES_ARRAY_CATEGORY = "A"
_POSTGRES_TEXT_TEMPLATES = {
    "bool": "{}::text",
    "bpchar": "{}::text",
    "money": "{}::numeric",
    "bytea": "encode({}, 'hex')",
}


@dataclass(frozen=True)
class RemoteTable:
    """A table or query in another DuckDB file, or in any database that SQLAlchemy supports."""

    database: Path | RemoteDatabase = field(repr=False)
    table: TypedTable

    @property
    def name(self) -> str:
        return f"{self.table.name} of {self.database.name}"

    def copy_to_parquet(self, temp_directory: Path, limits: ResourceLimits) -> TypedTable:
        parquet_path = temp_directory / "rows.parquet"
        error_prefix = f"Can't read {self.name}"
        try:
            if isinstance(self.database, Path):
                _copy_from_duckdb(self.database, self.table, parquet_path, limits)
            else:
                csv_path = temp_directory / "rows.csv"
                column_names = _download_csv(self.database, self.table, csv_path, error_prefix)
                _convert_csv_to_parquet(csv_path, column_names, parquet_path, limits)
                csv_path.unlink()
        except duckdb.Error as error:
            cause = str(error).partition("\n\nLINE")[0]
            raise InputError(f"{error_prefix}: {cause}") from error
        return TypedTable(self.name, "parquet", parquet_path)


def resolve_database(source: Any) -> Path | RemoteDatabase | None:
    """Return the database if `source` is a database URL, a DuckDB file or a SQLite file."""
    if urls.is_url(source):
        if str(source).lower().startswith(("http://", "https://")):
            return None
        database = RemoteDatabase(source)
        if database.path and not database.path.is_file():
            raise InputError(f"{database.name} does not exist.")
        return database.path if database.backend == "duckdb" else database
    if not isinstance(source, str | Path):
        return None
    path = Path(source).expanduser()
    header = b""
    # An unreadable file is reported later, when it is opened as a data file.
    with suppress(OSError):
        if path.is_file():
            with file_locks.preserve_lock(path), path.open("rb") as file:
                header = file.read(len(_SQLITE_MAGIC))
    if header == _SQLITE_MAGIC:
        return RemoteDatabase(f"sqlite:///{path}")
    is_duckdb_file = header[8:12] == b"DUCK" and header.endswith(b"\0")
    return path if is_duckdb_file else None


def _copy_from_duckdb(
    path: Path, table: TypedTable, parquet_path: Path, limits: ResourceLimits
) -> None:
    connection = connect_with_retry(path.absolute(), read_only=True, no_timeout=False)
    try:
        # A DuckDB instance that the calling program opened keeps its own settings.
        if is_recsql_instance(connection):
            _apply_limits(connection, parquet_path.parent, limits)
        session = Session(connection, 0)
        session.run_raw("set session timezone = 'UTC'; set session calendar = 'gregorian'")
        rows = table.to_query()
        schema = session.run("describe select * from $rows", rows=rows).values
        wide_columns = [
            quote_identifier(name)
            for name, column_type, *_ in schema
            if column_type in _WIDE_INTEGER_TYPES
        ]
        if wide_columns:
            casts = ", ".join(f"{name}::varchar as {name}" for name in wide_columns)
            rows = SqlQuery(f"select * replace ({casts}) from $rows", rows=rows)
        _write_parquet(session, rows, parquet_path)
    finally:
        close_connection(connection, path)


def _convert_csv_to_parquet(
    csv_path: Path, column_names: list[str], parquet_path: Path, limits: ResourceLimits
) -> None:
    unique_names: list[str] = []
    for name in column_names:
        # A join can produce duplicate column names.
        while not name or name.lower() in map(str.lower, unique_names):
            name += "_1"
        unique_names.append(name)
    rows = build_csv_query(csv_path, unique_names, ",", has_header=True)
    with duckdb.connect() as connection:
        _apply_limits(connection, parquet_path.parent, limits)
        _write_parquet(Session(connection, 0), rows, parquet_path)


def _apply_limits(
    connection: duckdb.DuckDBPyConnection, temp_directory: Path, limits: ResourceLimits
) -> None:
    memory_bytes = limits.get_duckdb_bytes(limits.get_working_bytes())
    configure_connection(connection, memory_bytes, limits.thread_count, temp_directory / "spill")


def _write_parquet(session: Session, rows: SqlQuery, parquet_path: Path) -> None:
    with interrupts.cancel_on_signal(session.interrupt):
        # The file is read once, so dictionary encoding would cost more time than it saves.
        statement = "copy (from $rows) to $path (format parquet, dictionary_size_limit 0)"
        session.run(statement, rows=rows, path=str(parquet_path))


def _download_csv(
    database: RemoteDatabase, table: TypedTable, csv_path: Path, error_prefix: str
) -> list[str]:
    """Write the rows of `table` to `csv_path` with a header line, and return the column names."""
    with database.connect(error_prefix) as connection:
        if database.backend in _READ_ONLY_STATEMENTS:
            connection.exec_driver_sql(_READ_ONLY_STATEMENTS[database.backend])
        if database.has_copy:
            return _download_with_copy(connection, table, csv_path)
        return _download_with_cursor(connection, table, csv_path)


def _download_with_copy(connection: Connection, table: TypedTable, csv_path: Path) -> list[str]:
    cursor = remote_database.get_driver_cursor(connection)
    cursor.execute(
        "set local timezone = 'UTC'; set local datestyle = 'ISO'; set local extra_float_digits = 1"
    )
    if table.kind == "table":
        source = remote_database.quote_postgres_name(
            *remote_database.parse_table_name(table.content)
        )
    else:
        source = f"({_strip_semicolon(table.content)}\n)"
    # `binary` allows only one statement, so the query can't end the read-only transaction.
    columns = cursor.execute(f"select * from {source} as _rows limit 0", binary=True).description
    cursor.execute(
        "select oid, typname, typcategory from pg_type where oid = any(%s)",
        [[column.type_code for column in columns]],
    )
    templates = {
        oid: _get_text_template(type_name, category)
        for oid, type_name, category in cursor.fetchall()
    }
    aliases = [f"c{index}" for index in range(len(columns))]
    select_list = ", ".join(
        templates[column.type_code].format(alias)
        for column, alias in zip(columns, aliases, strict=True)
    )
    query = f"select {select_list} from {source} as _rows ({', '.join(aliases)})"
    with (
        csv_path.open("wb") as file,
        cursor.copy(f"copy ({query}) to stdout (format csv, header)") as rows,
    ):
        file.writelines(rows)
    return [column.name for column in columns]


def _get_text_template(type_name: str, category: str) -> str:
    """Return the SQL template that formats a PostgreSQL value as text that ingest can parse."""
    if category == _POSTGRES_ARRAY_CATEGORY:
        return "to_json({})"
    return _POSTGRES_TEXT_TEMPLATES.get(type_name, "{}")


def _download_with_cursor(connection: Connection, table: TypedTable, csv_path: Path) -> list[str]:
    connection = connection.execution_options(stream_results=True)
    if table.kind == "table":
        schema, table_name = remote_database.parse_table_name(table.content)
        result = connection.execute(
            sa.select(sa.text("*")).select_from(sa.table(table_name, schema=schema))
        )
    else:
        result = connection.exec_driver_sql(
            _strip_semicolon(table.content), execution_options={"no_parameters": True}
        )
    column_names = list(result.keys())
    with csv_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(range(len(column_names)))
        for rows in result.partitions(_FETCH_BATCH_SIZE):
            writer.writerows(map(_format_field, row) for row in rows)
    return column_names


def _format_field(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return f"{value:f}" if isinstance(value, Decimal) else value


def _strip_semicolon(query: str) -> str:
    return re.sub(r";[;\s]*(--[^\n']*\s*)*$", "", query)
