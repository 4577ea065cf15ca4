"""Opens a path or an in-memory frame as a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb

from recsql.common.errors import OptionError
from recsql.ingest.column_roles import Role
from recsql.ingest.options import ReadOptions
from recsql.ingest.readers import fields, frames, layouts, locate, tables
from recsql.ingest.readers.records import Record
from recsql.ingest.readers.tables import RawTable, Table, TypedTable
from recsql.store.engine.session import Session


def open_ratings(source: Any, options: ReadOptions, temp_directory: Path) -> Table:
    """Open an uncompressed file, a frame or a table, reshaped to one row per event."""
    table: RawTable | Table
    if isinstance(source, Path):
        roles = options.get_roles()
        table = tables.open_file(source, roles, temp_directory, options.encoding, options.sheet)
    else:
        table = _to_table(source)
    if isinstance(table, TypedTable) and options.layout:
        table = _to_raw_table(table, temp_directory)
    return layouts.to_event_table(table, options) if isinstance(table, RawTable) else table


def open_source(
    source: Any,
    roles: Sequence[Role],
    temp_directory: Path,
    encoding: str | None,
    sheet: str | None,
) -> Table:
    """Open a file, an archive or a frame without reshaping it.

    Args:
        source: A path, an in-memory frame or an open table.
        roles: The columns to look for, which also identify the header row and the separator.
        temp_directory: The directory for extracted and normalized files.
        encoding: The text encoding, or None to detect it.
        sheet: The workbook sheet, or None to detect it.
    """
    if not isinstance(source, str | Path):
        return _to_table(source)
    path = locate.find_file(source, temp_directory)
    return tables.open_table(path, roles, temp_directory, encoding, sheet)


def _to_raw_table(table: TypedTable, temp_directory: Path) -> RawTable:
    if table.kind in ("table", "query"):
        raise OptionError("`layout` is for files and frames. In SQL, use UNPIVOT or UNNEST.")
    with duckdb.connect() as connection:
        column_names, rows = fields.fetch_text_rows(Session(connection, 0), table)

    def read_records() -> Iterator[Record]:
        yield Record(0, list(column_names))
        for row_number, row in enumerate(rows, 1):
            yield Record(row_number, [field or "" for field in row])

    return RawTable(table.name, read_records, temp_directory)


def _to_table(source: Any) -> Table:
    if isinstance(source, Table):
        return source
    return TypedTable("the DataFrame", "frame", frames.to_frame(source))
