"""Recency ranks. A rating's rank is the number of its user's ratings with a later timestamp."""

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.threads import map_parallel, split_csr_rows

# Up to this history length, comparing all pairs with SIMD instructions is faster than sorting.
_MAX_PAIRWISE_LENGTH = 400
_ROW_BATCH_SIZE = 2**18


def compute_recency_ranks(starts: Array, timestamps: Array) -> Array:
    """Return the recency rank of each rating. `starts` holds each user's offset in `timestamps`."""
    ranks = np.empty(len(timestamps), np.int32)

    def rank_batch(user_slice: slice) -> None:
        batch_starts = starts[user_slice.start : user_slice.stop + 1]
        _rank_short_histories(ranks, batch_starts, timestamps)
        for user in np.flatnonzero(np.diff(batch_starts) > _MAX_PAIRWISE_LENGTH):
            row_slice = slice(batch_starts[user], batch_starts[user + 1])
            sorted_timestamps = np.sort(timestamps[row_slice])
            positions = np.searchsorted(sorted_timestamps, timestamps[row_slice], side="right")
            ranks[row_slice] = len(sorted_timestamps) - positions

    map_parallel(rank_batch, split_csr_rows(starts, _ROW_BATCH_SIZE))
    return ranks


@compile_kernel
def _rank_short_histories(ranks: Array, starts: Array, timestamps: Array) -> None:
    for user in range(len(starts) - 1):
        user_timestamps = timestamps[starts[user] : starts[user + 1]]
        if len(user_timestamps) <= _MAX_PAIRWISE_LENGTH:
            for index in range(len(user_timestamps)):
                timestamp = user_timestamps[index]
                later_count = 0
                for other_index in range(len(user_timestamps)):
                    later_count += user_timestamps[other_index] > timestamp
                ranks[starts[user] + index] = later_count


@compile_kernel
def argsort_oldest_first(starts: Array, recency_ranks: Array) -> Array:
    """Return the row indices ordered by user, then time, by a counting sort on `recency_ranks`."""
    order = np.empty(len(recency_ranks), np.int64)
    tie_counts = np.zeros(len(recency_ranks), np.int32)
    for user in range(len(starts) - 1):
        for row in range(starts[user], starts[user + 1]):
            last_position = starts[user + 1] - 1 - recency_ranks[row]
            order[last_position - tie_counts[last_position]] = row
            tie_counts[last_position] += 1
    return order
