"""Opens a DuckDB connection to the file, waiting for its lock if another process holds it."""

import errno
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import duckdb

from recsql.common.atomic_files import create_temp_directory, sync_directory
from recsql.common.errors import BusyError, RecsqlError
from recsql.common.messages import log_warning
from recsql.store.engine import checkpoint_journal, file_locks, writer_queue
from recsql.store.engine.file_locks import LockConflictError

LOCK_TIMEOUT_SECONDS = 10
# Applies even with `no_timeout`, since an ancestor process may be waiting for this one to exit.
ANCESTOR_LOCK_TIMEOUT_SECONDS = 30
_FIRST_WARNING_SECONDS = 0.5
_WARNING_INTERVAL_SECONDS = 30
# A file created with DuckDB 2's defaults would not open in a 1.x shell.
MIN_STORAGE_VERSION = "v1.4.0"
# In one process, DuckDB gives connections with the same options one instance, and so one set of
# settings. This option separates recsql's connections from those of the calling program.
_RECSQL_CONFIG = {"custom_user_agent": "recsql"}
_LOCKS_UNSUPPORTED_MESSAGES = (
    "locks are not supported",
    *(os.strerror(code) for code in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)),
)


def is_recsql_instance(connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether `connection` uses recsql's DuckDB instance, not the calling program's."""
    [(user_agent,)] = connection.execute("select current_setting('custom_user_agent')").fetchall()
    return bool(user_agent == _RECSQL_CONFIG["custom_user_agent"])


def create_file(path: Path) -> None:
    """Create an empty database at `path` atomically, unless another process just created it."""
    target = path.resolve()
    with create_temp_directory(target, target) as directory:
        temp_path = directory / target.name
        try:
            _open_database(temp_path, storage_compatibility_version=MIN_STORAGE_VERSION).close()
        except duckdb.IOException as error:
            _find_lock_holder(error, path)
            raise
        # Unlike a rename, a hard link never overwrites a file. Some file systems lack hard links.
        with suppress(OSError):
            target.hardlink_to(temp_path)
        if not target.exists():
            temp_path.rename(target)
    sync_directory(target.parent)


def create_foreign_file_error(path: Path) -> RecsqlError:
    return RecsqlError(f"{path} is not a recsql database. Set `path` to another file.")


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def connect(path: Path, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    if not has_content(path):
        raise RecsqlError(
            f"There is no database at {path}. Check `path`, or create one with "
            "`run(SOURCE)` or `ingest(SOURCE)`."
        )
    try:
        return _open_with_recovery(path, read_only)
    except duckdb.Error as error:
        if isinstance(error, duckdb.ConnectionException) or "already attached" in str(error):
            raise BusyError(
                f"This program has another connection to {path} open. Close or detach it, and try "
                "again."
            ) from error
        if lock_holder := _find_lock_holder(error, path):
            raise LockConflictError(lock_holder) from error
        if "not a valid DuckDB" in str(error) or not path.is_file():
            raise create_foreign_file_error(path) from error
        raise RecsqlError(f"Can't open {path} as a recsql database: {error}") from error


def connect_non_blocking(path: Path, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    if read_only:
        writer_queue.yield_to_writer(path)
    try:
        return connect(path, read_only=read_only)
    except LockConflictError as conflict:
        raise BusyError(f"{path.name} is locked by {conflict}. Try again.") from None


def connect_with_retry(
    path: Path, *, read_only: bool, no_timeout: bool
) -> duckdb.DuckDBPyConnection:
    if read_only:
        writer_queue.yield_to_writer(path)
    start_time = time.monotonic()
    next_warning_seconds = _FIRST_WARNING_SECONDS
    try:
        while True:
            try:
                return connect(path, read_only=read_only)
            except LockConflictError as conflict:
                elapsed_seconds = time.monotonic() - start_time
                if (
                    elapsed_seconds > ANCESTOR_LOCK_TIMEOUT_SECONDS
                    and file_locks.is_held_by_ancestor(conflict)
                ):
                    raise BusyError(
                        f"{path} is locked by {conflict}, which started this command and may be "
                        "waiting for it. Close that connection first, and try again."
                    ) from None
                if elapsed_seconds > LOCK_TIMEOUT_SECONDS and not no_timeout:
                    raise BusyError(
                        f"{path} is still locked by {conflict}. Close that shell or connection, "
                        "or let its command finish, and try again."
                    ) from None
                if elapsed_seconds > next_warning_seconds:
                    message = f"Waiting for {conflict} to release its lock on {path.name}."
                    if no_timeout:
                        message += " The finished fit is kept in memory until then."
                    log_warning(message)
                    next_warning_seconds += _WARNING_INTERVAL_SECONDS
                # A fit may wait for hours, and must not delay readers for all that time.
                if (
                    not read_only
                    and elapsed_seconds % _WARNING_INTERVAL_SECONDS < LOCK_TIMEOUT_SECONDS
                ):
                    writer_queue.announce_writer(path)
                time.sleep(writer_queue.POLL_SECONDS)
    finally:
        if not read_only:
            writer_queue.withdraw_writer(path)


def close_connection(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    with file_locks.preserve_lock(path):
        connection.close()


def _open_with_recovery(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    """Open `path`, and retry if it was replaced or corrupted before the lock was acquired."""
    while True:
        checkpoint_journal.recover_file(path)
        initial_stat = path.stat()
        try:
            with file_locks.preserve_lock(path):
                connection = _open_read_only(path) if read_only else _open_database(path)
        except duckdb.Error as error:
            if "checksum" in str(error) and checkpoint_journal.recover_file(path):
                continue
            raise
        if os.path.samestat(initial_stat, path.stat()):
            return connection
        connection.close()


def _open_database(
    path: Path, read_only: bool = False, **options: str
) -> duckdb.DuckDBPyConnection:
    # Without the prefix, DuckDB reads the header before it has the lock, and opens x.csv as an
    # in-memory database.
    return duckdb.connect(
        f"duckdb:{path}", read_only=read_only, config={**_RECSQL_CONFIG, **options}
    )


def _open_read_only(path: Path) -> duckdb.DuckDBPyConnection:
    """Open `path` read-only, or share the instance of the program's read-write connection."""
    try:
        return _open_database(path, read_only=True)
    except duckdb.Error as error:
        if "already attached" not in str(error):
            raise
    return duckdb.connect(path)


def _find_lock_holder(error: duckdb.Error, path: Path) -> str | None:
    """Describe the process that holds the lock, or return None for any other error."""
    error_message = str(error)
    if match := re.search(
        r"(?:held in|already open in)\s+(.*?) ?\(?PID (\d+)", error_message, re.S
    ):
        return f"{match[1].rpartition(os.sep)[2] or 'a process'} (PID {match[2]})"
    if "Could not set lock" not in error_message:
        return None
    if any(cause in error_message for cause in _LOCKS_UNSUPPORTED_MESSAGES):
        raise RecsqlError(
            f"The file system of {path.parent} has no file locks, which prevent concurrent "
            "writes. Set `path` to a file on a local disk."
        ) from error
    return "another process"
