"""Runs a query command, and returns its rows or exports them to a file or a table."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

lazy import pandas as pd

from recsql.common.rows import ColumnBatch, Rows
from recsql.production.impressions import ImpressionBuffer
from recsql.store.database_file import DatabaseFile
from recsql.workflows.flush_spool import flush_spool_if_unlocked
from recsql.workflows.queries.backend_cache import BackendCache
lazy from recsql.export import file_export

# One list, or many lists in batches of columns that are computed as they are read.
type Content = Rows | Iterator[ColumnBatch]


@dataclass(frozen=True)
class QueryResponse:
    content: Content

    def to_frame(self) -> pd.DataFrame:
        if isinstance(self.content, Rows):
            return self.content.to_frame()
        return pd.concat([pd.DataFrame(batch) for batch in self.content], ignore_index=True)


def run_query(
    query_function: Callable[..., Content],
    backends: BackendCache,
    *arguments: Any,
    output: str | os.PathLike[str] | None = None,
    table: str | None = None,
    record: bool = False,
    **options: Any,
) -> QueryResponse:
    """Call `query_function`, and export and record its rows as requested.

    Args:
        output: A file or a database URL. The response then has one row, with the row count.
        table: The table to replace at the URL `output`.
        record: Whether to store the lists as impressions.
    """
    impressions = ImpressionBuffer()
    if record:
        options["impressions"] = impressions
    content = query_function(backends, *arguments, **options)
    if output is not None or table is not None:
        content = _export_content(backends.file, content, output, table)
    if record and isinstance(content, Rows):
        _save_impressions(backends.file, impressions)
    elif record and not isinstance(content, Rows):
        content = _save_after_batches(backends.file, content, impressions)
    return QueryResponse(content)


def _export_content(
    file: DatabaseFile, content: Content, output: str | os.PathLike[str] | None, table: str | None
) -> Rows:
    if isinstance(content, Rows):
        content = iter([{name: content.get_column(name) for name in content.columns}])
    return Rows(["path", "n_rows"], [file_export.export_blocks(file, output, table, content)])


def _save_after_batches(
    file: DatabaseFile, batches: Iterator[ColumnBatch], impressions: ImpressionBuffer
) -> Iterator[ColumnBatch]:
    """Yield `batches`, and save the impressions only after all of them are delivered."""
    yield from batches
    _save_impressions(file, impressions)


def _save_impressions(file: DatabaseFile, impressions: ImpressionBuffer) -> None:
    impressions.append_to_spool(file)
    flush_spool_if_unlocked(file)
