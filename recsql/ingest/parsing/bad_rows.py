"""Handles invalid rows: raises an error for the first, or stores all in `rejected_rows`."""

import reprlib
from dataclasses import dataclass

from recsql.common.errors import InputError
from recsql.ingest.options import ReadOptions
from recsql.ingest.readers.tables import Table
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation

_format_truncated = reprlib.Repr(maxstring=80).repr


@dataclass(frozen=True)
class SkippedRows:
    """The invalid rows of one source that `skip_bad_rows` excluded from the load."""

    source: str
    rejects: Relation
    n_rows: int

    def store_rejects(self, session: Session, batch: int) -> None:
        session.run(
            "insert into _store.rejected_rows "
            "select $batch, $source, * from $rejects except select * from _store.rejected_rows",
            rejects=self.rejects,
            batch=batch,
            source=self.source,
        )


def handle_rejects(
    session: Session, rejects: Relation, table: Table, options: ReadOptions
) -> SkippedRows | None:
    """Return None if `rejects` is empty. Otherwise raise InputError, unless `skip_bad_rows`."""
    query = "select *, count(*) over () as reject_count from $rejects order by line limit 1"
    records = session.run(query, rejects=rejects).to_records()
    if not records:
        return None
    first_reject = records[0]
    reject_count = int(first_reject["reject_count"])
    if options.skip_bad_rows:
        return SkippedRows(table.name, rejects, reject_count)
    location = f"{table.name}, {table.row_label} {first_reject['line']}"
    reason = first_reject["reason"]
    if first_reject["column_name"] is None:
        message = f"{location}: {_format_truncated(first_reject['row_text'])} {reason}."
    else:
        value = first_reject["value"]
        cause = "the cell is empty" if value is None else f"{_format_truncated(value)} {reason}"
        message = f"{location}, column {first_reject['column_name']!r}: {cause}."
    if reject_count > 1:
        message += f" {reject_count:,} rows are unreadable in total."
    raise InputError(
        f"{message} Nothing was changed. Correct it, or ingest with `skip_bad_rows=True`."
    )
