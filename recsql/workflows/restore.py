"""Replaces the database by a published copy, preserving later erasures and withdrawals."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import duckdb
lazy import numpy as np

from recsql.common import interrupts
from recsql.common.atomic_files import create_temp_directory, sync_directory, sync_file
from recsql.common.errors import BusyError, OptionError, RecsqlError
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.ingest import redaction
from recsql.ingest.loaders import withdrawals
from recsql.production import impressions
from recsql.store import file_rewrite, ledger, publication, schema, spool
from recsql.store.database_file import DatabaseFile
from recsql.store.engine import checkpoint_journal
from recsql.store.engine.connection import create_foreign_file_error
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame
from recsql.store.ledger import Ledger
from recsql.store.spool import Spool, Watermarks
from recsql.workflows import erase


def restore(file: DatabaseFile, path: Path) -> None:
    """Replace `file`, which may be missing or corrupt, by the published copy at `path`."""
    source = path.expanduser().resolve()
    target = file.path.resolve()
    if not source.is_file():
        raise OptionError(f"There is no file at {source}.")
    if not target.parent.is_dir():
        raise OptionError(f"The directory {target.parent} does not exist. Check `path`.")
    with (
        interrupts.handle_signals(),
        track_progress("Restoring"),
        create_temp_directory(target, target) as directory,
    ):
        # Both copies keep the file name, since user-defined views may refer to it.
        working_copy = directory / "draft" / file.path.name
        compacted_copy = directory / "final" / file.path.name
        _copy_source(DatabaseFile(source, file.limits), working_copy)
        with _lock_database(file) as (original_session, current_ledger):
            with DatabaseFile(working_copy, file.limits).write() as session:
                copies = [str(source), *publication.get_other_copies(session)]
                ledgers = [current_ledger, *_collect_ledgers(file, copies + current_ledger.copies)]
                with session.transaction(subject=None):
                    erased_count = _apply_ledgers(session, ledgers, file.limits.thread_count)
                    withdrawals.apply_recorded_states(session)
                    session.run("workflows/restore/clear_copy_flag", path=str(target))
                interrupts.resume_signals()
                file_rewrite.copy_database(session, compacted_copy)
                new_ledger = ledger.load_from_database(session)
                watermarks = impressions.load_watermarks(session)
                last_flush_time = session.fetch_value("workflows/restore/last_flush_time")
            with _accept_replays(target, watermarks, last_flush_time):
                if original_session is None:
                    _replace_unreadable_file(target, compacted_copy, source)
                else:
                    file_rewrite.replace_file(target, compacted_copy, original_session)
            ledger.save_to_file(target, new_ledger)
    if erased_count:
        log_warning(
            f"Users omitted because they were erased after {source.name} was published: "
            f"{erased_count:,}."
        )


def _copy_source(source: DatabaseFile, working_copy: Path) -> None:
    with ExitStack() as stack:
        try:
            session = stack.enter_context(source.open_unchecked(read_only=True))
        except BusyError:
            raise
        except RecsqlError as error:
            raise OptionError(f"Can't read {source.path} as a published copy.") from error
        if not publication.is_copy(session):
            raise OptionError(f"{source.path} is not a published copy. Pass a file from `publish`.")
        schema.load_version(session, source.path)
        file_rewrite.copy_bytes(source.path, working_copy)


@contextmanager
def _lock_database(file: DatabaseFile) -> Iterator[tuple[Session | None, Ledger]]:
    """Yield a session that holds the write lock, and the ledger stored in the database.

    The session is None if the file is missing or corrupt. The spool is not flushed, since its rows
    belong in the restored file.
    """
    if file.path.exists() and not (file.path.is_file() and os.access(file.path, os.R_OK | os.W_OK)):
        raise RecsqlError(f"Can't write to {file.path}. Check `path` and its permissions.")
    with ExitStack() as stack:
        session = None
        current_ledger = Ledger()
        try:
            session = stack.enter_context(file.open_unchecked(read_only=False))
        except BusyError:
            raise
        except RecsqlError:
            pass
        if session is not None:
            try:
                if not (schema.load_version(session, file.path) or schema.is_blank(session)):
                    raise create_foreign_file_error(file.path)
                current_ledger = ledger.load_from_database(session)
                # The WAL of the old file must never be replayed on the new one.
                session.checkpoint()
            except duckdb.Error:
                stack.close()
                session = None
        yield session, current_ledger


def _collect_ledgers(file: DatabaseFile, copies: list[str]) -> list[Ledger]:
    """Return the ledger files of `file` and its copies, and the ledgers in readable copies."""
    ledgers = [Ledger(copies=copies), ledger.load_from_file(file.path)]
    visited_paths = {str(file.path.resolve())}
    while (
        paths := {path for known_ledger in ledgers for path in known_ledger.copies} - visited_paths
    ):
        visited_paths |= paths
        for path in map(Path, sorted(paths)):
            with suppress(OSError):
                ledgers.append(ledger.load_from_file(path))
            copy_file = DatabaseFile(path, file.limits, blocking=False)
            with (
                suppress(RecsqlError, OSError),
                copy_file.open_unchecked(read_only=True) as session,
            ):
                if publication.is_copy(session):
                    ledgers.append(ledger.load_from_database(session))
    return ledgers


def _apply_ledgers(session: Session, ledgers: list[Ledger], thread_count: int) -> int:
    """Merge `ledgers`, reapply the erasures that the copy lacks, and return the user count."""
    initial_erasures = session.create_temp_table("from _store.erased_users")
    for source_ledger in ledgers:
        ledger.merge_into_database(session, source_ledger)
    new_erasures = session.create_temp_table(
        "workflows/restore/new_erasures", initial_erasures=initial_erasures
    )
    if not session.fetch_value("select count(*) from $new_erasures", new_erasures=new_erasures):
        return 0
    # A user id may occur only in a rejected row.
    row_texts = session.run("select row_text from _store.rejected_rows").get_column("row_text")
    tokens = {token for text in row_texts for token in redaction.extract_candidate_ids(text or "")}
    user_ids = session.run(
        "workflows/restore/erased_ids",
        stored_ids=erase.STORED_IDS_QUERY,
        tokens=Frame({"id": np.array(list(tokens), object)}),
        new_erasures=new_erasures,
    ).get_column("id")
    if user_ids:
        erase.remove_users(session, user_ids, thread_count)
    return len(user_ids)


@contextmanager
def _accept_replays(
    database: Path, watermarks: dict[str, Watermarks], last_flush_time: int
) -> Iterator[None]:
    """Delete from the spool the event ids that the restored file lacks, if the block succeeds."""
    if not spool.get_spool_path(database).exists():
        yield
        return
    with (
        closing(Spool.from_database(database)) as local_spool,
        local_spool.delete_lost_event_ids(
            watermarks.get(local_spool.id, Watermarks()), last_flush_time
        ),
    ):
        yield


def _replace_unreadable_file(target: Path, new_path: Path, source: Path) -> None:
    """Rename `new_path` to `target`. A corrupt `target` is kept for manual recovery."""
    sync_file(new_path)
    if target.exists():
        file_rewrite.copy_permissions(target, new_path)
    else:
        shutil.copymode(source, new_path)
        new_path.chmod(new_path.stat().st_mode | 0o600)
    interrupts.defer_signals()
    damaged_path = checkpoint_journal.get_damaged_path(target)
    if target.exists():
        target.replace(damaged_path)
        log_warning(f"{target.name} could not be read, and is kept as {damaged_path.name}.")
    with suppress(FileNotFoundError):
        Path(f"{target}.wal").replace(f"{damaged_path}.wal")
    checkpoint_journal.get_journal_path(target).unlink(missing_ok=True)
    sync_directory(target.parent)
    new_path.replace(target)
    sync_directory(target.parent)
