"""Holds the server's in-memory state, and replaces it atomically when the database changes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from recsql.common.errors import BusyError
from recsql.common.messages import log_warning
from recsql.database import Database
from recsql.production.snapshot import Snapshot
from recsql.server.recorder import RecentActivity, Recorder
from recsql.server.warmup import CacheWarmer
from recsql.store.engine.file_signature import get_file_signature

POLL_INTERVAL_SECONDS = 0.25
RETRY_DELAY_SECONDS = 2.0
MIN_FLUSH_INTERVAL_SECONDS = 30
# The interval is at least this multiple of the last flush's duration, so that flushes lock the
# database for at most a twentieth of the time.
_FLUSH_INTERVAL_MULTIPLIER = 20


@dataclass(frozen=True)
class ServerState:
    snapshot: Snapshot
    # Read before the load, so that a change during the load triggers another load.
    file_signature: tuple[tuple[int, ...], ...]
    recent_activity: RecentActivity


class Watcher:
    def __init__(self, db: Database, filters: dict[str, str], recorder: Recorder | None) -> None:
        self._db = db
        self._filters = filters
        self.recorder = recorder
        self.cache_warmer = CacheWarmer()
        self._load_state(None)

    def is_current(self, state: ServerState) -> bool:
        return state.file_signature == get_file_signature(self._db.path)

    @contextmanager
    def watch_database(self) -> Iterator[None]:
        """Reload the state and flush the spool in a background thread, until the block exits."""
        stop_event = threading.Event()
        thread = threading.Thread(
            target=self._poll_database, args=[stop_event], name="recsql-watcher"
        )
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def _poll_database(self, stop_event: threading.Event) -> None:
        last_error_message = None
        next_flush_time = time.monotonic() + MIN_FLUSH_INTERVAL_SECONDS
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            try:
                start_time = time.monotonic()
                if start_time > next_flush_time:
                    self.flush_spool()
                    flush_seconds = time.monotonic() - start_time
                    next_flush_time = time.monotonic() + max(
                        MIN_FLUSH_INTERVAL_SECONDS, _FLUSH_INTERVAL_MULTIPLIER * flush_seconds
                    )
                if not self.is_current(self.state):
                    with suppress(BusyError):
                        self._load_state(self.state.snapshot)
                last_error_message = None
            except Exception as error:
                error_message = str(error) or type(error).__name__
                if error_message != last_error_message:
                    log_warning(
                        f"Serving the previous snapshot until the file can be read. {error_message}"
                    )
                last_error_message = error_message
                next_flush_time = max(
                    next_flush_time, time.monotonic() + MIN_FLUSH_INTERVAL_SECONDS
                )
                stop_event.wait(RETRY_DELAY_SECONDS)

    def flush_spool(self) -> None:
        if self.recorder and not self.state.snapshot.is_copy:
            self._db.take_in_spool()

    def _load_state(self, previous_snapshot: Snapshot | None) -> None:
        file_signature = get_file_signature(self._db.path)
        snapshot = self._db.load_snapshot(
            self._filters, previous_snapshot, self.recorder is not None
        )
        self.cache_warmer.warm_snapshot(snapshot, raise_if_busy=previous_snapshot is not None)
        if self.recorder is None:
            self.state = ServerState(snapshot, file_signature, RecentActivity())
            return
        self.recorder.prune_spool(snapshot)
        with self.recorder.lock:
            recent_activity = self.recorder.prune_recent_activity(snapshot)
            self.state = ServerState(snapshot, file_signature, recent_activity)
