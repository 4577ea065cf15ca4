"""Replaces the database by a modified copy, since DuckDB leaves deleted values in the file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from recsql.common import interrupts
from recsql.common.atomic_files import create_private_directory, sync_directory, sync_file
from recsql.common.errors import BusyError
from recsql.common.messages import log_warning
from recsql.store import schema
from recsql.store.database_file import DatabaseFile
from recsql.store.engine import checkpoint_journal, file_locks
from recsql.store.engine.connection import (
    MIN_STORAGE_VERSION,
    connect,
)
from recsql.store.engine.file_signature import get_file_signature
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import quote_identifier


def remove_temp_files(file: DatabaseFile) -> None:
    """Delete the temporary files of killed processes.

    The caller must hold the write lock, and must not have spilled to disk.
    """
    with suppress(FileNotFoundError):
        shutil.rmtree(_get_work_directory(file))
    for temp_directory in {Path(f"{path}.tmp") for path in (file.path, file.path.resolve())}:
        for spill_file in temp_directory.glob("duckdb_temp_*"):
            spill_file.unlink()
        with suppress(OSError):
            temp_directory.rmdir()


@contextmanager
def rewrite_file(file: DatabaseFile, original: Session) -> Iterator[Session]:
    """Yield a session on a copy of `file`, then compact the copy and rename it to `file.path`.

    `original` is a read-write session on `file`. It is closed afterwards.
    """
    path = file.path.resolve()
    work_directory = _get_work_directory(file)
    # Both copies keep the file name, since user-defined views may refer to it.
    working_copy = work_directory / "draft" / file.path.name
    compacted_copy = work_directory / "final" / file.path.name
    # The WAL of the old file must never be replayed on the new one.
    original.checkpoint()
    create_private_directory(work_directory)
    try:
        copy_database(original, working_copy)
        with DatabaseFile(working_copy, file.limits).write() as session:
            with session.transaction(subject=None):
                yield session
            interrupts.resume_signals()
            copy_database(session, compacted_copy)
        shutil.rmtree(working_copy.parent)
        replace_file(path, compacted_copy, original)
        for suffix in ("", ".wal"):
            Path(f"{checkpoint_journal.get_damaged_path(path)}{suffix}").unlink(missing_ok=True)
    finally:
        shutil.rmtree(work_directory, ignore_errors=True)


def replace_file(path: Path, new_path: Path, original: Session) -> None:
    """Rename `new_path` to `path`, and close `original`, a checkpointed session on `path`."""
    sync_file(new_path)
    copy_permissions(path, new_path)
    has_hard_links = path.stat().st_nlink > 1
    interrupts.defer_signals()
    _swap_files(new_path, path, original)
    sync_directory(path.parent)
    if has_hard_links:
        log_warning(f"{path.name} had a hard link under another name, which keeps the old content.")


def _swap_files(new_path: Path, path: Path, original: Session) -> None:
    # Closing the old file deletes the WAL at that path, so no writer may start before then.
    with suppress(PermissionError), closing(connect(new_path, read_only=True)):
        new_path.replace(path)
        original.close()
        return
    # Windows replaces a file only if no process has it open.
    file_signature = get_file_signature(path)
    original.close()
    if get_file_signature(path) != file_signature:
        raise BusyError(f"Another process wrote to {path.name} meanwhile. Try again.")
    new_path.replace(path)


def _get_work_directory(file: DatabaseFile) -> Path:
    return Path(f"{file.path.resolve()}.rewriting")


def copy_database(session: Session, target: Path) -> None:
    """Copy the database of `session` to the new file `target`, without its free blocks."""
    target.parent.mkdir(exist_ok=True)
    database_info = session.fetch_record(
        "from duckdb_databases() where database_name = current_database()"
    )
    name = database_info["database_name"]
    current_version = database_info["tags"]["storage_version"].rstrip("+")
    # A file that the user created may contain types that the older storage format lacks.
    version = max(MIN_STORAGE_VERSION, current_version, key=schema.parse_version)
    escaped_path = str(target).replace("'", "''")
    # These statements take no parameters.
    session.run_raw(f"attach 'duckdb:{escaped_path}' as _recsql_copy (storage_version '{version}')")
    session.run_raw(f"copy from database {quote_identifier(name)} to _recsql_copy")
    session.run_raw("checkpoint _recsql_copy")
    session.run_raw("detach _recsql_copy")


def copy_bytes(source: Path, target: Path) -> None:
    """Copy `source` and its WAL to `target`, preserving this process's lock on `source`."""
    target.parent.mkdir(exist_ok=True)
    with file_locks.preserve_lock(source):
        shutil.copyfile(source, target)
    with suppress(FileNotFoundError):
        shutil.copyfile(f"{source}.wal", f"{target}.wal")


def copy_permissions(source: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        source_stat = source.stat()
        for uid, gid in ((-1, source_stat.st_gid), (source_stat.st_uid, -1)):
            with suppress(PermissionError):
                os.chown(target, uid, gid)
    # copystat copies access control lists, but also the timestamps, which utime then resets.
    shutil.copystat(source, target)
    os.utime(target)
