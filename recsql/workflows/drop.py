"""Drops a run, a split with its runs, or an ingest batch, and retires items."""

from pathlib import Path
from typing import Any

from recsql.common.ids import normalize_ids
from recsql.common.messages import log_warning
from recsql.ingest.loaders import withdrawals
from recsql.ingest.loaders.drop_batch import drop_batch
from recsql.production import deployments, scenarios
from recsql.store import ledger, runs, splits
from recsql.store.database_file import DatabaseFile


def drop_run(file: DatabaseFile, run_id: int) -> int:
    """Drop a run, and return the number of dropped runs."""
    with (
        file.write() as session,
        deployments.open_deployment_transaction(session, file.limits.thread_count),
    ):
        scenarios.require_unreferenced_runs(session, [run_id])
        runs.drop_runs(session, [runs.get_run(session, run_id).run_id])
    return 1


def drop_split(file: DatabaseFile, name: str) -> int:
    """Drop a split and its runs, and return the number of dropped runs."""
    with (
        file.write() as session,
        deployments.open_deployment_transaction(session, file.limits.thread_count),
    ):
        split_ids = splits.find_split_ids(session, name)
        run_ids = [run.run_id for run in runs.list_runs(session) if run.split_id in split_ids]
        scenarios.require_unreferenced_runs(session, run_ids)
        runs.drop_runs(session, run_ids)
        splits.drop_splits(session, split_ids)
    return len(run_ids)


def drop_ingest(file: DatabaseFile, batch: int) -> None:
    """Revert the events, item file and user file of `batch`."""
    with file.write() as session, session.transaction():
        with deployments.open_deployment_transaction(session, file.limits.thread_count):
            detail_sources = drop_batch(session, batch)
        if detail_sources:
            scenarios.validate_scenarios(session)
    for source in detail_sources:
        log_warning(f"Reverted the changes from {source}, except where a later load set the value.")


def retire_items(file: DatabaseFile, items: Any, undo: bool) -> None:
    """Retire `items`, one id or several. With `undo`, reactivate them."""
    item_ids = normalize_ids(items)
    with file.write() as session:
        with session.transaction():
            if undo:
                withdrawals.relist_items(session, item_ids)
            else:
                withdrawals.withdraw_items(session, item_ids)
            new_ledger = ledger.load_from_database(session)
        if new_ledger.copies:
            ledger.save_to_files([file.path, *map(Path, new_ledger.copies)], new_ledger)
