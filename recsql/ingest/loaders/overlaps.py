"""Deletes the staged rows that the database already contains."""

from typing import Any

from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing.staging import StagedEvents
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery

# The maximum difference between a live event's timestamp and that of its row in an export.
_CLOCK_TOLERANCE_US = 60_000_000


def delete_duplicates(
    session: Session,
    staged: StagedEvents,
    incoming: SqlQuery,
    options: ReadOptions,
    value_ranges: dict[str, Any],
) -> int:
    """Delete the staged rows that are already stored, and return the number of deleted rows.

    Args:
        incoming: The staged rows as events, from keyed_events.sql.
        value_ranges: The row of value_ranges.sql, with `first_time` and `last_time`.
    """
    if not options.implicit:
        duplicates = SqlQuery("ingest/loaders/overlaps/duplicate_ratings", incoming=incoming)
        return _delete_rows(session, staged, duplicates)
    compared_events = session.create_temp_table(
        "ingest/loaders/overlaps/compared_events",
        incoming=incoming,
        is_timed=staged.is_timed,
        first_time=value_ranges["first_time"],
        last_time=value_ranges["last_time"],
        is_live=staged.is_live,
        tolerance_us=_CLOCK_TOLERANCE_US,
    )
    if staged.is_timed:
        session.run(
            "ingest/loaders/overlaps/align_live_times",
            compared=compared_events,
            tolerance_us=_CLOCK_TOLERANCE_US,
        )
    # Without timestamps a repeat purchase looks like a duplicate, so entire sources are compared.
    can_overlap = staged.is_timed or session.fetch_value(
        "ingest/loaders/overlaps/is_untimed_overlap",
        compared=compared_events,
        staged_count=staged.n_valid,
    )
    duplicate_count = 0
    if can_overlap:
        duplicates = SqlQuery("ingest/loaders/overlaps/duplicate_events", compared=compared_events)
        duplicate_count = _delete_rows(session, staged, duplicates)
    session.drop_temp_table(compared_events)
    return duplicate_count


def _delete_rows(session: Session, staged: StagedEvents, duplicates: SqlQuery) -> int:
    statement = "delete from $staged where rowid in (select duplicates.staged_row from $duplicates)"
    return int(session.fetch_value(statement, staged=staged.rows, duplicates=duplicates))
