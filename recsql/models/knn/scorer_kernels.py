"""The kernels of `scorer.py`, whose docstring has the formula.

x is a centered rating of the target row, and y is one of a training row. A deviation is a score
minus the target row's mean.
"""

from typing import Any

import numpy as np

from recsql.common.scoring_constants import KNN_EPSILON, KNN_SIMILARITY_DECIMALS, KNN_ZERO_TOLERANCE
from recsql.kernels import Array
from recsql.kernels.compiler import compile_inline, compile_kernel

# The offsets, indices and values of a CSR matrix.
CsrArrays = tuple[Array, Array, Array]

ROUNDING_SCALE = 10.0**KNN_SIMILARITY_DECIMALS
# The columns of the sums over co-rated entries.
_COUNT = 0
_SUM_X = 1
_SUM_Y = 2
_SUM_XX = 3
_SUM_YY = 4
_SUM_COLUMN_COUNT = 5


@compile_kernel
def compute_similarities(
    similarities: Array,
    row_indices: Array,
    target_rows: CsrArrays,
    training_columns: CsrArrays,
    norms: Array,
    is_pearson: bool,
    min_overlap: int,
    shrinkage: float,
) -> None:
    """Write the similarities of the targets at `row_indices` to every training row."""
    starts, columns, values = target_rows
    column_starts, neighbors, neighbor_values = training_columns
    needs_overlap = is_pearson or min_overlap > 1 or shrinkage > 0
    sums = np.empty((len(norms) if needs_overlap else 0, _SUM_COLUMN_COUNT))
    for index in range(len(row_indices)):
        # Holds the dot products first, which are then normalized in place.
        output = similarities[index]
        squared_norm = 0.0
        output[:] = 0
        sums[:] = 0
        for position in range(starts[row_indices[index]], starts[row_indices[index] + 1]):
            x = values[position]
            start = column_starts[columns[position]]
            end = column_starts[columns[position] + 1]
            squared_norm += x * x
            for entry in range(start, end):
                output[neighbors[entry]] += x * neighbor_values[entry]
            if needs_overlap:
                for entry in range(start, end):
                    neighbor = neighbors[entry]
                    y = neighbor_values[entry]
                    sums[neighbor, _COUNT] += 1
                    sums[neighbor, _SUM_X] += x
                    sums[neighbor, _SUM_Y] += y
                    sums[neighbor, _SUM_XX] += x * x
                    sums[neighbor, _SUM_YY] += y * y
        norm = np.sqrt(squared_norm)
        if is_pearson:
            for row in range(len(norms)):
                output[row] = _compute_pearson(output[row], sums, row)
        else:
            for row in range(len(norms)):
                has_variance = min(norm, norms[row]) > KNN_ZERO_TOLERANCE
                output[row] = output[row] / (norm * norms[row]) if has_variance else 0
        for row in range(len(sums)):
            overlap = sums[row, _COUNT]
            output[row] *= overlap / (overlap + shrinkage) if overlap >= max(min_overlap, 1) else 0
        for row in range(len(norms)):
            output[row] = np.rint(output[row] * ROUNDING_SCALE) / ROUNDING_SCALE


@compile_inline
def _compute_pearson(dot_product: float, sums: Array, row: int) -> float:
    overlap = sums[row, _COUNT]
    if overlap < 2:
        return 0.0
    # These are not divided by `overlap`, which would cancel.
    x_variance = sums[row, _SUM_XX] - sums[row, _SUM_X] ** 2 / overlap
    y_variance = sums[row, _SUM_YY] - sums[row, _SUM_Y] ** 2 / overlap
    if min(x_variance, y_variance) <= KNN_ZERO_TOLERANCE:
        return 0.0
    covariance = dot_product - sums[row, _SUM_X] * sums[row, _SUM_Y] / overlap
    return float(covariance / np.sqrt(x_variance * y_variance))


@compile_kernel
def predict_pair_deviations(
    deviations: Array,
    similarities: Array,
    pairs: tuple[Array, Array],
    column_ratings: CsrArrays,
    n_neighbors: int,
) -> None:
    """Write the deviation of each of `pairs`, which holds row offsets and column indices."""
    pair_starts, pair_columns = pairs
    starts, neighbors, values = column_ratings
    n_neighbors = min(n_neighbors, similarities.shape[1])
    # A min-heap of the nearest neighbors so far, keyed by similarity.
    heap_keys = np.empty(n_neighbors)
    heap_entries = np.empty(n_neighbors, np.uint64)
    for row in range(len(similarities)):
        row_similarities = similarities[row]
        for pair in range(pair_starts[row], pair_starts[row + 1]):
            start = starts[pair_columns[pair]]
            end = starts[pair_columns[pair] + 1]
            heap_size = min(n_neighbors, np.int64(end - start))
            for node in range(heap_size):
                heap_entries[node] = start + np.uint64(node)
                heap_keys[node] = row_similarities[neighbors[heap_entries[node]]]
            if np.int64(end - start) > n_neighbors:
                for node in range(n_neighbors // 2 - 1, -1, -1):
                    _sift_entry(heap_keys, heap_entries, node, heap_keys[node], heap_entries[node])
                for entry in range(start + np.uint64(n_neighbors), end):
                    similarity = row_similarities[neighbors[entry]]
                    if similarity > heap_keys[0]:
                        _sift_entry(heap_keys, heap_entries, np.int64(0), similarity, entry)
            weighted_sum = 0.0
            weight_sum = KNN_EPSILON
            for node in range(heap_size):
                if heap_keys[node] > -np.inf:
                    weighted_sum += heap_keys[node] * values[heap_entries[node]]
                    weight_sum += abs(heap_keys[node])
            deviations[pair] = weighted_sum / weight_sum


@compile_inline
def _sift_entry(keys: Array, entries: Array, node: Any, key: float, entry: int) -> None:
    """Insert into the min-heap at or below `node`. For equal keys, the later entry is smaller."""
    heap_size = len(keys)
    while True:
        left = 2 * node + 1
        right = min(2 * node + 2, heap_size - 1)
        if left >= heap_size:
            break
        is_tied = keys[right] == keys[left]
        is_right_smaller = (keys[right] < keys[left]) | (is_tied & (entries[right] > entries[left]))
        child = left + is_right_smaller
        if keys[child] > key or (keys[child] == key and entries[child] < entry):
            break
        keys[node] = keys[child]
        entries[node] = entries[child]
        node = child
    keys[node] = key
    entries[node] = entry


@compile_kernel
def predict_row_deviations(
    deviations: Array,
    similarities: Array,
    neighbor_order: Array,
    row_ratings: CsrArrays,
    n_neighbors: int,
) -> None:
    """Write the deviations in all columns, from each column's first `n_neighbors` neighbors."""
    starts, columns, values = row_ratings
    neighbor_counts = np.empty(deviations.shape[1], np.int32)
    weight_sums = np.empty(deviations.shape[1])
    for row in range(len(similarities)):
        weighted_sums = deviations[row]
        neighbor_counts[:] = 0
        weight_sums[:] = KNN_EPSILON
        for neighbor in neighbor_order[row]:
            similarity = similarities[row, neighbor]
            if similarity == -np.inf:
                continue
            for entry in range(starts[neighbor], starts[neighbor + 1]):
                column = columns[entry]
                if neighbor_counts[column] < n_neighbors:
                    neighbor_counts[column] += 1
                    weighted_sums[column] += similarity * values[entry]
                    weight_sums[column] += abs(similarity)
        for column in range(len(weight_sums)):
            weighted_sums[column] /= weight_sums[column]
