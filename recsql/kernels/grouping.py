"""Grouping and sorting of rows, in the layout of a CSR matrix.

Group g occupies positions `starts[g]` to `starts[g + 1]` of the sorted rows.
"""

from typing import Any

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.threads import map_parallel, split_csr_rows

# Up to this group length, insertion sort is faster than NumPy's sort.
_MAX_INSERTION_SORT_LENGTH = 256
_ROW_BATCH_SIZE = 2**18


def sort_by_user_and_item(
    users: Array, items: Array, n_users: int, *extra_keys: Array | None
) -> tuple[Array, Array]:
    """Sort rows by user, item and `extra_keys`. Return the users' offsets and the sort order."""
    starts, order = group_rows(users, n_users)
    for keys in reversed((items, *extra_keys)):
        if keys is not None:
            sort_within_groups(starts, order, keys)
    return starts, order


def group_rows(groups: Array, n_groups: int) -> tuple[Array, Array]:
    """Sort rows stably by group. Return the groups' start offsets and the sort order."""
    starts = np.zeros(n_groups + 1, np.int64)
    order = np.empty(len(groups), np.uint32 if len(groups) < 2**32 else np.uint64)
    _run_counting_sort(groups, starts, order)
    return starts, order


@compile_kernel
def _run_counting_sort(groups: Array, starts: Array, order: Array) -> None:
    for group in groups:
        starts[group + 1] += 1
    for group in range(len(starts) - 1):
        starts[group + 1] += starts[group]
    write_positions = starts.copy()
    for row in range(len(groups)):
        order[write_positions[groups[row]]] = row
        write_positions[groups[row]] += 1


def sort_within_groups(starts: Array, order: Array, keys: Array) -> None:
    """Sort each group's slice of `order` by `keys`, stably and in place."""

    def sort_batch(group_slice: slice) -> None:
        offsets = starts[group_slice.start : group_slice.stop + 1]
        rows = order[offsets[0] : offsets[-1]]
        batch_starts = offsets - offsets[0]
        batch_keys = keys[rows].astype(np.int64)
        is_unsorted = _sort_short_groups(batch_starts, rows, batch_keys)
        for group in np.flatnonzero(is_unsorted).tolist():
            row_slice = slice(batch_starts[group], batch_starts[group + 1])
            rows[row_slice] = rows[row_slice][np.argsort(batch_keys[row_slice], kind="stable")]

    map_parallel(sort_batch, split_csr_rows(starts, _ROW_BATCH_SIZE))


@compile_kernel
def _sort_short_groups(starts: Array, rows: Array, keys: Array) -> Array:
    """Insertion-sort the short groups. Return a mask of the groups that remain unsorted."""
    is_unsorted = np.zeros(len(starts) - 1, np.bool_)
    for group in range(len(is_unsorted)):
        start = starts[group]
        end = starts[group + 1]
        for index in range(start + 1, end):
            key = keys[index]
            row = rows[index]
            position = index
            if key < keys[index - 1] and end - start > _MAX_INSERTION_SORT_LENGTH:
                is_unsorted[group] = True
                break
            while position > start and key < keys[position - 1]:
                keys[position] = keys[position - 1]
                rows[position] = rows[position - 1]
                position -= 1
            keys[position] = key
            rows[position] = row
    return is_unsorted


def get_entry_positions(starts: Array, rows: Array) -> tuple[Array, Array]:
    """Return the positions of the entries of `rows` in a CSR matrix, and each row's length."""
    row_lengths = starts[rows + 1] - starts[rows]
    offsets = starts[rows] - (np.cumsum(row_lengths) - row_lengths)
    return np.repeat(offsets, row_lengths) + np.arange(row_lengths.sum()), row_lengths


def compute_group_positions(groups: Array) -> Array:
    """Return each row's zero-based position within its group. `groups` must be sorted."""
    positions: Array = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return positions


def to_csr_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """Return the offsets, indices and values of a CSR matrix as int64, int32 and float32."""
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
        matrix.data.astype(np.float32),
    )
