"""The kernel of `reranking.py`: fills each list greedily from the model's ranked items."""

from typing import Any, NamedTuple

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_helper, compile_kernel

# Sentinel ranks: no item is eligible, or the input is too short to determine the next item.
_NO_ELIGIBLE_ITEM = -1
_NEEDS_DEEPER_INPUT = -2


class RerankSettings(NamedTuple):
    page_size: int
    slot_count: int
    max_per_group: int
    max_repeats: int
    group_count: int
    # The value that an item loses at a similarity of 1 to a higher-ranked item.
    similarity_penalty: float
    # Set in the origin of a promoted entry.
    promoted_bit: np.int8


@compile_kernel
def rerank_lists(
    output: tuple[Array, ...],
    input_lists: tuple[Any, ...],
    is_exhaustive: bool,
    candidate_items: tuple[Array, ...],
    max_log_boosts: tuple[float, ...],
    item_arrays: tuple[Any, ...],
    seen_items: tuple[Array, Array],
    settings: RerankSettings,
) -> Array:
    """Write the reranked lists to `output`, and return a mask of the lists that are final.

    `input_lists`, `candidate_items` and `max_log_boosts` are pairs: the value for all the
    candidates, then the value for the promoted ones.

    Args:
        output: The items, scores and origins of a `RankedLists`, as is each of `input_lists`.
        is_exhaustive: Whether `input_lists` contain every candidate.
        item_arrays: The log boosts, and the groups and vectors as CSR arrays.
        seen_items: CSR starts and indices, with a row per list.
    """
    output_items, output_scores, output_origins = output
    main_lists, promoted_lists = input_lists
    log_boosts, groups, vectors = item_arrays
    seen_starts, seen_indices = seen_items
    list_count, length = output_items.shape
    is_final = np.ones(list_count, np.bool_)
    # An item is selected once it counts towards the caps. A promoted item is written later.
    is_selected = np.zeros(len(log_boosts), np.bool_)
    is_written = np.zeros(len(log_boosts), np.bool_)
    cap_counts = np.zeros(settings.group_count + 1, np.int64)
    selected_items = np.empty(length + settings.slot_count, np.int32)
    depth = max(main_lists[0].shape[1], promoted_lists[0].shape[1])
    value_terms = log_boosts, -np.log(np.arange(depth + 1) + 2)
    for row in range(list_count):
        main_items = main_lists[0][row]
        promoted_items = promoted_lists[0][row]
        row_items = output_items[row]
        row_seen_items = seen_indices[seen_starts[row] : seen_starts[row + 1]]
        state = is_selected, is_written, cap_counts, row_seen_items, groups
        similarities = np.zeros(len(main_items))
        compared_counts = np.zeros(len(main_items), np.int64)
        # The ranks of promoted items that are selected but not written. The slice gives the
        # empty list a type.
        pending_ranks = [0][:0]
        row_items[:] = -1
        selected_count = 0
        rank = 0
        for position in range(length):
            page_position = position % settings.page_size
            while page_position == 0 and len(pending_ranks) < settings.slot_count:
                variety = 0.0, row_items[:0], vectors, similarities, compared_counts
                bounds = is_exhaustive, candidate_items[1], max_log_boosts[1]
                rank = _find_best_rank(
                    promoted_items, value_terms, variety, bounds, state, settings, False
                )
                if rank < 0:
                    break
                pending_ranks.append(rank)
                selected_items[selected_count] = promoted_items[rank]
                selected_count += 1
                _update_cap_counts(promoted_items[rank], state, 1)

            # The slots are at the midpoints of equal parts of a page.
            slot_index = settings.slot_count - len(pending_ranks)
            is_slot = len(pending_ranks) > 0 and page_position >= (
                (2 * slot_index + 1) * settings.page_size // (2 * settings.slot_count)
            )
            if rank != _NEEDS_DEEPER_INPUT and not is_slot:
                penalty = settings.similarity_penalty
                variety = penalty, row_items[:position], vectors, similarities, compared_counts
                bounds = is_exhaustive, candidate_items[0], max_log_boosts[0]
                rank = _find_best_rank(
                    main_items, value_terms, variety, bounds, state, settings, True
                )
            if rank == _NEEDS_DEEPER_INPUT or (rank == _NO_ELIGIBLE_ITEM and not pending_ranks):
                is_final[row] = rank != _NEEDS_DEEPER_INPUT
                break

            source_lists = promoted_lists
            origin_bit = settings.promoted_bit
            if is_slot or rank == _NO_ELIGIBLE_ITEM:
                rank = pending_ranks.pop(0)
            elif is_selected[main_items[rank]]:
                # A pending promoted item has the highest value before its slot is reached.
                pending_items = [promoted_items[pending_rank] for pending_rank in pending_ranks]
                rank = pending_ranks.pop(pending_items.index(main_items[rank]))
            else:
                source_lists = main_lists
                origin_bit = np.int8(0)
                selected_items[selected_count] = main_items[rank]
                selected_count += 1
                _update_cap_counts(main_items[rank], state, 1)
            row_items[position] = source_lists[0][row, rank]
            output_scores[row, position] = source_lists[1][row, rank]
            output_origins[row, position] = source_lists[2][row, rank] | origin_bit
            is_written[row_items[position]] = True
        for item in selected_items[:selected_count]:
            _update_cap_counts(item, state, -1)
            is_written[item] = False
    return is_final


@compile_helper
def _find_best_rank(
    ranked_items: Array,
    value_terms: tuple[Array, Array],
    variety: tuple[Any, ...],
    bounds: tuple[Any, ...],
    state: tuple[Any, ...],
    settings: RerankSettings,
    allow_pending: bool,
) -> int:
    """Return the index in `ranked_items` of the eligible item of highest value, or a sentinel."""
    log_boosts, rank_values = value_terms
    penalty, written_items, vectors, similarities, compared_counts = variety
    is_exhaustive, candidate_items, max_log_boost = bounds
    is_selected, is_written = state[:2]
    best_rank = _NO_ELIGIBLE_ITEM
    best_value = -np.inf
    for rank in range(len(ranked_items) + 1):
        rank_value = rank_values[rank]
        if max_log_boost + rank_value <= best_value:
            return best_rank
        if rank == len(ranked_items) or ranked_items[rank] < 0:
            is_exhaustive |= rank < len(ranked_items)
            break
        item = ranked_items[rank]
        value = log_boosts[item] + rank_value
        # The maximum similarity only grows, so its cached value gives an upper bound.
        if value - penalty * similarities[rank] ** 2 <= best_value:
            continue
        if is_selected[item]:
            if is_written[item] or not allow_pending:
                continue
        elif not _is_within_caps(item, state, settings):
            continue
        if penalty:
            for written_item in written_items[compared_counts[rank] :]:
                cosine = _compute_cosine(vectors, item, written_item)
                similarities[rank] = max(similarities[rank], cosine)
            compared_counts[rank] = len(written_items)
            value -= penalty * similarities[rank] ** 2
        if value > best_value:
            best_rank = rank
            best_value = value
    if is_exhaustive:
        return best_rank
    # If the caps exclude every candidate, ranking the whole catalog would not help.
    for item in candidate_items:
        if best_rank >= 0 or (not is_selected[item] and _is_within_caps(item, state, settings)):
            return _NEEDS_DEEPER_INPUT
    return _NO_ELIGIBLE_ITEM


@compile_helper
def _has_item(sorted_items: Array, item: int) -> bool:
    index = np.searchsorted(sorted_items, item)
    return bool(index < len(sorted_items) and sorted_items[index] == item)


@compile_helper
def _is_within_caps(item: int, state: tuple[Any, ...], settings: RerankSettings) -> bool:
    _, _, cap_counts, seen_items, (starts, groups) = state
    for entry in range(starts[item], starts[item + 1]):
        if cap_counts[groups[entry]] >= settings.max_per_group:
            return False
    return cap_counts[-1] < settings.max_repeats or not _has_item(seen_items, item)


@compile_helper
def _update_cap_counts(item: int, state: tuple[Any, ...], delta: int) -> None:
    """Select (`delta` 1) or deselect (-1) `item`. The last count is the number of repeats."""
    is_selected, _, cap_counts, seen_items, (starts, groups) = state
    for entry in range(starts[item], starts[item + 1]):
        cap_counts[groups[entry]] += delta
    cap_counts[-1] += delta * _has_item(seen_items, item)
    is_selected[item] = delta > 0


@compile_helper
def _compute_cosine(vectors: tuple[Array, ...], item: int, other_item: int) -> float:
    starts, features, weights = vectors
    other_entry = starts[other_item]
    other_end = starts[other_item + 1]
    dot_product = 0.0
    for entry in range(starts[item], starts[item + 1]):
        while other_entry < other_end and features[other_entry] < features[entry]:
            other_entry += 1
        if other_entry < other_end and features[other_entry] == features[entry]:
            dot_product += weights[entry] * weights[other_entry]
    return dot_product
