"""Stage 1: loads each user's history as a run's input, and the items to exclude from their list."""

import json
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from recsql.data.index import Columns, Index
from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.recommend.batches import UserBatch
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.loaded_run import LoadedRun
from recsql.recommend.request import ListRequest, UserContext
from recsql.recommend.stored_events import EventSelection, StoredEvents, concatenate_columns
from recsql.recommend.user_attributes import AttributeLoader
from recsql.store import event_log
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.event_log import Funnel
from recsql.store.runs import RunRecord
from recsql.store.spool import Event

# The timestamp of a request's basket and ratings. It is later than any stored timestamp.
_REQUEST_TIMESTAMP_US = 2**62
# Many times an event's real size, so that preloading leaves most of the memory limit free.
_BUDGET_BYTES_PER_EVENT = 400
# At this count, all the segments but the first are replaced by one.
_MAX_SEGMENTS = 4
# Funnel stages count back from the goal. A basket is the stage just before it.
_GOAL_STAGE = 0
_BASKET_STAGE = 1
_EARLIEST_STAGE = 3
_LAST_INGEST_TIME_QUERY = "select max(ingested_at) from _store.batches where batch <= $batch"
_USERS_QUERY = "select user_id, user_key from _store.users"


class HistoryLoader:
    """Reads stored histories from the database on each request, unless they are preloaded."""

    def __init__(
        self,
        file: DatabaseFile,
        session: Session,
        run: RunRecord,
        loaded_run: LoadedRun,
        catalog: ItemCatalog,
    ) -> None:
        self._file = file
        self._run = run
        self._loaded_run = loaded_run
        self._catalog = catalog
        self.event_log = event_log.load_event_log(session)
        batch = self.event_log.batch
        self._log_counts = event_log.load_log_counts(session, batch)
        self._last_ingest_time = session.fetch_value(_LAST_INGEST_TIME_QUERY, batch=batch)
        self._attribute_loader = AttributeLoader(file, session, loaded_run.scorer.attributes)
        # Pairs of an ingest batch and the events preloaded at it. The first segment has all the
        # users, and each later one has the users who changed since the previous segment.
        self._segments: list[tuple[int, StoredEvents]] = []
        event_count = session.fetch_value("select count(*) from _store.events")
        self._fits_in_memory = event_count * _BUDGET_BYTES_PER_EVENT <= session.working_bytes
        no_users = session.fetch_arrays(f"{_USERS_QUERY} where false")
        self._empty_segment = self._load_events(session, no_users)

    def preload_histories(self, session: Session, previous: HistoryLoader | None = None) -> None:
        """Load all histories. If events were only appended since `previous`, load the changes."""
        self._attribute_loader.preload_attributes(session)
        if not (previous and previous._segments and self._can_reuse_segments(session, previous)):
            reused_segments = []
            users = session.fetch_arrays(f"{_USERS_QUERY} order by user_key")
        elif previous.event_log.batch == self.event_log.batch:
            self._segments = previous._segments
            return
        else:
            reused_segments = previous._segments
            if len(reused_segments) >= _MAX_SEGMENTS:
                reused_segments = reused_segments[:1]
            last_batch, _ = reused_segments[-1]
            users = session.fetch_arrays("recommend/users_changed_since", batch=last_batch)
        new_segment = self.event_log.batch, self._load_events(session, users)
        self._segments = [*reused_segments, new_segment]

    def _can_reuse_segments(self, session: Session, previous: HistoryLoader) -> bool:
        previous_counts = previous._log_counts
        batch = previous_counts.batch
        # After a restore, a different ingest may have the same batch number.
        if session.fetch_value(_LAST_INGEST_TIME_QUERY, batch=batch) != previous._last_ingest_time:
            return False
        return (
            event_log.load_log_counts(session, batch, previous_counts.last_key) == previous_counts
            and previous._loaded_run is self._loaded_run
            and previous.event_log.funnel == self.event_log.funnel
        )

    def preload_if_small(self) -> None:
        if self._fits_in_memory and not self._segments:
            with self._file.read() as session:
                self.preload_histories(session)

    def load_batch(self, contexts: Sequence[UserContext], request: ListRequest) -> UserBatch:
        """Return the pipeline's input, with one row per element of `contexts`."""
        selection = self._select_events([context.user_id for context in contexts])
        repeats = self.event_log.repeats if request.repeats is None else request.repeats
        live_seen_keys = [self._get_live_seen_keys(context) for context in contexts]
        blocked_keys = [self._get_blocked_keys(context, request) for context in contexts]
        return UserBatch.from_histories(
            self._build_users(selection, contexts),
            self._build_pairs(selection.get_rows("seen_items"), live_seen_keys),
            self._build_pairs(selection.get_rows("negative_items"), blocked_keys),
            repeats,
        )

    def _select_events(self, user_ids: Sequence[str | None]) -> EventSelection:
        if self._segments:
            return EventSelection([events for _, events in self._segments], user_ids)
        if not any(user_ids):
            return EventSelection([self._empty_segment], user_ids)
        with self._file.read(no_timeout=len(user_ids) > 1) as session:
            query = f"{_USERS_QUERY} where user_id in (from unnest($user_ids)) order by user_key"
            users = session.fetch_arrays(query, user_ids=list(filter(None, user_ids)))
            return EventSelection([self._load_events(session, users)], user_ids)

    def _load_events(self, session: Session, users: Columns) -> StoredEvents:
        return StoredEvents.load(session, self._run, self._loaded_run, users)

    def _get_blocked_keys(self, context: UserContext, request: ListRequest) -> Sequence[int]:
        """Return the item keys that the request and the spooled rows exclude."""
        item_ids = [*context.impressions, *_find_negative_items(context.events)]
        # Only the request's `repeats`, not the database's, lets a basket's items be listed.
        if not request.repeats:
            item_ids += context.basket
        excluded_keys = request.conditions.excluded_keys.get(context.user_id, ())
        return [*self._get_item_keys(item_ids), *excluded_keys]

    def _get_live_seen_keys(self, context: UserContext) -> Sequence[int]:
        """Return the item keys of the spooled goal events."""
        item_ids = [
            event.item_id
            for event in context.events
            if _get_funnel_stage(event.kind, self.event_log.funnel) == _GOAL_STAGE
        ]
        return self._get_item_keys(item_ids)

    def _get_item_keys(self, item_ids: Sequence[str]) -> Sequence[int]:
        """Map ids to keys. An unknown id maps to 0, which is no item's key."""
        if not item_ids:
            return ()
        indices = self._catalog.get_indices(item_ids)
        keys: list[int] = np.where(indices < 0, 0, self._catalog.items.keys[indices]).tolist()
        return keys

    def _build_pairs(self, rows: Columns, extra_keys: Sequence[Sequence[int]]) -> Interactions:
        """Combine the stored `rows` with `extra_keys`, which has a sequence of keys per user."""
        user_indices = np.arange(len(extra_keys))
        if any(extra_keys):
            extra_rows = {
                "user_key": np.repeat(user_indices, [len(keys) for keys in extra_keys]),
                "item_key": np.concatenate(extra_keys),
            }
            rows = concatenate_columns([rows, extra_rows])
        return Interactions.from_columns(rows, Index(user_indices), self._catalog.items)

    def _build_users(self, selection: EventSelection, contexts: Sequence[UserContext]) -> Users:
        rows = selection.get_rows("history")
        is_unchanged = selection.is_unchanged
        if any(context.events or context.basket or context.ratings for context in contexts):
            rows, changed_users = self._merge_context_events(rows, contexts)
            is_unchanged[changed_users] = False
        user_index = Index(np.arange(len(contexts)))
        histories = Interactions.from_columns(
            rows, user_index, self._loaded_run.items, keep_log=True
        )
        attributes = self._attribute_loader.load_attributes(contexts)
        return Users(histories, selection.training_indices, is_unchanged, attributes)

    def _merge_context_events(
        self, stored_rows: Columns, contexts: Sequence[UserContext]
    ) -> tuple[Columns, Array]:
        """Add the spooled events, ratings and baskets of `contexts` to `stored_rows`.

        Returns:
            The merged rows, and the indices of the users whose history changed.
        """
        context_events = [
            (user_index, *event)
            for user_index, context in enumerate(contexts)
            for event in self._list_context_events(context)
        ]
        user_indices, item_ids, values, timestamps_us, stages = zip(*context_events, strict=True)
        value_column = "weight" if self.event_log.is_implicit else "rating"
        new_rows = {
            "user_key": np.array(user_indices),
            "item_key": np.array(self._get_item_keys(item_ids)),
            "moment": np.array(timestamps_us),
            value_column: np.array(values),
            "stage": np.array(stages),
        }
        rows = concatenate_columns([stored_rows, new_rows])
        pair_keys = rows["user_key"].astype(np.int64) << 32 | rows["item_key"]
        if self.event_log.is_implicit:
            negative_pair_keys = [
                user_index << 32 | item_key
                for user_index, context in enumerate(contexts)
                for item_key in self._get_item_keys(_find_negative_items(context.events))
            ]
            is_negative = np.isin(pair_keys, negative_pair_keys)
            retained_rows = np.flatnonzero((rows["weight"] > 0) & ~is_negative)
        else:
            # A pair's latest rating replaces its earlier ones.
            rated_rows = np.flatnonzero(~np.isnan(rows["rating"]))
            latest_first = rated_rows[np.argsort(rows["moment"][rated_rows], kind="stable")[::-1]]
            _, first_indices = np.unique(pair_keys[latest_first], return_index=True)
            retained_rows = latest_first[first_indices]
        is_run_item = self._loaded_run.items.get_indices(new_rows["item_key"]) >= 0
        merged_rows = {name: column[retained_rows] for name, column in rows.items()}
        return merged_rows, new_rows["user_key"][is_run_item]

    def _list_context_events(self, context: UserContext) -> list[tuple[str, float, int, int]]:
        """Return tuples of item id, weight or rating (NaN if missing), timestamp_us and stage."""
        is_implicit = self.event_log.is_implicit
        default_value = self._default_weight if is_implicit else self._run.max_rating
        rows = []
        for event in context.events:
            value = event.weight if is_implicit else event.rating
            stage = _get_funnel_stage(event.kind, self._run.funnel)
            rows.append((event.item_id, np.nan if value is None else value, event.moment, stage))
        for item_id, rating in context.ratings.items():
            value = default_value if is_implicit else rating
            rows.append((item_id, value, _REQUEST_TIMESTAMP_US, _BASKET_STAGE))
        for position, item_id in enumerate(context.basket):
            rows.append((item_id, default_value, _REQUEST_TIMESTAMP_US + position, _BASKET_STAGE))
        return rows

    @cached_property
    def _default_weight(self) -> float:
        settings = json.loads(self._run.settings)
        return float((settings.get("confidence") or settings).get("usual_weight", 1))


def _get_funnel_stage(kind: str | None, funnel: Funnel) -> int:
    """Return the stage of an event kind. It must agree with the macro `_store.get_funnel_stage`."""
    if kind is None or funnel is None:
        return _GOAL_STAGE
    for stage, stage_kinds in enumerate(funnel[:_EARLIEST_STAGE]):
        if kind.lower() in stage_kinds:
            return stage
    return _EARLIEST_STAGE


def _find_negative_items(events: Sequence[Event]) -> list[str]:
    """Return the ids of the items whose last event has a negative weight.

    A partial return counts too, since only the stored events show the remaining quantity.
    """
    last_weights = {event.item_id: event.weight or 0 for event in events}
    return [item_id for item_id, weight in last_weights.items() if weight < 0]
