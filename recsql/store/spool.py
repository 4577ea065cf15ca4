"""The spool: a SQLite file next to the database that queues events and impressions.

DuckDB allows one writer, so a server can't write each event to the database. Spool rows have
sequence numbers. A flush stores the last numbers as watermarks in the same transaction as the rows,
so each row is stored exactly once.
"""

import hashlib
import json
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from recsql.common.errors import SpoolError
from recsql.store.engine.sql_template import load_sql
from recsql.store.erasures import Erasures

SUFFIX = ".spool"
# How long an event id is retained to deduplicate retries.
RETRY_DAYS = 7
# Small enough that a delete does not block the server's writes for long.
_DELETE_BATCH_SIZE = 5000
_MICROSECONDS_PER_DAY = 86_400_000_000
_LOCK_TIMEOUT_SECONDS = 30
_EVENT_ID_DIGEST_BYTES = 16


class Event(NamedTuple):
    """A row of the spool's `events` table, without its sequence number."""

    user_id: str
    item_id: str
    # Microseconds since 1970, in UTC.
    moment: int
    # 1 for a click or a purchase, and None for an item that was seen but not rated.
    rating: float | None = 1.0
    kind: str | None = None
    quantity: float | None = None
    weight: float | None = None
    price: float | None = None


class Impression(NamedTuple):
    """A recommendation list that was served."""

    request_id: str
    moment: int
    user_id: str | None
    scenario: str | None
    experiment: str | None
    run_id: int | None
    first_rank: int
    item_ids: Sequence[str]


class Watermarks(NamedTuple):
    """The sequence numbers of the last spool rows that a database has stored."""

    last_event: int = 0
    last_list: int = 0
    # The timestamp of impression `last_list`, in microseconds.
    last_moment: int = 0


def get_current_time_us() -> int:
    return time.time_ns() // 1000


def get_spool_path(database: Path) -> Path:
    return Path(f"{database.resolve()}{SUFFIX}")


def has_rows(path: Path) -> bool:
    if not path.exists():
        return False
    with closing(Spool(path)) as spool:
        return spool.has_rows()


class Spool:
    def __init__(self, path: Path, max_bytes: int | None = None, *, upgrade: bool = False) -> None:
        """Open the spool at `path`, and complete its schema if its creation was interrupted.

        Args:
            max_bytes: The size above which a write raises SpoolError.
            upgrade: Upgrade an older schema. This is required for any write.
        """
        self.path = path
        with self._translate_errors(), ExitStack() as cleanup_stack:
            self._connection = sqlite3.connect(
                path, timeout=_LOCK_TIMEOUT_SECONDS, check_same_thread=False
            )
            cleanup_stack.callback(self.close)
            self._connection.executescript(load_sql("store/spool/open"))
            self._complete_schema(upgrade)
            self.id: str = self._fetch_value("select spool_id from identity")
            self._page_size = self._fetch_value("pragma page_size")
            if max_bytes:
                self._fetch_value(f"pragma max_page_count = {max_bytes // self._page_size:d}")
            cleanup_stack.pop_all()

    @classmethod
    def from_database(cls, database: Path, max_bytes: int | None = None) -> Spool:
        """Open the spool of `database` for writing. A new spool gets the mode of `database`."""
        path = get_spool_path(database)
        if not path.exists():
            path.touch(database.stat().st_mode & 0o666)
        return cls(path, max_bytes, upgrade=True)

    def _complete_schema(self, upgrade: bool) -> None:
        tables = self._get_tables()
        if tables and "identity" not in tables:
            raise SpoolError(f"{self.path} is a SQLite database, but not a spool.")
        is_readable = tables >= {"identity", "events", "lists"}
        if is_readable and not upgrade:
            return
        if "erasures" not in tables:
            script = load_sql("store/spool/create").replace("$spool_id", f"'{uuid.uuid4()}'")
            self._connection.executescript(script)
        if not self._has_event_numbers():
            with self._begin_write_transaction() as connection:
                # Another process may have added the columns before this one acquired the lock.
                if not self._has_event_numbers():
                    connection.execute("alter table ids add column event_number integer")
                    connection.execute("alter table ids add column user_id text")

    def _get_tables(self) -> set[str]:
        return set(self._fetch_column("select name from sqlite_master where type = 'table'"))

    def _has_event_numbers(self) -> bool:
        return "event_number" in self._fetch_column("select name from pragma_table_info('ids')")

    def close(self) -> None:
        self._connection.close()

    def append_rows(
        self, events: Iterable[tuple[str | None, Event]], impressions: Iterable[Impression] = ()
    ) -> list[int | None]:
        """Append `events`, as (event id, event) pairs, and `impressions` in one transaction.

        Return the sequence number of each event, or None if its event id is a duplicate.
        """
        with self._begin_write_transaction() as connection:
            sequence_numbers = [self._add_event(event_id, event) for event_id, event in events]
            rows = (
                (*impression[:-1], json.dumps(impression.item_ids)) for impression in impressions
            )
            connection.executemany("insert into lists values (null, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return sequence_numbers

    def _add_event(self, event_id: str | None, event: Event) -> int | None:
        execute = self._connection.execute
        digest = None
        if event_id is not None:
            # An event id may contain the user id and outlives an erasure, so only a hash is stored.
            digest = hashlib.sha256(event_id.encode()).digest()[:_EVENT_ID_DIGEST_BYTES]
        if digest and execute("select 1 from ids where digest = ?", [digest]).fetchall():
            return None
        statement = "insert into events values (null, ?, ?, ?, ?, ?, ?, ?, ?)"
        sequence_number = execute(statement, event).lastrowid
        if digest:
            execute(
                "insert into ids values (?, ?, ?, ?)",
                (digest, get_current_time_us(), sequence_number, event.user_id),
            )
        return sequence_number

    def has_rows(self) -> bool:
        return bool(
            self._fetch_value("select exists (select 1 from events union all select 1 from lists)")
        )

    def fetch_rows(self, table: str, watermark: int = 0) -> list[tuple[Any, ...]]:
        """Return the rows of `events` or `lists` after `watermark`.

        The first column is the sequence number, and `item_ids` is a JSON string.
        """
        query = f"select * from {table} where number > ? order by number"
        with self._translate_errors():
            return self._connection.execute(query, [watermark]).fetchall()

    def fetch_user_ids(self) -> set[str]:
        with self._translate_errors():
            query = "select user_id from events union select user_id from lists"
            return {user_id for (user_id,) in self._connection.execute(query)}

    def delete_flushed_rows(self, watermarks: Watermarks) -> None:
        """Delete the rows up to `watermarks`, and the event ids older than `RETRY_DAYS`."""
        expiry_time_us = get_current_time_us() - RETRY_DAYS * _MICROSECONDS_PER_DAY
        self._delete_in_batches("events", "number", watermarks.last_event)
        self._delete_in_batches("lists", "number", watermarks.last_list)
        self._delete_in_batches("ids", "moment", expiry_time_us)

    def _delete_in_batches(self, table: str, column: str, max_value: int) -> None:
        batch_query = f"select rowid from {table} where {column} <= ? limit {_DELETE_BATCH_SIZE}"
        statement = f"delete from {table} where rowid in ({batch_query})"
        while self._execute_write(statement, [max_value]):
            pass

    def get_pending_erasures(self, erasures: Erasures) -> Erasures:
        """Return the `erasures` not yet applied to this spool. They cover rows of any timestamp."""
        if "erasures" not in self._get_tables():
            return erasures.exclude_ids(())
        return erasures.exclude_ids(self._fetch_column("select erasure_id from erasures"))

    def apply_erasures(self, erasures: Erasures) -> None:
        """Securely delete the rows of erased users, except rows added after the erasure."""
        with self._begin_write_transaction() as connection:
            pending_erasures = self.get_pending_erasures(erasures)
            connection.create_function("is_pending", 1, pending_erasures.has_user)
            connection.create_function("is_covered", 2, erasures.is_erased_since)
            condition = "is_pending(user_id) or is_covered(user_id, moment)"
            connection.execute(f"delete from events where {condition}")
            connection.execute(f"delete from lists where {condition}")
            connection.execute(f"update ids set event_number = 0, user_id = null where {condition}")
            connection.executemany(
                "insert into erasures values (?)", zip(pending_erasures.get_ids())
            )
        if self._fetch_value("pragma wal_checkpoint(truncate)"):
            raise SpoolError(
                f"Another program is reading {self.path}, so deleted rows remain in its WAL."
            )

    def apply_pending_erasures(self, erasures: Erasures) -> None:
        if self.get_pending_erasures(erasures).records:
            self.apply_erasures(erasures)

    @contextmanager
    def delete_lost_event_ids(self, watermarks: Watermarks, last_flush_time: int) -> Iterator[None]:
        """Delete the ids of events lost in a restore if the block succeeds, to accept replays.

        Args:
            watermarks: The watermarks of the restored database.
            last_flush_time: When that database last stored live events, in microseconds.
        """
        with self._begin_write_transaction() as connection:
            parameters = {"last_event": watermarks.last_event, "last_flush_time": last_flush_time}
            connection.execute(load_sql("store/spool/delete_lost_event_ids"), parameters)
            yield

    @property
    def n_bytes(self) -> int:
        return int(self._fetch_value("pragma page_count") * self._page_size)

    def _execute_write(self, statement: str, parameters: list[int]) -> int:
        with self._translate_errors(), self._connection as connection:
            return connection.execute(statement, parameters).rowcount

    @contextmanager
    def _begin_write_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._translate_errors(), self._connection as connection:
            connection.execute("begin immediate")
            yield connection

    def _fetch_column(self, query: str) -> list[Any]:
        with self._translate_errors():
            return [value for (value,) in self._connection.execute(query)]

    def _fetch_value(self, query: str) -> Any:
        with self._translate_errors():
            return self._connection.execute(query).fetchall()[0][0]

    @staticmethod
    @contextmanager
    def _translate_errors() -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SpoolError(f"The spool can't be used: {error}.") from error
