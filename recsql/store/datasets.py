"""Loads training and test sets as arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import call
from typing import Any

import numpy as np
from scipy import sparse

from recsql.common.errors import TooLargeError
from recsql.common.resource_limits import PROGRAM_BYTES, format_size
from recsql.data.index import Columns, Index
from recsql.data.interactions import Interactions
from recsql.data.stacking import InteractionsBuilder
from recsql.kernels import Array
from recsql.kernels.threads import map_parallel
from recsql.store import user_attributes
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery
from recsql.store.event_log import EventLog, Funnel
from recsql.store.splits import Split

TEST_SET_QUERY = "select user_key, item_key, rating from _store.test_set($split_id)"
_BLOCK_ROW_COUNT = 2**20
# Each block is one query, which scans the full event log unless that is sorted by user.
_MAX_BLOCKS = 48
# Memory estimates. A test row includes its prediction.
_BYTES_PER_TEST_ROW = 32
_BYTES_PER_TRAINING_ROW = 12
_EXTRA_BYTES_PER_RECENCY_RANK = 4
_EXTRA_BYTES_PER_IMPLICIT_ROW = 12
_EXTRA_BYTES_PER_LOG_ROW = 28
# In the order of the `kind` column of item_features.sql, which starts at 1.
_ITEM_FEATURE_KINDS = ("genres", "words", "details")


@dataclass(frozen=True)
class Dataset:
    split: Split | None
    # The state of the event log that the dataset was loaded from.
    log: EventLog
    training: Interactions
    users: Index
    items: Index
    # user_key, item_key and rating; empty without a split.
    test: Columns
    # user_key and item_key of pairs that were seen but not rated, disliked, or fully returned.
    unrated_pairs: Columns
    # Items that are excluded from all lists. Empty for a split, since splits are immutable.
    unlisted_item_keys: Sequence[int] = ()
    # This dataset, extended by the catalog items that have no training event.
    with_new_items: Dataset | None = None
    # User attributes, indexed by user key. Only set on the `with_new_items` dataset.
    attributes: Columns = field(default_factory=dict)

    @property
    def split_id(self) -> int | None:
        return self.split.split_id if self.split else None


@dataclass(frozen=True)
class LoadOptions:
    """Selects the optional data to load in addition to the interaction matrix."""

    with_recency_ranks: bool = False
    with_event_log: bool = False
    with_new_items: bool = False
    with_ids: bool = False


def get_split_log(split: Split | None, current_log: EventLog) -> EventLog:
    """Return the state of the event log when `split` was created, or `current_log` if None."""
    if split is None:
        return current_log
    return EventLog(split.batch, current_log.is_implicit, split.repeats, split.funnel)


def load_dataset(
    session: Session, split: Split | None, log: EventLog, options: LoadOptions
) -> Dataset:
    """Load the training and test sets of `split`, or all events of `log` if `split` is None."""
    log = get_split_log(split, log)
    split_id = split.split_id if split else None
    sizes = session.fetch_record("store/datasets/sizes", split_id=split_id, batch=log.batch)
    _require_memory(session.working_bytes, log, options, **sizes)
    item_keys = session.fetch_arrays("from _store.item_order order by item_position")["item_key"]
    training, users, items = _load_training_set(
        session, split, sizes["n_events"], item_keys, log, options
    )
    genres = build_feature_matrix(session.fetch_arrays("store/datasets/item_genres"), items)
    dataset = Dataset(
        split=split,
        log=log,
        training=replace(training, genres=genres),
        users=users,
        items=items,
        test=session.fetch_arrays(TEST_SET_QUERY, split_id=split_id),
        unrated_pairs=session.fetch_arrays(
            "store/datasets/unrated_pairs", split_id=split_id, batch=log.batch
        ),
        unlisted_item_keys=() if split else load_unlisted_item_keys(session),
    )
    if options.with_new_items:
        dataset = replace(dataset, with_new_items=_add_new_items(session, dataset, item_keys))
    return _add_ids(session, dataset) if options.with_ids else dataset


def _add_ids(session: Session, dataset: Dataset) -> Dataset:
    training = replace(
        dataset.training,
        user_ids=_load_ids(session, "user", dataset.users),
        item_ids=_load_ids(session, "item", dataset.items),
    )
    dataset = replace(dataset, training=training)
    if dataset.with_new_items is None:
        return dataset
    return replace(dataset, with_new_items=_add_ids(session, dataset.with_new_items))


def _load_ids(session: Session, entity: str, index: Index) -> Array:
    """Return the id of each key in `index`. `entity` is "user" or "item"."""
    query = f"select {entity}_key as key, {entity}_id as id from _store.{entity}s"
    columns = session.fetch_arrays(query)
    ids: Array = columns["id"][Index(columns["key"]).get_indices(index.keys)]
    return ids


def load_unlisted_item_keys(session: Session) -> list[int]:
    condition = "_store.is_unlisted(is_retired, is_dropped, n_ratings)"
    rows = session.run_raw(f"select item_key from _store.items where {condition}")
    return rows.get_column("item_key")


def _require_memory(
    working_bytes: int, log: EventLog, options: LoadOptions, n_events: int, n_held_out: int
) -> None:
    """Raise TooLargeError if the dataset needs more than half of `working_bytes`.

    The other half is reserved for DuckDB and the model.
    """
    bytes_per_row = _BYTES_PER_TRAINING_ROW
    if options.with_recency_ranks or log.is_implicit:
        bytes_per_row += _EXTRA_BYTES_PER_RECENCY_RANK
    if log.is_implicit:
        bytes_per_row += _EXTRA_BYTES_PER_IMPLICIT_ROW
    if options.with_event_log:
        bytes_per_row += _EXTRA_BYTES_PER_LOG_ROW
    required_bytes = bytes_per_row * (n_events - n_held_out) + _BYTES_PER_TEST_ROW * n_held_out
    if required_bytes > working_bytes / 2:
        required_limit = format_size(PROGRAM_BYTES + 2 * required_bytes)
        raise TooLargeError(
            f"Loading {n_events:,} {'events' if log.is_implicit else 'ratings'} to train on would "
            f"need a `memory_limit` of about {required_limit}. Raise it, or use "
            "`train('spark-als')`, which does not load them into this process."
        )


def _load_training_set(
    session: Session,
    split: Split | None,
    max_rows: int,
    item_keys: Array,
    log: EventLog,
    options: LoadOptions,
) -> tuple[Interactions, Index, Index]:
    """Return the training set with its user and item indexes.

    Users are loaded in blocks of consecutive keys, to limit peak memory.
    """
    user_query = "select user_key from _store.users order by id_number, user_id"
    user_keys = session.fetch_arrays(user_query)["user_key"]
    all_items = Index(item_keys)
    has_training_event = np.zeros(len(item_keys), bool)
    builder = InteractionsBuilder(max_rows)
    user_keys_by_block = []
    n_blocks = min(1 + max_rows // _BLOCK_ROW_COUNT, _MAX_BLOCKS)
    max_user_key = int(user_keys.max(initial=0))
    key_boundaries = np.linspace(0, max_user_key + 1, n_blocks + 1).astype(int).tolist()

    def fetch_block(start_key: int, end_key: int) -> Columns:
        query = _build_block_query(split, log, start_key, end_key - 1)
        return fetch_event_columns(
            session, query, log.is_implicit, options.with_recency_ranks, log.funnel
        )

    def add_block(columns: Columns) -> None:
        block_users = Index.from_present_keys(user_keys, columns["user_key"])
        block = Interactions.from_columns(columns, block_users, all_items, options.with_event_log)
        has_training_event[block.items] = True
        builder.add_block(block)
        user_keys_by_block.append(block_users.keys)

    columns = fetch_block(*key_boundaries[:2])
    for start_key, end_key in pairwise(key_boundaries[1:]):
        # The next block is fetched while the previous one is sorted.
        jobs: list[Callable[[], Any]] = [
            partial(fetch_block, start_key, end_key),
            partial(add_block, columns),
        ]
        columns, _ = map_parallel(call, jobs)
    add_block(columns)
    loaded_users = Index(np.concatenate(user_keys_by_block))
    users = Index.from_present_keys(user_keys, loaded_users.keys)
    items = Index(item_keys[has_training_event])
    training = builder.build_interactions(
        loaded_users.get_indices(users.keys), items.get_indices(item_keys), len(items)
    )
    return training, users, items


def load_user_interactions(
    session: Session, split: Split | None, log: EventLog, users: Index, items: Index
) -> Interactions:
    """Load the training interactions of `users` only."""
    query = _build_block_query(split, log, int(users.keys.min()), int(users.keys.max()))
    columns = fetch_event_columns(session, query, log.is_implicit, False, log.funnel)
    return Interactions.from_columns(columns, users, items)


def _build_block_query(
    split: Split | None, log: EventLog, first_key: int, last_key: int
) -> SqlQuery:
    """Return a query for the training events of user keys `first_key` to `last_key`, inclusive."""
    split_ids = [split.split_id] if split else []
    if split and split.parent_id is not None:
        split_ids.append(split.parent_id)
    if log.excludes_dropped:
        events = build_retained_events_query(log.batch)
    else:
        events = SqlQuery(
            "from _store.events_at($batch, with_cancelled := $has_split)",
            batch=log.batch,
            has_split=split is not None,
        )
    return SqlQuery(
        "store/datasets/training_block",
        split_id=split.split_id if split else None,
        split_ids=split_ids,
        events=events,
        funnel=log.funnel,
        first_key=first_key,
        last_key=last_key,
    )


def _add_new_items(session: Session, dataset: Dataset, item_keys: Array) -> Dataset:
    """Extend `dataset` by items without training events, item features and user attributes."""
    attributes = user_attributes.load_by_user_key(session)
    new_items = session.fetch_arrays("store/datasets/new_items", split_id=dataset.split_id)
    items = Index.from_present_keys(item_keys, np.append(dataset.items.keys, new_items["item_key"]))
    training = dataset.training
    if len(items) > len(dataset.items):
        training = training.renumber_items(items.get_indices(dataset.items.keys), len(items))
    training = replace(training, **load_item_features(session, items))
    if not dataset.split:
        recent_item_keys = session.fetch_arrays("store/datasets/recently_added_items")["item_key"]
        is_recently_added = np.isin(items.keys, recent_item_keys) & (training.item_counts == 0)
        if is_recently_added.any():
            training = replace(training, is_recently_added=is_recently_added)
    return replace(dataset, training=training, items=items, attributes=attributes)


def load_item_features(session: Session, items: Index) -> dict[str, Any]:
    """Return the `genres`, `words` and `details` matrices of `Interactions` for `items`."""
    features = session.fetch_arrays("store/datasets/item_features")
    matrices = {}
    for kind_code, kind in enumerate(_ITEM_FEATURE_KINDS, 1):
        mask = features["kind"] == kind_code
        kind_features = {name: column[mask] for name, column in features.items()}
        matrices[kind] = build_feature_matrix(kind_features, items)
    return matrices


def build_training_set_query(split_id: int | None, batch: int) -> SqlQuery:
    return SqlQuery("from _store.training_set($split_id, $batch)", split_id=split_id, batch=batch)


def build_retained_events_query(batch: int) -> SqlQuery:
    """Return a query for the events as of `batch`, excluding those of dropped ingests."""
    return SqlQuery("store/datasets/retained_events", batch=batch)


def fetch_event_columns(
    session: Session,
    events: SqlQuery,
    is_implicit: bool,
    with_timestamps: bool,
    funnel: Funnel = None,
) -> Columns:
    """Fetch only the columns of `events` that `Interactions.from_columns` needs."""
    expressions = ["user_key", "item_key", "weight" if is_implicit else "rating"]
    arguments = {}
    if with_timestamps or is_implicit:
        expressions.append("moment")
    if funnel:
        expressions.append("_store.get_funnel_stage(kind, $funnel::varchar[][]) as stage")
        arguments["funnel"] = funnel
    query = f"select {', '.join(expressions)} from $events"
    return session.fetch_arrays(query, events=events, **arguments)


def build_feature_matrix(features: Columns, items: Index) -> sparse.csr_array:
    """Return a binary item × feature matrix, ignoring rows of `features` not in `items`."""
    item_indices = items.get_indices(features["item_key"])
    is_known_item = item_indices >= 0
    item_indices = item_indices[is_known_item]
    feature_indices = features["feature_index"][is_known_item]
    shape = len(items), feature_indices.max(initial=-1) + 1
    return sparse.csr_array((np.ones(len(item_indices)), (item_indices, feature_indices)), shape)
