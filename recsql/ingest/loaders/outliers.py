"""Reports outliers in an ingest: timestamps far from the rest, and users who may be bots."""

from collections.abc import Sequence
from typing import Any

from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery
from recsql.store.time_span import build_time_span_query

_DAY_US = 86_400 * 10**6
# A user with fewer new rows is never reported.
_MIN_USER_ROW_COUNT = 1000


def describe_outliers(session: Session, batches: Sequence[int]) -> tuple[str, ...]:
    """Return one message per outlier in the consecutive `batches`, relative to the event log."""
    if not batches:
        return ()
    events = SqlQuery("select * from _store.events where rating is not null")
    parameters = {"events": events, "first_batch": min(batches), "last_batch": max(batches)}
    date_outliers = session.run(
        "ingest/loaders/outliers/dates",
        time_span=build_time_span_query(events),
        day_us=_DAY_US,
        **parameters,
    )
    messages = [_describe_date_outlier(outlier) for outlier in date_outliers.to_records()]
    candidate_users = session.run(
        "select count(*) as row_count from $events "
        "where batch between $first_batch and $last_batch "
        f"group by user_key having row_count >= {_MIN_USER_ROW_COUNT} limit 1",
        **parameters,
    )
    if candidate_users:
        user_outliers = session.run(
            "ingest/loaders/outliers/users",
            min_row_count=_MIN_USER_ROW_COUNT,
            day_us=_DAY_US,
            **parameters,
        )
        messages += [_describe_user_outlier(outlier) for outlier in user_outliers.to_records()]
    return tuple(messages)


def _describe_date_outlier(outlier: dict[str, Any]) -> str:
    if outlier["is_late"]:
        comparison = f"long after the rest, which end about {outlier['boundary_date']}"
    else:
        comparison = f"long before the rest, which start about {outlier['boundary_date']}"
    example = f"user {outlier['user_id']}, item {outlier['item_id']}, on {outlier['event_date']}"
    if outlier["n_rows"] > 1:
        return f"{outlier['n_rows']:,} rows are dated {comparison}. The farthest is {example}."
    return f"1 row is dated {comparison}: {example}."


def _describe_user_outlier(outlier: dict[str, Any]) -> str:
    period = " on one day" if outlier["is_burst"] else ""
    return (
        f"User {outlier['user_id']} may be a bot: {outlier['n_rows']:,} rows{period}, where all "
        f"but a few users have at most {outlier['baseline_count']:,}."
    )
