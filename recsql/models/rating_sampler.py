"""Samples the training ratings for the SGD steps of `mf`."""

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.simd import prefetch_lanes

_PREFETCH_DISTANCE = 32


class RatingSampler:
    """Samples a user uniformly, and then one of that user's ratings uniformly."""

    def __init__(self, ratings: Interactions, rng: np.random.Generator) -> None:
        self._rng = rng
        self._starts = ratings.starts
        self._user_counts = ratings.user_counts.astype(np.uint32)
        # Each item is interleaved with the bits of its rating, so one memory access loads both.
        self._packed_rows = np.empty((len(ratings), 2), np.uint32)
        self._packed_rows[:, 0] = ratings.items
        self._packed_rows.view(np.float32)[:, 1] = ratings.values

    def draw_samples(self, sample_count: int) -> tuple[Array, Array, Array]:
        """Return `sample_count` samples, as arrays of users, items and ratings."""
        users = self._rng.integers(len(self._user_counts), size=sample_count, dtype=np.uint32)
        row_indices = np.empty(sample_count, np.int64)
        offset = 0
        # Rejection sampling can exhaust the random words, so this may take several iterations.
        while offset < sample_count:
            word_count = _count_required_words(users[offset:], self._user_counts)
            random_words = self._rng.integers(2**32, size=word_count, dtype=np.uint32)
            offset += _sample_rows(users[offset:], self._starts, random_words, row_indices[offset:])
        items, rating_bits = _gather_rows(self._packed_rows, row_indices)
        return users, items, rating_bits.view(np.float32)


@compile_kernel
def _count_required_words(users: Array, user_counts: Array) -> int:
    """Count the elements of `users` with several ratings, which each need a random word."""
    word_count = 0
    for user in users:
        word_count += user_counts[user] > 1
    return word_count


@compile_kernel
def _sample_rows(users: Array, starts: Array, random_words: Array, row_indices: Array) -> int:
    """Write a random row of each user to `row_indices`, by Lemire's rejection method.

    Return the number of rows written before `random_words` was exhausted.
    """
    word_index = 0
    word_range = np.uint64(2**32)
    for index in range(len(users)):
        start = starts[users[index]]
        row_count = np.uint64(starts[users[index] + 1] - start)
        product = np.uint64(0)
        while row_count > 1:
            if word_index == len(random_words):
                return index
            product = random_words[word_index] * row_count
            word_index += 1
            low_bits = product % word_range
            if low_bits >= row_count or low_bits >= word_range % row_count:
                break
        row_indices[index] = start + np.int64(product // word_range)
    return len(users)


@compile_kernel
def _gather_rows(packed_rows: Array, row_indices: Array) -> Array:
    """Return the transpose of `packed_rows[row_indices]`."""
    columns = np.empty((2, len(row_indices)), np.uint32)
    for index in range(len(row_indices)):
        prefetch_index = min(index + _PREFETCH_DISTANCE, len(row_indices) - 1)
        prefetch_lanes(packed_rows, row_indices[prefetch_index], 0)
        row = row_indices[index]
        columns[0, index] = packed_rows[row, 0]
        columns[1, index] = packed_rows[row, 1]
    return columns
