"""Reverts an ingest batch: its item and user loads, and its rows in the event log.

Splits and runs store the number of their last batch, not a copy of their data. If one of them
includes the dropped batch, its events move to `_store.dropped_events`, which only those splits and
runs read, and the drop itself gets a new batch number.
"""

from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.common.options import Option
from recsql.ingest.loaders import detail_revert, keys
from recsql.store import negative_events, runs
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation

_BATCH_OPTION = Option("ingest", int, 0, low=0, high=2**31 - 1)


def drop_batch(session: Session, batch: int) -> list[str]:
    """Revert `batch`, and return the source names of its item and user loads."""
    batch = _BATCH_OPTION.validate(batch)
    event_batches = session.run("ingest/loaders/drop/batch_dependents", batch=batch).values
    detail_sources = detail_revert.revert_loads(session, batch)
    if not (event_batches or detail_sources):
        raise RecsqlError(f"There is no ingest {batch}. The view ingests lists them.")
    for is_referenced, overlapping_batches in event_batches:
        _drop_events(session, batch, is_referenced, overlapping_batches)
    return detail_sources


def _drop_events(
    session: Session, batch: int, is_referenced: bool, overlapping_batches: list[int] | None
) -> None:
    """Delete the events of `batch`. With `is_referenced`, archive them for splits and runs."""
    pairs = session.create_temp_table(
        "select distinct user_key, item_key from _store.events where batch = $batch", batch=batch
    )
    if is_referenced:
        dropped_in = keys.allocate_batch(session)
        session.run("ingest/loaders/drop/archive_events", batch=batch, dropped_in=dropped_in)
    session.run("ingest/loaders/drop/delete_batch", batch=batch, pairs=pairs)
    last_batch = session.fetch_value("select max(batch) from _store.batches")
    negative_events.update_cancellations(session, last_batch)
    for run in runs.list_runs(session):
        session.run(
            "store/run_state/delete_fold_in_rows", run_id=run.run_id, batch=run.batch, folded=pairs
        )
    session.run(
        "store/count_raters", events=Relation("_store.events"), suspects=Relation("_store.users")
    )
    if is_referenced:
        log_warning(
            "Its events are removed from user histories. The trained models reflect them until "
            "`refresh()`."
        )
    if overlapping_batches:
        log_warning(
            f"Later ingests ({', '.join(map(str, overlapping_batches))}) skipped rows that were "
            "already stored. If those rows came from this ingest, append the later sources again."
        )
