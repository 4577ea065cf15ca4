"""Exports rows atomically to a Parquet, CSV or JSON file, or to a table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from recsql.common import interrupts, urls
from recsql.common.atomic_files import replace_atomically
from recsql.common.errors import OptionError, RecsqlError
from recsql.common.progress import track_progress
from recsql.common.rows import ColumnBatch
from recsql.common.spreadsheet import escape_csv_value
from recsql.export.column_types import get_column_type
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.settings import configure_connection
lazy from recsql.common.remote_database import RemoteDatabase
lazy from recsql.export import table_export

_COPY_OPTIONS_BY_SUFFIX = {
    ".parquet": "format parquet",
    ".csv": "format csv",
    ".json": "format json, array true",
}
_SQL_TYPES = {int: "bigint", float: "double", bool: "boolean", str: "varchar"}
# Rows spill to disk, so this memory limit suffices for any row count.
_MAX_MEMORY_BYTES = 500 * 10**6


def export_blocks(
    file: DatabaseFile, output: Any, table: str | None, batches: Iterable[ColumnBatch]
) -> tuple[str, int]:
    """Write to the file `output`, or to `table` at that URL. Return the target and row count."""
    if urls.is_url(output) != (table is not None):
        raise OptionError(
            "To write to a database, give its URL as `output` and the table's name as `table`."
        )
    if table is None:
        target = file.validate_output_path(output, _COPY_OPTIONS_BY_SUFFIX)
        return str(target), write_file(target, batches, file)

    database = RemoteDatabase(output)
    if database.path and database.path.resolve() == file.path.resolve():
        raise OptionError("`output` must be another database than recsql's own file.")
    row_count = table_export.write_table(database, table, batches)
    return f"the table {table} of {database.name}", row_count


def write_file(target: Path, batches: Iterable[ColumnBatch], file: DatabaseFile) -> int:
    """Write `batches` and return the row count. If it is 0, raise and leave `target` unchanged."""
    suffix = target.suffix.lower()
    row_count = 0
    limits = file.limits
    memory_bytes = min(limits.get_duckdb_bytes(_MAX_MEMORY_BYTES) // 2, _MAX_MEMORY_BYTES)
    with interrupts.handle_signals(), replace_atomically(target, file.path) as temp_path:
        try:
            with (
                duckdb.connect() as connection,
                interrupts.cancel_on_signal(connection.interrupt),
            ):
                configure_connection(
                    connection, memory_bytes, limits.thread_count, Path(f"{temp_path}.tmp")
                )
                for batch in batches:
                    columns = ", ".join(
                        f"{name} {_SQL_TYPES[get_column_type(name)]}" for name in batch
                    )
                    connection.execute(f"create table if not exists exported_rows ({columns})")
                    frame = _build_frame(batch, suffix == ".csv")
                    connection.append("exported_rows", frame)
                    row_count += len(frame)
                if not row_count:
                    raise RecsqlError(
                        f"Nothing is left to list, so {target.name} was not written. "
                        "Check the filters."
                    )
                with track_progress(f"Writing {target.name}"):
                    connection.execute(
                        f"copy exported_rows to ? ({_COPY_OPTIONS_BY_SUFFIX[suffix]})",
                        [str(temp_path)],
                    )
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise RecsqlError(f"Can't write {target}: {error}") from error
    return row_count


def _build_frame(batch: ColumnBatch, escape_formulas: bool) -> pd.DataFrame:
    columns = dict(batch)
    for name in batch:
        if get_column_type(name) is not str:
            continue
        texts = np.asarray(columns[name], object)
        if escape_formulas:
            codes, unique_texts = pd.factorize(texts)
            texts = np.array([*map(escape_csv_value, unique_texts), None], object)[codes]
        columns[name] = pd.Series(texts, dtype=object)
    return pd.DataFrame(columns, copy=False)
