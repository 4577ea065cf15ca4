"""Converts any source table to a SQL query with one text column per role."""

import glob
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from recsql.common.errors import InputError
from recsql.ingest import column_roles
from recsql.ingest.column_inference import ColumnSampler
from recsql.ingest.column_roles import Role
from recsql.ingest.readers import frames
from recsql.ingest.readers.delimited import MAX_LINE_CHARACTERS
from recsql.ingest.readers.records import HEAD_ROW_COUNT
from recsql.ingest.readers.tables import RowTable, Table, TypedTable
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame, Relation, SqlQuery

# sql/ingest/parsing/select_roles.sql has a `$NAME_column` parameter for each of these.
_QUERY_ROLES = (
    *("line", "problem", "row", "user", "item", "rating", "time", "weight", "kind", "price"),
    *("rank", "prediction", "score", "fallback", "title", "genres", "clock", "order"),
)
# A normalized row contains a field up to three times, and a character can take four bytes.
_MAX_NORMALIZED_LINE_BYTES = 16 * MAX_LINE_CHARACTERS


@dataclass(frozen=True)
class SourceFields:
    """A source's fields as text, and the mapping from roles to its columns."""

    # The rows of sql/ingest/parsing/select_roles.sql.
    role_query: SqlQuery
    column_names: list[str]
    # Each role's index in `column_names`.
    positions: dict[str, int]

    @property
    def columns_by_role(self) -> dict[str, str]:
        return {role: self.column_names[index] for role, index in self.positions.items()}

    @property
    def unused_columns(self) -> list[str]:
        used_columns = self.columns_by_role.values()
        return [name for name in self.column_names if name and name not in used_columns]


@dataclass(frozen=True)
class MaterializedTable:
    """All columns of a source, copied to a temporary table."""

    fields: SourceFields
    rows: Relation
    # The name in `rows` of each source column.
    column_aliases: list[str]


def define_parsing_macros(session: Session) -> None:
    """Define the temporary macros that parse ids, numbers and dates in sql/ingest/."""
    session.run("ingest/parsing/text_macros")
    session.run("ingest/parsing/number_macros")


def select_fields_natively(table: Table) -> SourceFields | None:
    """Return fields that DuckDB's CSV reader scans directly, or None if `table` is unsuitable.

    The query fails on a malformed row.
    """
    if not (isinstance(table, RowTable) and table.is_duckdb_readable and table.delimited_file):
        return None
    layout = table.layout
    file = table.delimited_file
    aliases = [f"c{index}" for index in range(len(layout.column_names))]
    source = build_csv_query(file.path, aliases, file.separator, layout.has_header)
    columns_by_role = {role: aliases[index] for role, index in layout.positions.items()}
    role_query = _build_role_query(source, columns_by_role)
    return SourceFields(role_query, layout.column_names, layout.positions)


def select_fields(session: Session, table: Table, roles: Sequence[Role]) -> SourceFields:
    """Return the fields of `table` that have one of `roles`, including those of malformed rows."""
    column_names = get_column_names(session, table)
    positions = find_role_positions(session, table, roles)
    if isinstance(table, RowTable):
        source = _build_normalized_query(table)
        columns_by_role = {name: name for name in table.normalized_columns}
    else:
        source, aliases = _select_typed_columns(table, column_names, positions.values())
        columns_by_role = {role: aliases[index] for role, index in positions.items()}
    return SourceFields(_build_role_query(source, columns_by_role), column_names, positions)


def materialize_table(session: Session, table: Table, roles: Sequence[Role]) -> MaterializedTable:
    """Copy all columns of `table` to a temporary table, including those with no role."""
    column_names = get_column_names(session, table)
    positions = find_role_positions(session, table, roles)
    if isinstance(table, RowTable):
        aliases = {index: f"c{index}" for index in range(len(column_names))}
        source = _build_normalized_query(table, list(aliases.values()))
        columns_by_role = {name: name for name in table.normalized_columns}
    else:
        source, aliases = _select_typed_columns(table, column_names, range(len(column_names)))
        columns_by_role = {role: aliases[index] for role, index in positions.items()}
    rows = session.create_temp_table("select * from $source", source=source)
    source_fields = SourceFields(_build_role_query(rows, columns_by_role), column_names, positions)
    return MaterializedTable(source_fields, rows, list(aliases.values()))


def fetch_text_rows(session: Session, table: TypedTable) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Return the column names and all rows of `table` as text, for reshaping in Python."""
    define_parsing_macros(session)
    column_names = get_column_names(session, table)
    source, _ = _select_typed_columns(table, column_names, range(len(column_names)))
    rows = session.run("select _to_id_text(columns(*)) from $source", source=source)
    return column_names, rows.values


def get_column_names(session: Session, table: Table) -> list[str]:
    if isinstance(table, RowTable):
        return table.layout.column_names
    if table.kind == "frame":
        return frames.get_column_names(table.content)
    try:
        source = _build_scan_query(table)
        return session.run("select * from $source limit 0", source=source).columns
    except duckdb.Error as error:
        cause = str(error).partition("\n\nLINE")[0]
        raise InputError(f"Can't read {table.name}: {cause}") from error


def find_role_positions(session: Session, table: Table, roles: Sequence[Role]) -> dict[str, int]:
    """Return the column index of each role in `table`."""
    if isinstance(table, RowTable):
        return table.layout.positions
    column_names = get_column_names(session, table)

    def fetch_head(index: int, row_count: int, skip_empty: bool) -> list[str]:
        source, aliases = _select_typed_columns(table, column_names, [index])
        rows = session.run(
            "ingest/parsing/column_head",
            source=source,
            column_name=aliases[index],
            skip_empty=skip_empty,
            row_count=row_count,
        )
        return [field for (field,) in rows.values]

    sampler = ColumnSampler(
        get_head=cache(lambda index: fetch_head(index, HEAD_ROW_COUNT, skip_empty=False)),
        is_empty=lambda index: not fetch_head(index, 1, skip_empty=True),
    )
    return column_roles.assign_by_name(roles, column_names, table.name, sampler)


def _build_normalized_query(table: RowTable, column_aliases: Sequence[str] = ()) -> SqlQuery:
    return build_csv_query(
        table.write_normalized_csv(column_aliases),
        [*table.normalized_columns, *column_aliases],
        separator=",",
        has_header=True,
        max_line_size=_MAX_NORMALIZED_LINE_BYTES,
    )


def build_csv_query(
    path: Path,
    column_names: Iterable[str],
    separator: str,
    has_header: bool,
    max_line_size: int = MAX_LINE_CHARACTERS,
) -> SqlQuery:
    return SqlQuery(
        "ingest/parsing/delimited",
        path=_escape_glob(path),
        text_columns=dict.fromkeys(column_names, "varchar"),
        separator=separator,
        quote="" if separator == "::" else '"',
        has_header=has_header,
        max_line_size=max_line_size,
    )


def _select_typed_columns(
    table: TypedTable, column_names: list[str], indices: Iterable[int]
) -> tuple[SqlQuery, dict[int, str]]:
    """Return a query that includes the columns at `indices`, and their aliases by index."""
    if table.kind != "frame":
        return _build_scan_query(table), {index: column_names[index] for index in indices}
    aliases = {index: column_names[index] for index in sorted(indices)}
    if len({name.lower() for name in aliases.values() if name.isidentifier()}) < len(aliases):
        aliases = {index: f"column {index + 1}" for index in aliases}
    frame = Frame(frames.select_columns(table.content, aliases))
    return SqlQuery("select * from $source", source=frame), aliases


def _build_scan_query(table: TypedTable) -> SqlQuery:
    """Return a query over a table, query or Parquet file. Parquet structs become dotted columns."""
    if table.kind != "parquet":
        return table.to_query()
    path = _escape_glob(table.content)
    rows = SqlQuery("select * from read_parquet($path, hive_partitioning = false)", path=path)
    with duckdb.connect() as connection:
        column_types = connection.read_parquet(path).types
    if all(column_type.id != "struct" for column_type in column_types):
        return rows
    return SqlQuery(
        "select unnest(_row, recursive := true, keep_parent_names := true) from $rows as _row",
        rows=rows,
    )


def _escape_glob(path: Path) -> str:
    """Escape `path`, since DuckDB treats it as a glob and would read r1.csv for r[1].csv."""
    return glob.escape(str(path.absolute()))


def _build_role_query(source: SqlQuery | Relation, columns_by_role: dict[str, str]) -> SqlQuery:
    default_columns = dict.fromkeys(_QUERY_ROLES, "_absent") | {"row": "_row_json"}
    column_parameters = {
        f"{role}_column": name for role, name in (default_columns | columns_by_role).items()
    }
    rows = SqlQuery(
        "ingest/parsing/select_roles",
        source=source,
        has_clock="clock" in columns_by_role,
        **column_parameters,
    )
    if "order" in columns_by_role:
        return SqlQuery("ingest/parsing/fill_orders", role_fields=rows)
    return rows
