"""Opens configured sessions on the database file, and translates DuckDB errors to RecsqlError."""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
lazy from sqlalchemy import Engine

from recsql.common import interrupts
from recsql.common.errors import OptionError, RecsqlError
from recsql.common.resource_limits import ResourceLimits, parse_size
from recsql.store import orphan_rows, schema
from recsql.store.engine import checkpoint_journal, file_locks, sandbox
from recsql.store.engine.connection import (
    close_connection,
    connect_non_blocking,
    connect_with_retry,
    create_file,
    has_content,
    is_recsql_instance,
)
from recsql.store.engine.session import Session
from recsql.store.engine.settings import configure_connection, disable_progress_bar

# The threads of a process share its file lock, so this lock serializes their sessions.
_SESSION_LOCK = threading.RLock()


class DatabaseFile:
    """The path and resource limits of a database. The file is open only during a session."""

    def __init__(self, path: Path, limits: ResourceLimits, *, blocking: bool = True) -> None:
        """With `blocking=False`, raise BusyError immediately if another process has the lock."""
        self.path = path.expanduser().absolute()
        self.limits = limits
        self._is_blocking = blocking

    def to_non_blocking(self) -> DatabaseFile:
        return DatabaseFile(self.path, self.limits, blocking=False)

    @property
    def exists(self) -> bool:
        return has_content(self.path)

    @contextmanager
    def read(self, *, no_timeout: bool = False) -> Iterator[Session]:
        with self._open_session(read_only=True, patient=no_timeout) as session:
            schema.require_current(session, self.path)
            yield session

    @contextmanager
    def write(self, *, no_timeout: bool = False, upgrade: bool = True) -> Iterator[Session]:
        """Yield a read-write session. With `no_timeout`, wait for the lock indefinitely."""
        with self._open_session(read_only=False, patient=no_timeout) as session:
            self._prepare_for_writing(session, upgrade=upgrade)
            yield session

    @contextmanager
    def write_or_create(self) -> Iterator[Session]:
        """Yield a read-write session without upgrading the schema.

        A missing file is created, and removed again if the block raises.
        """
        is_new = not self.exists
        if is_new:
            self._create_file()
            # Import Alembic and SQLAlchemy while the source is read: it takes half a second.
            threading.Thread(target=schema.create_unpooled_engine, args=[duckdb.connect]).start()
        with self._open_session(read_only=False) as session:
            # Another process may have written to the file before this one acquired the lock.
            is_new = is_new and schema.is_blank(session)
            self._prepare_for_writing(session, upgrade=False)
            try:
                yield session
            except BaseException:
                if is_new:
                    self._remove_files()
                raise

    @contextmanager
    def read_before_writing(self) -> Iterator[Session]:
        """Yield a session for loading training data, and fail early if a later write would.

        An outdated schema is upgraded first.
        """
        is_writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        if self.exists and not is_writable:
            raise RecsqlError(
                f"Can't write to {self.path} or its directory. Check their permissions."
            )
        # If the calling program has a connection open, only a write session detects a conflict.
        if not file_locks.find_open_descriptors(self.path):
            with self._open_session(read_only=True) as session:
                version = schema.load_version(session, self.path)
                if version and version.is_current:
                    yield session
                    return
        with self.write() as session:
            yield session

    @contextmanager
    def open_unchecked(self, *, read_only: bool) -> Iterator[Session]:
        """Yield a session on a file of any schema version, without upgrading or repairing it."""
        with self._open_session(read_only=read_only) as session:
            yield session

    @contextmanager
    def open_in_memory(self) -> Iterator[Session]:
        """Yield a session on an empty in-memory database, with the same resource limits."""
        connection = duckdb.connect(config={"custom_user_agent": "recsql"})
        with self._translate_errors(), self._wrap_connection(connection, read_only=True) as session:
            yield session

    def validate_output_path(
        self, path: str | os.PathLike[str], extensions: Collection[str]
    ) -> Path:
        """Return `path` resolved, if it is a valid output file with one of `extensions`."""
        target = Path(path).expanduser().resolve()
        if (
            target.suffix.lower() not in extensions
            or target == self.path.resolve()
            or target.is_dir()
        ):
            raise OptionError(
                f"`output` must be a file other than the database, ending in "
                f"{' or '.join(extensions)}, not {path}."
            )
        if not target.parent.is_dir():
            raise OptionError(f"The directory {target.parent} does not exist.")
        return target

    def create_engine(self) -> Engine:
        """Return a SQLAlchemy engine whose connections are read-only and sandboxed."""

        def open_connection() -> _EngineConnection:
            with _SESSION_LOCK, self._translate_errors(), ExitStack() as cleanup_stack:
                connection = connect_with_retry(self.path, read_only=True, no_timeout=False)
                cleanup_stack.callback(close_connection, connection, self.path)
                sandbox.enable_sandbox(self._configure_session(connection))
                cleanup_stack.pop_all()
                return _EngineConnection(connection, self.path)

        return schema.create_unpooled_engine(open_connection)

    def _prepare_for_writing(self, session: Session, *, upgrade: bool) -> None:
        version = schema.load_version(session, self.path)
        if version:
            orphan_rows.remove_orphan_rows(session, self.path)
        if upgrade and not (version and version.is_complete):
            schema.upgrade_schema(session, self.path)

    @contextmanager
    def _open_session(self, *, read_only: bool, patient: bool = False) -> Iterator[Session]:
        with _SESSION_LOCK, self._translate_errors():
            connection = (
                connect_with_retry(self.path, read_only=read_only, no_timeout=patient)
                if self._is_blocking
                else connect_non_blocking(self.path, read_only=read_only)
            )
            with self._wrap_connection(connection, read_only=read_only) as session:
                yield session

    @contextmanager
    def _wrap_connection(
        self, connection: duckdb.DuckDBPyConnection, *, read_only: bool
    ) -> Iterator[Session]:
        """Yield an interruptible session on `connection`, and close the connection afterwards."""
        session = Session(connection, 0)
        with interrupts.handle_signals():
            try:
                with interrupts.cancel_on_signal(session.interrupt):
                    session = self._configure_session(connection)
                    if not read_only:
                        session.start_journal(self.path)
                    yield session
            except BaseException:
                session.interrupt()
                raise
            finally:
                with file_locks.preserve_lock(self.path):
                    session.close()

    def _configure_session(self, connection: duckdb.DuckDBPyConnection) -> Session:
        if sandbox.is_sandboxed(connection):
            # An open SQLAlchemy connection has already applied and locked the settings.
            return Session(connection, self.limits.get_working_bytes())
        # DuckDB's default limit is 80 % of the memory of the machine or container.
        [(memory_limit,)] = connection.execute("select current_setting('memory_limit')").fetchall()
        machine_bytes = parse_size(memory_limit)
        session = Session(connection, self.limits.get_working_bytes(machine_bytes))
        # Some locales default to a non-Gregorian calendar.
        if not is_recsql_instance(connection):
            disable_progress_bar(connection)
            connection.execute("set session calendar = 'gregorian'")
            return session
        connection.execute("set global calendar = 'gregorian'")
        # Otherwise macOS may keep a commit in the drive's cache.
        connection.execute("set fsync_mode = 'full'")
        duckdb_bytes = self.limits.get_duckdb_bytes(machine_bytes)
        # DuckDB would derive the temporary directory from the path with its `duckdb:` prefix.
        configure_connection(
            connection, duckdb_bytes, self.limits.threads, Path(f"{self.path}.tmp")
        )
        return session

    def _create_file(self) -> None:
        if not self.path.parent.is_dir():
            raise RecsqlError(f"The directory {self.path.parent} does not exist. Check `path`.")
        with _SESSION_LOCK, self._translate_errors():
            if self.path.is_file() and not self.exists:
                self.path.unlink()
            create_file(self.path)

    def _remove_files(self) -> None:
        for path in (
            self.path,
            Path(f"{self.path}.wal"),
            checkpoint_journal.get_journal_path(self.path),
        ):
            with suppress(OSError):
                path.unlink()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            raise
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except duckdb.OutOfMemoryException as error:
            raise RecsqlError(
                "DuckDB ran out of memory or of temporary disk space, and nothing was changed. "
                f"Raise `memory_limit` or lower `threads`. {str(error).splitlines()[0]}"
            ) from error
        except duckdb.Error as error:
            raise RecsqlError(str(error).removeprefix("Invalid Input Error: ")) from error


class _EngineConnection:
    """A connection that SQLAlchemy can close without releasing the calling program's lock."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, path: Path) -> None:
        self._connection = connection
        self._path = path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def close(self) -> None:
        close_connection(self._connection, self._path)
