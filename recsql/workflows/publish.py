"""Writes a consistent copy of the database atomically, for readers, replicas or backups."""

import shutil
from pathlib import Path

from recsql.common.atomic_files import replace_atomically
from recsql.common.errors import BusyError, OptionError, RecsqlError
from recsql.common.progress import track_progress
from recsql.production import scenarios
from recsql.store import file_rewrite, ledger, publication, runs, splits, views
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.file_signature import get_file_signature
from recsql.store.engine.session import Session

# The files that recsql and DuckDB create next to a database, and may overwrite or delete.
_SIDECAR_SUFFIXES = {
    *(".wal", ".tmp", ".journal", ".damaged", ".waiting", ".rewriting", ".ledger"),
    *(".spool", ".spool-wal", ".spool-shm"),
}


def publish(file: DatabaseFile, path: Path, live_only: bool) -> Path:
    """Copy the database to `path`, and return the resolved path.

    With `live_only`, the copy has only the data that is needed to serve the live runs.
    """
    target = path.expanduser().resolve()
    if not target.parent.is_dir():
        raise OptionError(f"The directory {target.parent} does not exist.")
    with track_progress("Publishing"), replace_atomically(target, file.path) as temp_path:
        initial_signature = get_file_signature(target)
        _require_replaceable(file, target, temp_path.parent)
        full_copy = temp_path.parent / "full" / temp_path.name if live_only else temp_path
        with file.write() as session:
            _register_copy(session, file, target)
            other_copies = list_copies(session)
            file_rewrite.copy_database(session, full_copy)
        with DatabaseFile(full_copy, file.limits).write() as session:
            with session.transaction(subject=None):
                session.run("update _store.settings set is_copy = true; delete from _store.copies")
                if live_only:
                    _prune_to_live_runs(session)
                publication.store_digests(session, other_copies)
            if live_only:
                file_rewrite.copy_database(session, temp_path)
        shutil.copymode(file.path, temp_path)
        if get_file_signature(target) != initial_signature:
            _require_replaceable(file, target, temp_path.parent)
        # The WAL of the old file must never be replayed on the new one.
        Path(f"{target}.wal").unlink(missing_ok=True)
    # The new copy contains all erasures, so its ledger file is obsolete.
    ledger.get_ledger_path(target).unlink(missing_ok=True)
    return target


def list_copies(session: Session) -> list[str]:
    return session.run("from _store.copies order by path").get_column("path")


def _register_copy(session: Session, file: DatabaseFile, target: Path) -> None:
    """Record `target` in the database and its ledger, for `erase` and `restore`."""
    if str(target) not in list_copies(session):
        with session.transaction("The copy's path"):
            session.run("insert into _store.copies values ($path)", path=str(target))
    ledger.save_to_file(file.path, ledger.load_from_database(session))


def _require_replaceable(file: DatabaseFile, target: Path, temp_directory: Path) -> None:
    """Raise OptionError unless `target` is a new path or an unmodified published copy."""
    database = file.path.resolve()
    is_sidecar = target.with_suffix("") == database and target.suffix in _SIDECAR_SUFFIXES
    if not (is_sidecar or target.exists()):
        return
    is_candidate = not is_sidecar and target.is_file()
    if is_candidate and database.exists():
        is_candidate = not target.samefile(database)
    if not (is_candidate and _is_unmodified_copy(file, target, temp_directory)):
        raise OptionError(
            f"{target} is not a published copy, or was modified after publishing, so it is not "
            "replaced. Pass another path, or delete that file if you do not need it."
        )


def _is_unmodified_copy(file: DatabaseFile, path: Path, temp_directory: Path) -> bool:
    try:
        target = DatabaseFile(path, file.limits, blocking=False)
        with target.open_unchecked(read_only=True) as session:
            return publication.is_unmodified_copy(session, path)
    except BusyError:
        # Some tools take a write lock just to read. That lock does not prevent copying the bytes.
        temp_copy = temp_directory / "target" / path.name
        try:
            file_rewrite.copy_bytes(path, temp_copy)
            return _is_unmodified_copy(file, temp_copy, temp_directory)
        finally:
            shutil.rmtree(temp_copy.parent)
    except RecsqlError:
        return False


def _prune_to_live_runs(session: Session) -> None:
    """Delete the runs, splits and results that no live run or scenario needs."""
    live_run_ids = session.run("select run_id from _store.answering").get_column("run_id")
    required_run_ids = {*live_run_ids, *scenarios.list_referenced_runs(session)}
    run_ids = [run.run_id for run in runs.list_runs(session)]
    runs.drop_runs(session, [run_id for run_id in run_ids if run_id not in required_run_ids])
    required_split_ids = {run.split_id for run in runs.list_runs(session)}
    split_ids = [split.split_id for split in splits.list_splits(session)]
    splits.drop_splits(
        session, [split_id for split_id in split_ids if split_id not in required_split_ids]
    )
    lookback_hours = (
        scenario.request.parse_hours("not_shown_for")
        for scenario in scenarios.load_scenarios(session).values()
    )
    session.run("workflows/publish/prune_live_only", lookback_hours=max(lookback_hours, default=0))
    session.run("store/delete_dropped_events")
    views.sync_runs(session)
