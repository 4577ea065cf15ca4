"""The kernels of `scorer.py`: candidate retrieval, candidate features and top-k selection."""

from typing import Any

import numpy as np

from recsql.common.scoring_constants import MAX_EDGE_CODE
from recsql.kernels import Array
from recsql.kernels.compiler import compile_inline, compile_kernel
from recsql.kernels.quickselect import pack_sort_key, partition_largest, unpack_index
from recsql.kernels.simd import LANES, load_duplicated_bytes, load_lanes, store_lanes, sum_lanes
from recsql.models.blend.feature_names import N_EDGE_TYPES

# weight = code³ × _CODE_SCALE
_CODE_SCALE = np.float32(MAX_EDGE_CODE**-3)
# The values of `statuses`, beside 0.
_EXCLUDED = 1
_SELECTED = 2


@compile_inline
def _load_cubed_codes(codes: Array, edge: int) -> Any:
    """Return the edge's weights divided by `_CODE_SCALE`, in both halves of a SIMD vector."""
    cube_roots = load_duplicated_bytes(codes, edge)
    return cube_roots * cube_roots * cube_roots


@compile_kernel
def fill_candidates(
    candidates: Array,
    history: tuple[Array, ...],
    edges: tuple[Array, ...],
    retrieval_weights: Array,
    excluded: tuple[Array, Array],
    tiers: Array,
    popular_items: Array,
    candidate_counts: tuple[int, int, int],
    buffers: tuple[Array, ...],
) -> None:
    """Fill each row with the top items by retrieval score, the history items and popular items.

    The retrieval score is the sum of the signals, weighted by `retrieval_weights`. More popular
    items are appended until the row has `min_candidates`.
    """
    starts, items, item_weights, _, _ = history
    edge_starts, targets, codes = edges
    excluded_starts, excluded_items = excluded
    n_graph_candidates, n_popular_candidates, min_candidates = candidate_counts
    retrieval_scores, statuses, sort_keys = buffers
    type_weights = np.zeros((1, LANES), np.float32)
    for user in range(len(candidates)):
        n_visited = 0
        for row in range(starts[user], starts[user + 1]):
            for edge_type in range(N_EDGE_TYPES):
                type_weights[0, edge_type] = 0
                for weighting in range(len(retrieval_weights)):
                    type_weights[0, edge_type] += (
                        item_weights[row, weighting]
                        * retrieval_weights[weighting, edge_type]
                        * _CODE_SCALE
                    )
            type_weight_lanes = load_lanes(type_weights, 0, 0)
            for edge in range(edge_starts[items[row]], edge_starts[items[row] + 1]):
                term = sum_lanes(type_weight_lanes * _load_cubed_codes(codes, edge))
                target = np.uint32(targets[np.uint64(edge)])
                sort_keys[np.uint64(n_visited)] = target
                n_visited += retrieval_scores[target] == 0
                # A nonzero score marks the item as visited.
                retrieval_scores[target] += term if term else np.float32(1e-30)

        user_excluded_items = excluded_items[excluded_starts[user] : excluded_starts[user + 1]]
        for item in user_excluded_items:
            if item < len(statuses):
                statuses[item] = _EXCLUDED
        n_keys = 0
        for index in range(n_visited):
            item = sort_keys[index]
            if tiers[item] and not statuses[item] and retrieval_scores[item]:
                sort_keys[n_keys] = pack_sort_key(retrieval_scores[item], item)
                n_keys += 1
            retrieval_scores[item] = 0
        n_candidates = partition_largest(sort_keys, n_keys, n_graph_candidates)
        for index in range(n_candidates):
            item = unpack_index(sort_keys[index])
            candidates[user, index] = item
            statuses[item] = _SELECTED

        for item in items[starts[user] : starts[user + 1]]:
            if tiers[item] and not statuses[item]:
                candidates[user, n_candidates] = item
                statuses[item] = _SELECTED
                n_candidates += 1
        n_popular = 0
        for item in popular_items:
            if n_popular >= n_popular_candidates and n_candidates >= min_candidates:
                break
            n_popular += statuses[item] != _EXCLUDED
            if not statuses[item]:
                candidates[user, n_candidates] = item
                n_candidates += 1

        for item in candidates[user, :n_candidates]:
            statuses[item] = 0
        for item in user_excluded_items:
            if item < len(statuses):
                statuses[item] = 0


@compile_kernel
def fill_features(
    features: Array,
    candidates: Array,
    history: tuple[Array, ...],
    edges: tuple[Array, ...],
    item_features: Array,
    time_columns: tuple[int, Array],
    slots: Array,
) -> None:
    """Compute the features of each user's candidates, which are distinct and end at the first −1.

    `time_columns` has the column of `user.last_time`, and those of the items' time features.
    """
    starts, items, item_weights, pair_features, user_features = history
    edge_starts, targets, codes = edges
    last_time_column, item_time_columns = time_columns
    n_signals = item_weights.shape[1] * N_EDGE_TYPES
    user_offset = n_signals + pair_features.shape[1]
    item_offset = user_offset + user_features.shape[1]
    gap_offset = item_offset + item_features.shape[1]
    signal_weights = np.zeros((1, n_signals + LANES), np.float32)
    matching_edges = np.empty(candidates.shape[1] + 1, np.int64)
    for user in range(len(candidates)):
        output = features[user]
        n_candidates = 0
        for item in candidates[user]:
            if item < 0:
                break
            for column in range(user_features.shape[1]):
                output[n_candidates, user_offset + column] = user_features[user, column]
            for column in range(item_features.shape[1]):
                output[n_candidates, item_offset + column] = item_features[item, column]
            for column, time_column in enumerate(item_time_columns):
                gap = user_features[user, last_time_column] - item_features[item, time_column]
                output[n_candidates, gap_offset + column] = gap
            n_candidates += 1
            slots[item] = n_candidates

        for row in range(starts[user], starts[user + 1]):
            source = items[row]
            if slots[source]:
                for column in range(pair_features.shape[1]):
                    output[slots[source] - 1, n_signals + column] = pair_features[row, column]
            for column in range(n_signals):
                signal_weights[0, column] = item_weights[row, column // N_EDGE_TYPES] * _CODE_SCALE
            n_matches = 0
            # Writing every edge is faster than an unpredictable branch.
            for edge in range(edge_starts[source], edge_starts[source + 1]):
                matching_edges[np.uint64(n_matches)] = edge
                n_matches += slots[np.uint32(targets[np.uint64(edge)])] > 0
            for edge in matching_edges[:n_matches]:
                slot = slots[np.uint32(targets[np.uint64(edge)])] - 1
                cubed_codes = _load_cubed_codes(codes, edge)
                for column in range(0, n_signals, LANES):
                    signals = load_lanes(output, slot, column)
                    signals = signals + load_lanes(signal_weights, 0, column) * cubed_codes
                    store_lanes(output, slot, column, signals)
        for item in candidates[user, :n_candidates]:
            slots[item] = 0


@compile_kernel
def fill_top_k(lists: tuple[Array, Array], candidates: Array, scores: Array, tiers: Array) -> None:
    """Write each user's top candidates to `lists`, in descending order of tier and then score."""
    list_items, list_scores = lists
    sort_keys = np.empty(candidates.shape[1], np.int64)
    columns_by_item = np.empty(len(tiers), np.int32)
    for user in range(len(candidates)):
        list_length = 0
        for tier in (2, 1):
            n_keys = 0
            for column, item in enumerate(candidates[user]):
                if item >= 0 and tiers[item] == tier:
                    sort_keys[n_keys] = pack_sort_key(scores[user, column], item)
                    columns_by_item[item] = column
                    n_keys += 1
            n_selected = partition_largest(sort_keys, n_keys, list_items.shape[1] - list_length)
            top_keys = sort_keys[:n_selected]
            top_keys.sort()
            for sort_key in top_keys[::-1]:
                item = unpack_index(sort_key)
                list_items[user, list_length] = item
                list_scores[user, list_length] = scores[user, columns_by_item[item]]
                list_length += 1
