"""Computes the start time and the current time of stored events."""

from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery


def build_time_span_query(events: SqlQuery) -> SqlQuery:
    """Return the query of sql/store/time_span.sql, over `events` without future-dated rows."""
    return SqlQuery("store/time_span", events=SqlQuery("store/user_time_bounds", events=events))


def find_current_time(session: Session, events: SqlQuery) -> int | None:
    """Return the current time of `events` in microseconds, or None if they have no timestamps."""
    span_query = build_time_span_query(events)
    timestamp_us: int | None = session.fetch_value(
        "select present_moment from $span", span=span_query
    )
    return timestamp_us
