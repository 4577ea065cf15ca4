"""Appends events and impressions to the spool, and caches them until the database has them."""

import asyncio
import json
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from recsql.common.errors import SpoolError
from recsql.common.messages import log_warning
from recsql.production.snapshot import Snapshot
from recsql.recommend.request import ListRequest
from recsql.store import spool
from recsql.store.erasures import Erasures
from recsql.store.spool import Event, Impression, Spool, Watermarks

# Impressions are buffered for this long, so that many share one commit.
IMPRESSION_DELAY_SECONDS = 0.1
# Above this fraction of the spool's size limit, only events are written.
_MAX_IMPRESSION_FRACTION = 0.75
# A request uses at most this many of its user's unflushed events, the latest ones.
_MAX_EVENTS_PER_USER = 1000
_MICROSECONDS_PER_HOUR = 3_600_000_000

# Each event is paired with the client's id for it, or None.
EventBatch = Sequence[tuple[str | None, Event]]


class RecentActivity:
    """The events and impressions that were recorded after a snapshot, by user id."""

    def __init__(self) -> None:
        # Pairs of a sequence number in the spool and an event.
        self.events: dict[str | None, list[tuple[int, Event]]] = defaultdict(list)
        # Pairs of a timestamp in microseconds and the item ids of a list.
        self.impressions: dict[str | None, list[tuple[int, Sequence[str]]]] = defaultdict(list)

    def add_event(self, sequence_number: int, event: Event) -> None:
        self.events[event.user_id].append((sequence_number, event))

    def add_impression(
        self, user_id: str | None, timestamp_us: int, item_ids: Sequence[str]
    ) -> None:
        self.impressions[user_id].append((timestamp_us, item_ids))

    def get_events(self, user_id: str | None) -> list[Event]:
        return [event for _, event in self.events.get(user_id, ())[-_MAX_EVENTS_PER_USER:]]

    def get_impression_items(self, request: ListRequest) -> list[str]:
        """Return the ids of the items that the user was shown within `request.not_shown_for`."""
        window_us = request.parse_hours("not_shown_for") * _MICROSECONDS_PER_HOUR
        start_us = spool.get_current_time_us() - window_us
        return [
            item_id
            for timestamp_us, item_ids in self.impressions.get(request.user_context.user_id, ())
            if timestamp_us > start_us
            for item_id in item_ids
        ]


class Recorder:
    """Writes the spool in one thread. Requests that arrive during a commit share the next one."""

    def __init__(self, database_path: Path, max_spool_bytes: int) -> None:
        self._spool = Spool.from_database(database_path, max_spool_bytes)
        self._max_spool_bytes = max_spool_bytes
        self._executor = ThreadPoolExecutor(1, "recsql-spool")
        self._pending_batches: list[tuple[EventBatch, asyncio.Future[int]]] = []
        self._pending_impressions: list[Impression] = []
        self._write_task: asyncio.Task[None] | None = None
        self._erasures: Erasures | None = None
        self.spool_bytes = self._spool.n_bytes
        self.n_lost_impressions = 0
        # Prevents additions to `recent_activity` while it is being replaced.
        self.lock = threading.Lock()
        self.recent_activity = RecentActivity()
        for sequence_number, *fields in self._spool.fetch_rows("events"):
            self.recent_activity.add_event(sequence_number, Event(*fields))
        for _, _, timestamp_us, user_id, *_, item_ids_json in self._spool.fetch_rows("lists"):
            self.recent_activity.add_impression(user_id, timestamp_us, json.loads(item_ids_json))

    def add_events(self, events: EventBatch) -> asyncio.Future[int]:
        """Queue `events`. The future resolves to the number of new events once they are on disk."""
        future: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._pending_batches.append((events, future))
        if self._write_task is None or self._write_task.done():
            self._write_task = asyncio.create_task(self._drain_queue())
        return future

    def add_impression(self, impression: Impression, should_cache: bool) -> None:
        """Queue `impression`. With `should_cache`, also add it to `recent_activity`."""
        if self.spool_bytes > _MAX_IMPRESSION_FRACTION * self._max_spool_bytes:
            self.n_lost_impressions += 1
            return
        if not self._pending_impressions:
            loop = asyncio.get_running_loop()
            loop.call_later(IMPRESSION_DELAY_SECONDS, self._commit_impressions)
        self._pending_impressions.append(impression)
        if should_cache:
            with self.lock:
                self.recent_activity.add_impression(
                    impression.user_id, impression.moment, impression.item_ids
                )

    def _commit_impressions(self) -> None:
        """Trigger a commit. No request awaits it, so a failure is only counted."""
        self.add_events([]).add_done_callback(asyncio.Future.exception)

    async def _drain_queue(self) -> None:
        loop = asyncio.get_running_loop()
        while self._pending_batches:
            batches = [batch for batch, _ in self._pending_batches]
            futures = [future for _, future in self._pending_batches]
            impressions = self._pending_impressions
            self._pending_batches = []
            self._pending_impressions = []
            try:
                new_event_counts = await loop.run_in_executor(
                    self._executor, self._write_rows, batches, impressions
                )
            except Exception as error:
                self.n_lost_impressions += len(impressions)
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
                continue
            for future, new_event_count in zip(futures, new_event_counts, strict=True):
                if not future.cancelled():
                    future.set_result(new_event_count)

    def _write_rows(
        self, batches: Sequence[EventBatch], impressions: Sequence[Impression]
    ) -> list[int]:
        """Append to the spool in one commit, and return each batch's number of new events."""
        events = [entry for batch in batches for entry in batch]
        sequence_numbers = self._spool.append_rows(events, impressions)
        self.spool_bytes = self._spool.n_bytes
        with self.lock:
            for sequence_number, (_, event) in zip(sequence_numbers, events, strict=True):
                if sequence_number:
                    self.recent_activity.add_event(sequence_number, event)
        new_event_mask = map(bool, sequence_numbers)
        return [sum(next(new_event_mask) for _ in batch) for batch in batches]

    def prune_spool(self, snapshot: Snapshot) -> None:
        """Delete the spool's rows that `snapshot` already has, and those of erased users."""
        try:
            self._executor.submit(self._delete_obsolete_rows, snapshot).result()
        except SpoolError as error:
            log_warning(str(error))

    def _delete_obsolete_rows(self, snapshot: Snapshot) -> None:
        watermarks = self._get_watermarks(snapshot)
        self._spool.delete_flushed_rows(watermarks)
        if snapshot.is_copy:
            # The original may have been restored to a state without events that it once had.
            now_us = spool.get_current_time_us()
            with self._spool.delete_lost_event_ids(watermarks, last_flush_time=now_us):
                pass
        if snapshot.erasures != self._erasures:
            self._apply_erasures(snapshot.erasures)
        self.spool_bytes = self._spool.n_bytes

    def _get_watermarks(self, snapshot: Snapshot) -> Watermarks:
        return snapshot.watermarks.get(self._spool.id, Watermarks())

    def _apply_erasures(self, erasures: Erasures) -> None:
        if self._erasures is None:
            new_erasures = self._spool.get_pending_erasures(erasures)
        else:
            new_erasures = erasures.exclude_ids(self._erasures.get_ids())
        try:
            self._spool.apply_erasures(erasures)
        finally:
            spooled_numbers = {row[0] for row in self._spool.fetch_rows("events")}
            with self.lock:
                activity = self.recent_activity
                for user_id in filter(new_erasures.has_user, activity.events):
                    events = activity.events[user_id]
                    events[:] = [event for event in events if event[0] in spooled_numbers]
                for user_id in filter(new_erasures.has_user, activity.impressions):
                    activity.impressions[user_id].clear()
        self._erasures = erasures

    def prune_recent_activity(self, snapshot: Snapshot) -> RecentActivity:
        """Replace `recent_activity` by the part that `snapshot` lacks. The caller holds `lock`."""
        previous_activity = self.recent_activity
        self.recent_activity = RecentActivity()
        watermarks = self._get_watermarks(snapshot)
        is_erased = snapshot.erasures.is_erased_since
        for user_id, events in previous_activity.events.items():
            for sequence_number, event in events:
                if sequence_number > watermarks.last_event and not is_erased(user_id, event.moment):
                    self.recent_activity.add_event(sequence_number, event)
        for user_id, impressions in previous_activity.impressions.items():
            for timestamp_us, item_ids in impressions:
                if timestamp_us > watermarks.last_moment and not is_erased(user_id, timestamp_us):
                    self.recent_activity.add_impression(user_id, timestamp_us, item_ids)
        return self.recent_activity

    def close(self) -> None:
        with suppress(SpoolError):
            self._executor.submit(self._write_rows, (), self._pending_impressions).result()
        self._executor.shutdown()
        self._spool.close()
