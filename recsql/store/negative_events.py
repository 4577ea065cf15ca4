"""Finds the user-item pairs that are disliked or fully returned, with no later positive event.

A negative event has a negative weight and no rating. While it is in effect, its `superseded_in` is
NULL and the other events of the pair are cancelled: their `rating` is NULL, and `superseded_in` is
the batch that cancelled them. These columns change with later ingests, so a split ignores them and
computes its negative pairs once, from the events in its own past.
"""

from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation
from recsql.store.event_log import EventLog


def update_cancellations(session: Session, batch: int) -> None:
    """Update which events of an implicit event log are cancelled. `batch` is its latest batch."""
    if not _has_negative_events(session):
        return
    negative_pairs = session.create_temp_table(
        "store/negative_events/negative_pairs", events=Relation("_store.events")
    )
    session.run(
        "store/negative_events/update_cancellations", negative_pairs=negative_pairs, batch=batch
    )
    session.drop_temp_table(negative_pairs)


def exclude_from_split(session: Session, split_id: int, log: EventLog, is_filtered: bool) -> None:
    """Remove from the training set of a new split the pairs that are negative at its end."""
    if not _has_negative_events(session):
        return
    events = session.create_temp_table(
        "store/negative_events/split_events", split_id=split_id, batch=log.batch
    )
    negative_pairs = session.create_temp_table(
        "store/negative_events/negative_pairs", events=events
    )
    session.run(
        "store/negative_events/exclude_from_split",
        events=events,
        negative_pairs=negative_pairs,
        split_id=split_id,
        funnel=log.funnel,
        is_filtered=is_filtered,
    )
    session.drop_temp_table(events)
    session.drop_temp_table(negative_pairs)


def _has_negative_events(session: Session) -> bool:
    query = "select 1 from _store.events where weight is not null and rating is null limit 1"
    return bool(session.run(query))
