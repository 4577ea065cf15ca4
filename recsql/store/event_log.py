"""Reads the state of the event log, and detects deletions from it during a fit."""

from dataclasses import dataclass, field

from recsql.common.errors import RecsqlError
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery

# The event kinds of each funnel stage, starting with the goal. None means that there is no goal.
Funnel = list[list[str]] | None


@dataclass(frozen=True)
class EventLog:
    # The id of the latest batch. It determines which events a split or run includes.
    batch: int
    # Clicks or purchases, rather than ratings.
    is_implicit: bool
    # Whether recommendations may include seen items.
    repeats: bool
    funnel: Funnel = field(hash=False)
    # Whether to omit the ingests that were dropped after `batch`. Only for fits without a split.
    excludes_dropped: bool = False


def load_event_log(session: Session) -> EventLog:
    record = session.fetch_record("store/event_log")
    if record["batch"] is None:
        raise RecsqlError("The database has no ratings yet. Load some with `ingest()`.")
    return EventLog(**record)


def build_goal_events_query(session: Session) -> SqlQuery:
    """Return a query for the current goal events, or for all events if there is no goal."""
    log = load_event_log(session)
    return SqlQuery("store/current_goals", batch=log.batch, funnel=log.funnel)


@dataclass(frozen=True)
class LogCounts:
    """User and ingest counts up to `last_key` and `batch`. They change only if data is deleted."""

    batch: int
    n_users: int
    last_key: int
    n_ingests: int


def load_log_counts(session: Session, batch: int, last_key: int | None = None) -> LogCounts:
    return LogCounts(
        batch, **session.fetch_record("store/event_log_counts", batch=batch, last_key=last_key)
    )


def require_unchanged(session: Session, initial_counts: LogCounts) -> None:
    """Raise RecsqlError if a user or ingest was deleted since `initial_counts` was loaded."""
    current_counts = load_log_counts(session, initial_counts.batch, initial_counts.last_key)
    if current_counts != initial_counts:
        is_ingest_dropped = current_counts.n_ingests != initial_counts.n_ingests
        cause = "An ingest was taken back" if is_ingest_dropped else "A user was erased"
        raise RecsqlError(
            f"{cause} while the model was fitting, so the fit was not stored. Try again."
        )
