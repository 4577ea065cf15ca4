"""Ratings or events as arrays: the training data of a model, and user histories for a scorer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from recsql.data.index import Columns, Index
from recsql.kernels import Array
from recsql.kernels.grouping import get_entry_positions, sort_by_user_and_item
from recsql.kernels.recency import argsort_oldest_first, compute_recency_ranks
from recsql.kernels.threads import split_range

# Events without a time get synthetic timestamps below this value.
MIN_REAL_TIMESTAMP_US = -(2**59)
# The funnel stages: the goal event, the two other kinds with the highest weights, and the rest.
N_STAGES = 4
_ROW_BATCH_SIZE = 2**22
# The number of conversions that the prior adds to each item.
_PRIOR_CONVERSIONS = 0.5
# The fields of `Interactions` that have one element per row.
_ROW_FIELDS = (
    "items",
    "values",
    "ages",
    "weights",
    "occasions",
    "goals",
    "timestamps_us",
    "stages",
)


@dataclass(frozen=True, eq=False)
class Interactions:
    """A users × items matrix in CSR layout. Both are indexed from 0 in the order of their ids.

    The items of user u are `items[starts[u]:starts[u + 1]]`, in ascending order. The matching
    `values` are the ratings, or 1 for implicit events. A row is one user-item pair.
    """

    starts: Array
    items: Array
    values: Array
    n_items: int
    # The recency rank of each pair: the number of the user's pairs with a later timestamp.
    # Loaded for models with `needs_ages`.
    ages: Array | None = None
    # For events only: each pair's total weight, and its number of distinct timestamps.
    weights: Array | None = None
    occasions: Array | None = None
    # With a goal only: how many of those occurrences were goal events.
    goals: Array | None = None
    # For models with `needs_log`: the same data with one row per pair and timestamp and, with a
    # goal, per stage. Only the log has `timestamps_us` and `stages`.
    log: Interactions | None = None
    timestamps_us: Array | None = None
    # Stage 0 is the goal event. Higher stages have lower weights.
    stages: Array | None = None
    # Binary sparse matrices with one row per item: its genres and, for models with
    # `scores_new_items`, its title words and other metadata.
    genres: Any = None
    words: Any = None
    details: Any = None
    # For the same models: a mask of the unsold items recently added to the catalog, if any.
    is_recently_added: Array | None = None
    # The text id of each user and item. Loaded only for custom models.
    user_ids: Array | None = None
    item_ids: Array | None = None

    @classmethod
    def from_rows(
        cls,
        users: Array,
        items: Array,
        values: Array,
        shape: tuple[int, int],
        timestamps_us: Array | None = None,
        weights: Array | None = None,
        *,
        stages: Array | None = None,
        keep_log: bool = False,
    ) -> Interactions:
        """Build the matrix from parallel arrays.

        Args:
            users: The user index of each row.
            items: The item index of each row.
            values: The rating of each row, or 1 for an event.
            shape: The number of users and the number of items.
            timestamps_us: Integer timestamps, from which `ages` is computed.
            weights: Event weights. If given, rows are summed by pair and timestamp, and then by
                pair. Otherwise each pair may occur only once.
            stages: The funnel stage of each event, if the data has a goal.
            keep_log: Whether to keep the rows for each pair and timestamp, as `log`.
        """
        n_users, n_items = shape
        event_timestamps = None if weights is None else timestamps_us
        starts, order = sort_by_user_and_item(users, items, n_users, event_timestamps, stages)
        sorted_rows = cls(
            starts,
            items[order].astype(np.int32, copy=False),
            np.asarray(values, np.float64)[order],
            n_items,
            weights=None if weights is None else weights[order],
            timestamps_us=None if timestamps_us is None else timestamps_us[order],
            stages=None if stages is None else stages[order],
        )
        log = sorted_rows
        if event_timestamps is not None:
            log = sorted_rows._aggregate_rows(by_timestamp=True)
        pairs = log if weights is None else log._aggregate_rows(by_timestamp=False)
        recency_ranks = None
        if pairs.timestamps_us is not None:
            recency_ranks = compute_recency_ranks(pairs.starts, pairs.timestamps_us)
        return replace(
            pairs,
            ages=recency_ranks,
            timestamps_us=None,
            stages=None,
            log=replace(log, occasions=None) if keep_log else None,
        )

    def _aggregate_rows(self, by_timestamp: bool) -> Interactions:
        """Sum the weights by user and item and, if `by_timestamp`, also by timestamp and stage."""
        assert self.weights is not None
        is_group_end = np.ones(len(self), bool)
        np.not_equal(self.items[1:], self.items[:-1], out=is_group_end[:-1])
        if by_timestamp and self.timestamps_us is not None:
            is_group_end[:-1] |= self.timestamps_us[1:] != self.timestamps_us[:-1]
        if by_timestamp and self.stages is not None:
            is_group_end[:-1] |= self.stages[1:] != self.stages[:-1]
        is_group_end[self.starts[self.starts > 0] - 1] = True
        last_rows = np.flatnonzero(is_group_end)
        first_rows = np.concatenate([[0], last_rows + 1])[:-1]
        goal_counts = None
        if not by_timestamp and self.stages is not None:
            goal_counts = np.add.reduceat(self.stages == 0, first_rows, dtype=np.int32)
        return replace(
            self._select_rows(np.searchsorted(last_rows, self.starts), last_rows),
            weights=np.add.reduceat(self.weights, first_rows),
            occasions=(last_rows + 1 - first_rows).astype(np.int32),
            goals=goal_counts,
        )

    @classmethod
    def from_columns(
        cls, columns: Columns, user_index: Index, item_index: Index, keep_log: bool = False
    ) -> Interactions:
        """Build the matrix from the rows of `columns` whose user and item are both indexed.

        Without a "rating" column, every value is 1.
        """
        columns = columns | {
            "user": user_index.get_indices(columns["user_key"]),
            "item": item_index.get_indices(columns["item_key"]),
        }
        is_indexed = (columns["user"] >= 0) & (columns["item"] >= 0)
        if not is_indexed.all():
            columns = {name: column[is_indexed] for name, column in columns.items()}
        return cls.from_rows(
            columns["user"],
            columns["item"],
            columns["rating"] if "rating" in columns else np.ones(len(columns["user"])),
            (len(user_index), len(item_index)),
            columns.get("moment"),
            columns.get("weight"),
            stages=columns.get("stage"),
            keep_log=keep_log,
        )

    @classmethod
    def create_empty(cls, n_users: int, n_items: int) -> Interactions:
        return cls(np.zeros(n_users + 1, np.int64), np.zeros(0, np.int32), np.zeros(0), n_items)

    @classmethod
    def from_matrix(cls, matrix: Any) -> Interactions:
        """Wrap a SciPy CSR array, whose indices are sorted in place."""
        matrix.sort_indices()
        starts = matrix.indptr.astype(np.int64)
        items = matrix.indices.astype(np.int32, copy=False)
        return cls(starts, items, matrix.data, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_users(self) -> int:
        return len(self.starts) - 1

    @property
    def users(self) -> Array:
        """The user index of each row."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.user_counts)

    @cached_property
    def user_counts(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def item_counts(self) -> Array:
        # Batched, because `np.bincount` makes an int64 copy of its input.
        counts = np.zeros(self.n_items, np.int64)
        for row_slice in split_range(len(self), _ROW_BATCH_SIZE):
            counts += np.bincount(self.items[row_slice], minlength=self.n_items)
        return counts

    @cached_property
    def goal_pairs(self) -> Interactions:
        """The pairs that have a goal event, or all pairs if the data has no goal."""
        return self if self.goals is None else replace(self.filter_rows(self.goals > 0), log=None)

    @property
    def conversion_rates(self) -> Array:
        """The fraction of each item's users with a goal event, shrunk toward the global rate."""
        global_rate = max(len(self.goal_pairs), 1) / len(self)
        conversion_counts = self.goal_pairs.item_counts + _PRIOR_CONVERSIONS
        rates: Array = conversion_counts / (self.item_counts + _PRIOR_CONVERSIONS / global_rate)
        return rates

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @cached_property
    def spread(self) -> float:
        """The standard deviation of `values`, or 1 if they are constant, as models divide by it."""
        return float(self.values.std()) if np.ptp(self.values) > 0 else 1.0

    @property
    def density(self) -> float:
        """The number of ratings per user or item vector of a factor model."""
        return len(self) / (self.n_users + self.n_items)

    @property
    def typical_popularity(self) -> float:
        """The mean number of ratings per item, weighted by that number."""
        return float(np.average(self.item_counts, weights=self.item_counts))

    @property
    def timeline(self) -> tuple[Interactions, Array]:
        """The `log` and its timestamps. The log must be loaded."""
        assert self.log is not None
        assert self.log.timestamps_us is not None
        return self.log, self.log.timestamps_us

    @property
    def n_bytes(self) -> int:
        column_bytes = sum(column.nbytes for column in self.get_columns().values())
        return column_bytes + (0 if self.log is None else self.log.n_bytes)

    def argsort_by_time(self) -> Array:
        """Return the row indices ordered by user, then timestamp. Ties have an arbitrary order."""
        assert self.ages is not None
        return argsort_oldest_first(self.starts, self.ages)

    def get_user_slice(self, user: int) -> slice:
        return slice(self.starts[user], self.starts[user + 1])

    def select_users(self, user_indices: slice | Array) -> Interactions:
        """Return the rows of the users at `user_indices`, with the users reindexed from 0."""
        if isinstance(user_indices, slice) and user_indices == slice(0, self.n_users):
            return self
        subset = self._select_user_rows(user_indices)
        if self.user_ids is not None:
            subset = replace(subset, user_ids=self.user_ids[user_indices])
        if self.log is not None:
            subset = replace(subset, log=self.log._select_user_rows(user_indices))
        return subset

    def _select_user_rows(self, user_indices: slice | Array) -> Interactions:
        if isinstance(user_indices, slice):
            offsets = self.starts[user_indices.start : user_indices.stop + 1]
            return self._select_rows(offsets - offsets[0], slice(offsets[0], offsets[-1]))
        row_indices, row_counts = get_entry_positions(self.starts, user_indices)
        return self._select_rows(np.append(0, np.cumsum(row_counts)), row_indices)

    def filter_rows(self, mask: Array) -> Interactions:
        """Return a copy with only the rows for which `mask` is true."""
        row_indices = np.flatnonzero(mask)
        return self._select_rows(np.searchsorted(row_indices, self.starts), row_indices)

    def _select_rows(self, starts: Array, row_indices: slice | Array) -> Interactions:
        columns: dict[str, Any] = {
            name: column[row_indices] for name, column in self.get_columns().items()
        }
        return replace(self, starts=starts, **columns)

    def get_columns(self) -> Columns:
        """Return the loaded arrays that have one element per row, by field name."""
        return {name: column for name in _ROW_FIELDS if (column := getattr(self, name)) is not None}

    def pad_users(self, n_users: int) -> Interactions:
        """Return a copy padded to `n_users` with empty histories, and without `user_ids`."""
        starts = np.pad(self.starts, (0, n_users - self.n_users), "edge")
        log = None if self.log is None else self.log.pad_users(n_users)
        return replace(self, starts=starts, log=log, user_ids=None)

    def renumber_items(self, new_indices: Array, n_items: int) -> Interactions:
        """Return a copy in which item i has the index `new_indices[i]`, which must ascend."""
        log = None if self.log is None else self.log.renumber_items(new_indices, n_items)
        return replace(self, items=new_indices[self.items], n_items=n_items, log=log)

    def matrix(self, values: Array | None = None) -> Any:
        """Return the data as a SciPy CSR array of users × items.

        Args:
            values: One value per row, to use instead of the ratings.
        """
        entries = self.values if values is None else values
        # With int64 offsets, SciPy would also convert all item indices to int64.
        starts = self.starts.astype(np.int32) if len(self) < 2**31 else self.starts
        return sparse.csr_array((entries, self.items, starts), (self.n_users, self.n_items))

    def replace_values(self, values: Array) -> Interactions:
        return replace(self, values=values)

    def transpose_matrix(self) -> Interactions:
        """Return `values` as an items × users matrix. The optional fields are dropped."""
        return self.from_matrix(self.matrix().T.tocsr())
