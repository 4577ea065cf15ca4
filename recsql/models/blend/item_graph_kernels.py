"""The kernels of `item_graph.py`. They compute and prune the edges of a range of source items.

The edges of one source are summed in a sparse accumulator. A function that can add targets to it
takes their count, `n_targets`, and returns the new count.
"""

from typing import Any, NamedTuple

import numpy as np

from recsql.common.scoring_constants import MAX_EDGE_CODE, MAX_EDGE_CODE_CUBED
from recsql.kernels import Array
from recsql.kernels.compiler import compile_helper, compile_inline, compile_kernel
from recsql.kernels.quickselect import pack_sort_key, partition_largest, unpack_index
from recsql.models.blend.feature_names import N_EDGE_TYPES

# The columns of EDGE_TYPES. They are NumPy integers, or numba would compile a helper once for each.
TOGETHER, NEXT, LATER, NEAR, CONTENT, HOPS, MODEL, PROFILE = np.arange(N_EDGE_TYPES)
# The columns of `profiles`, which has one row per content feature.
_SOURCE_PROFILE, _NEIGHBOR_PROFILE = np.arange(2)
# An item's occurrences are sampled down to this number.
_MAX_OCCURRENCES = 1000
# Content similarity is computed for this many top targets per edge of an item's budget.
_SHORTLIST_FACTOR = 3
_EPSILON = 1e-20

# (row starts, column indices, values)
CsrArrays = tuple[Array, Array, Array]
# (slots, targets, sums, sort_keys). `slots[item]` is 1 + the item's row in `sums`, or 0 if it has
# none, and `targets[row]` is the item. `sort_keys` is a buffer for top-k selection.
Accumulator = tuple[Array, Array, Array, Array]
# (edge budgets, edge type weights, tie_breakers, shuffled_items). The last two are a random
# permutation of the items and its inverse.
SelectionRules = tuple[Array, Array, Array, Array]


class OccurrenceIndex(NamedTuple):
    """User histories in time order, and each item's positions in them, in random order."""

    item_starts: Array
    item_positions: Array
    users: Array
    user_starts: Array
    items: Array
    steps: Array
    weights: Array
    # The number of events that are counted on each side of a position.
    window: int


def create_accumulator(n_items: int) -> Accumulator:
    slots, targets = np.zeros((2, n_items), np.int32)
    sums = np.empty((n_items, N_EDGE_TYPES), np.float32)
    return slots, targets, sums, np.empty(n_items, np.int64)


@compile_inline
def _add_weight(
    accumulator: Accumulator, n_targets: int, item: int, edge_type: Any, weight: Any
) -> int:
    slots, targets, sums, _ = accumulator
    target = np.uint32(item)
    if not slots[target]:
        targets[n_targets] = item
        for column in range(N_EDGE_TYPES):
            sums[n_targets, column] = 0
        n_targets += 1
        slots[target] = n_targets
    sums[np.uint32(slots[target] - 1), edge_type] += weight
    return n_targets


@compile_inline
def _compute_priority(sums: Array, row: int, type_scales: Array) -> Any:
    priority = np.float32(0)
    for edge_type in range(N_EDGE_TYPES):
        priority += abs(sums[row, edge_type]) * type_scales[edge_type]
    return priority


@compile_helper
def _select_edges(
    accumulator: Accumulator,
    n_targets: int,
    source: int,
    max_edges: int,
    selection: SelectionRules,
    type_scales: Array,
) -> int:
    """Write the top `max_edges` edges to `sort_keys` and return their count. Ties are random.

    `type_scales` is overwritten with each edge type's weight divided by its largest value.
    """
    _, targets, sums, sort_keys = accumulator
    _, type_weights, tie_breakers, _ = selection
    for edge_type in range(N_EDGE_TYPES):
        type_scales[edge_type] = _EPSILON
    for row in range(n_targets):
        if targets[row] != source:
            for edge_type in range(N_EDGE_TYPES):
                type_scales[edge_type] = max(type_scales[edge_type], abs(sums[row, edge_type]))
    for edge_type in range(N_EDGE_TYPES):
        type_scales[edge_type] = type_weights[edge_type] / type_scales[edge_type]
    n_keys = 0
    for row in range(n_targets):
        priority = _compute_priority(sums, row, type_scales)
        if targets[row] != source and priority > 0:
            sort_keys[n_keys] = pack_sort_key(priority, tie_breakers[targets[row]])
            n_keys += 1
    return partition_largest(sort_keys, n_keys, max_edges)


@compile_helper
def _mark_selected(accumulator: Accumulator, n_selected: int, shuffled_items: Array) -> None:
    """Negate the slots of the items in `sort_keys[:n_selected]`."""
    slots, _, _, sort_keys = accumulator
    for index in range(n_selected):
        slots[shuffled_items[unpack_index(sort_keys[index])]] *= -1


@compile_helper
def _remove_unselected(
    accumulator: Accumulator, n_targets: int, n_selected: int, shuffled_items: Array
) -> int:
    """Remove all targets that are not in `sort_keys[:n_selected]`."""
    slots, targets, sums, _ = accumulator
    n_remaining = 0
    _mark_selected(accumulator, n_selected, shuffled_items)
    for row in range(n_targets):
        item = targets[row]
        is_selected = slots[item] < 0
        slots[item] = 0
        if is_selected:
            for edge_type in range(N_EDGE_TYPES):
                sums[n_remaining, edge_type] = sums[row, edge_type]
            targets[n_remaining] = item
            n_remaining += 1
            slots[item] = n_remaining
    return n_remaining


@compile_helper
def _update_profile(
    profiles: Array, column: Any, content: CsrArrays, item: Any, weight: float
) -> None:
    """Add `weight` × the item's content vector to a profile, or clear its entries if it is 0."""
    starts, features, values = content
    for entry in range(starts[item], starts[item + 1]):
        feature = features[entry]
        profiles[feature, column] = (
            profiles[feature, column] + weight * values[entry] if weight else 0
        )


@compile_helper
def _fill_content_similarities(
    accumulator: Accumulator, row_range: tuple[int, int], profiles: Array, content: CsrArrays
) -> None:
    """Set CONTENT and PROFILE in `row_range` to the target's dot product with each profile."""
    _, targets, sums, _ = accumulator
    starts, features, values = content
    for row in range(row_range[0], row_range[1] if len(features) else 0):
        source_similarity = np.float32(0)
        neighbor_similarity = np.float32(0)
        item = np.uint32(targets[row])
        for entry in range(np.uint64(starts[item]), np.uint64(starts[item + np.uint32(1)])):
            feature = np.uint32(features[entry])
            source_similarity += profiles[feature, _SOURCE_PROFILE] * values[entry]
            neighbor_similarity += profiles[feature, _NEIGHBOR_PROFILE] * values[entry]
        sums[row, CONTENT] = source_similarity
        sums[row, PROFILE] = neighbor_similarity


@compile_helper
def _count_cooccurrences(accumulator: Accumulator, source: int, pairs: tuple[Any, ...]) -> int:
    """Fill an empty accumulator with the edge type TOGETHER."""
    item_starts, item_positions, users, user_starts, items, _, weights, window = pairs
    n_targets = 0
    n_occurrences = item_starts[source + 1] - item_starts[source]
    n_sampled = min(n_occurrences, _MAX_OCCURRENCES)
    for occurrence in range(item_starts[source], item_starts[source] + n_sampled):
        position = item_positions[occurrence]
        user = users[position]
        weight = weights[position] * np.float32(n_occurrences / n_sampled)
        start = max(user_starts[user], min(position - window, user_starts[user + 1] - 2 * window))
        stop = min(user_starts[user + 1], start + 2 * window)
        for target_position in range(np.uint64(start), np.uint64(stop)):
            target = items[target_position]
            n_targets = _add_weight(accumulator, n_targets, target, TOGETHER, weight)
    return n_targets


@compile_helper
def _count_transitions(
    accumulator: Accumulator, n_targets: int, source: int, sequences: tuple[Any, ...], decays: Array
) -> int:
    """Add the edge types NEXT, LATER and NEAR."""
    item_starts, item_positions, users, user_starts, items, steps, weights, window = sequences
    slots, _, sums, _ = accumulator
    n_occurrences = item_starts[source + 1] - item_starts[source]
    n_sampled = min(n_occurrences, _MAX_OCCURRENCES)
    for occurrence in range(item_starts[source], item_starts[source] + n_sampled):
        position = item_positions[occurrence]
        user = users[position]
        source_weight = weights[position] * np.float32(n_occurrences / n_sampled)
        stop = min(user_starts[user + 1], position + 1 + window)
        for target_position in range(position + 1, stop):
            gap = steps[target_position] - steps[position]
            weight = source_weight * weights[target_position]
            if gap >= decays.shape[1]:
                break
            target = items[target_position]
            n_targets = _add_weight(accumulator, n_targets, target, NEXT, weight * decays[0, gap])
            sums[slots[target] - 1, LATER] += weight * decays[1, gap]
            sums[slots[target] - 1, NEAR] += weight * (gap == 0)
        start = max(user_starts[user], position - window)
        for target_position in range(position - 1, start - 1, -1):
            gap = steps[position] - steps[target_position]
            weight = source_weight * weights[target_position]
            if gap >= decays.shape[1]:
                break
            target = items[target_position]
            n_targets = _add_weight(accumulator, n_targets, target, NEAR, weight * decays[2, gap])
    return n_targets


@compile_helper
def _add_items_with_feature(
    accumulator: Accumulator, n_targets: int, feature: int, inverted_index: tuple[Array, Array]
) -> int:
    starts, items = inverted_index
    for entry in range(starts[feature], starts[feature + 1]):
        n_targets = _add_weight(accumulator, n_targets, items[entry], CONTENT, np.float32(0))
    return n_targets


@compile_kernel
def fill_direct_edges(
    output: tuple[Array, Array, Array],
    first_source: int,
    histories: tuple[tuple[Any, ...], tuple[Any, ...], Array, Array],
    content: CsrArrays,
    inverted_index: tuple[Array, Array],
    selection: SelectionRules,
    accumulator: Accumulator,
) -> None:
    """Compute the edge types TOGETHER, NEXT, LATER, NEAR and CONTENT."""
    degrees, edge_targets, edge_weights = output
    pairs, sequences, decays, discounts = histories
    feature_starts, features, _ = content
    budgets, _, _, shuffled_items = selection
    slots, targets, sums, sort_keys = accumulator
    type_scales = np.empty(N_EDGE_TYPES, np.float32)
    profiles = np.zeros((len(inverted_index[0]), 2), np.float32)
    n_edges = 0
    for source in range(first_source, first_source + len(degrees)):
        n_targets = _count_cooccurrences(accumulator, source, pairs)
        n_targets = _count_transitions(accumulator, n_targets, source, sequences, decays)
        for row in range(n_targets):
            for edge_type in range(CONTENT):
                sums[row, edge_type] *= (
                    discounts[source, edge_type] * discounts[targets[row], CONTENT + edge_type]
                )

        budget = budgets[source]
        shortlist_size = _SHORTLIST_FACTOR * budget
        if n_targets > shortlist_size and len(features):
            n_selected = _select_edges(
                accumulator, n_targets, source, shortlist_size, selection, type_scales
            )
            n_targets = _remove_unselected(accumulator, n_targets, n_selected, shuffled_items)
        for entry in range(feature_starts[source], feature_starts[source + 1]):
            feature = features[entry]
            n_targets = _add_items_with_feature(accumulator, n_targets, feature, inverted_index)
        _update_profile(profiles, _SOURCE_PROFILE, content, source, 1.0)
        _fill_content_similarities(accumulator, (0, n_targets), profiles, content)
        _update_profile(profiles, _SOURCE_PROFILE, content, source, 0.0)

        n_selected = _select_edges(accumulator, n_targets, source, budget, selection, type_scales)
        degrees[source - first_source] = n_selected
        for index in range(n_selected):
            target = shuffled_items[unpack_index(sort_keys[index])]
            edge_targets[n_edges] = target
            for edge_type in range(edge_weights.shape[1]):
                edge_weights[n_edges, edge_type] = sums[slots[target] - 1, edge_type]
            n_edges += 1
        for row in range(n_targets):
            slots[targets[row]] = 0


@compile_kernel
def fill_random_walk(
    walk: tuple[Array, Array],
    edges: CsrArrays,
    first_source: int,
    type_weights: Array,
    sort_keys: Array,
) -> None:
    """Convert each source's strongest edges to transition probabilities that sum to 1."""
    neighbors, probabilities = walk
    starts, targets, weights = edges
    max_weights = np.empty(weights.shape[1], np.float32)
    priorities = np.empty(len(sort_keys), np.float32)
    for row in range(len(starts) - 1):
        start = starts[row]
        degree = starts[row + 1] - starts[row]
        for edge_type in range(len(max_weights)):
            max_weights[edge_type] = _EPSILON
            for edge in range(degree):
                weight = weights[start + edge, edge_type]
                max_weights[edge_type] = max(max_weights[edge_type], weight)
        for edge in range(degree):
            priorities[edge] = 0
            for edge_type in range(len(max_weights)):
                weight = weights[start + edge, edge_type]
                priorities[edge] += type_weights[edge_type] * weight / max_weights[edge_type]
            sort_keys[edge] = pack_sort_key(priorities[edge], edge)
        n_selected = partition_largest(sort_keys, degree, neighbors.shape[1])
        total_priority = _EPSILON
        for index in range(n_selected):
            total_priority += priorities[unpack_index(sort_keys[index])]
        for index in range(n_selected):
            selected_edge = unpack_index(sort_keys[index])
            neighbors[first_source + row, index] = targets[start + selected_edge]
            probabilities[first_source + row, index] = priorities[selected_edge] / total_priority


@compile_inline
def _quantize_weight(weight: float) -> int:
    """Return round(MAX_EDGE_CODE × ∛weight). A binary search is faster than the cube root."""
    scaled_weight = abs(weight) * MAX_EDGE_CODE_CUBED
    code = 0
    for bit in (64, 32, 16, 8, 4, 2, 1):
        threshold = code + bit - 0.5
        code += bit * (threshold * threshold * threshold <= scaled_weight)
    return code if weight > 0 else -code


@compile_helper
def _propagate_to_new_items(
    accumulator: Accumulator,
    n_targets: int,
    n_selected: int,
    shuffled_items: Array,
    proxy_weights: CsrArrays,
) -> int:
    """Add each selected edge, weighted, to the new items for which its target is a proxy."""
    slots, _, sums, sort_keys = accumulator
    starts, new_items, weights = proxy_weights
    for index in range(n_selected):
        proxy = shuffled_items[unpack_index(sort_keys[index])]
        for entry in range(starts[proxy], starts[proxy + 1]):
            new_item = new_items[entry]
            n_targets = _add_weight(accumulator, n_targets, new_item, CONTENT, np.float32(0))
            new_item_row = np.uint32(slots[new_item] - 1)
            proxy_row = np.uint32(slots[proxy] - 1)
            for edge_type in range(N_EDGE_TYPES):
                if edge_type != CONTENT and edge_type != PROFILE:
                    sums[new_item_row, edge_type] += weights[entry] * sums[proxy_row, edge_type]
    return n_targets


@compile_helper
def _select_edges_to_new_items(
    accumulator: Accumulator,
    n_targets: int,
    n_selected: int,
    selection: SelectionRules,
    is_new: Array,
    max_edges: int,
    type_scales: Array,
) -> int:
    """Select up to `max_edges` more edges to new items, which other items would outrank.

    Return the total number of selected edges.
    """
    slots, targets, sums, sort_keys = accumulator
    _, _, tie_breakers, shuffled_items = selection
    _mark_selected(accumulator, n_selected, shuffled_items)
    n_keys = 0
    for row in range(n_targets):
        item = targets[row]
        priority = _compute_priority(sums, row, type_scales)
        if slots[item] > 0 and is_new[item] and priority > 0:
            sort_keys[n_selected + n_keys] = pack_sort_key(priority, tie_breakers[item])
            n_keys += 1
        slots[item] = abs(slots[item])
    return n_selected + partition_largest(sort_keys[n_selected:], n_keys, max_edges)


@compile_helper
def _add_third_hop(accumulator: Accumulator, n_targets: int, walk: tuple[Array, Array]) -> int:
    """Extend the most probable two-step walks by one step, as the edge type MODEL."""
    _, targets, sums, sort_keys = accumulator
    neighbors, probabilities = walk
    for row in range(n_targets):
        sort_keys[row] = pack_sort_key(sums[row, HOPS], row)
    for index in range(partition_largest(sort_keys, n_targets, neighbors.shape[1])):
        selected_row = unpack_index(sort_keys[index])
        intermediate = targets[selected_row]
        probability = sums[selected_row, HOPS]
        for column in range(neighbors.shape[1]):
            path_probability = probability * probabilities[intermediate, column]
            target = neighbors[intermediate, column]
            n_targets = _add_weight(accumulator, n_targets, target, MODEL, path_probability)
    return n_targets


@compile_kernel
def fill_final_edges(
    output: tuple[Array, Array, Array],
    first_source: int,
    inputs: tuple[CsrArrays, tuple[Array, Array], CsrArrays, Array],
    content: CsrArrays,
    new_items: tuple[Array, tuple[Array, Array], Array, CsrArrays],
    selection: SelectionRules,
    accumulator: Accumulator,
) -> None:
    """Add the edge types HOPS, MODEL and PROFILE to the direct edges, and quantize the weights.

    `source_discounts` is empty unless the data has no time order. NEXT, LATER and NEAR are then
    unused, and store other values.
    """
    degrees, edge_targets, codes = output
    direct_edges, walk, model_edges, source_discounts = inputs
    direct_starts, direct_targets, direct_weights = direct_edges
    neighbors, probabilities = walk
    model_starts, model_targets, model_weights = model_edges
    feature_starts, features, _ = content
    is_new, inverted_index, new_item_budgets, proxy_weights = new_items
    budgets, _, tie_breakers, shuffled_items = selection
    slots, targets, sums, sort_keys = accumulator
    content_type_weights = (np.arange(N_EDGE_TYPES) == CONTENT).astype(np.float32)
    content_selection = budgets, content_type_weights, tie_breakers, shuffled_items
    type_scales = np.empty(N_EDGE_TYPES, np.float32)
    profiles = np.zeros((len(inverted_index[0]), 2), np.float32)
    n_edges = 0
    for source in range(first_source, first_source + len(degrees)):
        if not budgets[source]:
            continue
        source_row = source - first_source

        # Accumulate the weights of all edge types.
        n_targets = 0
        for edge in range(direct_starts[source_row], direct_starts[source_row + 1]):
            n_targets = _add_weight(
                accumulator, n_targets, direct_targets[edge], TOGETHER, np.float32(0)
            )
            for edge_type in range(direct_weights.shape[1]):
                sums[n_targets - 1, edge_type] = direct_weights[edge, edge_type]
        for edge in range(model_starts[source], model_starts[source + 1]):
            n_targets = _add_weight(
                accumulator, n_targets, model_targets[edge], MODEL, model_weights[edge]
            )
        for entry in range(feature_starts[source], feature_starts[source + 1]):
            feature = features[entry]
            n_targets = _add_items_with_feature(accumulator, n_targets, feature, inverted_index)
        _update_profile(profiles, _SOURCE_PROFILE, content, source, 1.0)
        for index in range(neighbors.shape[1]):
            neighbor = np.int64(neighbors[source, index])
            probability = probabilities[source, index]
            if not probability:
                continue
            _update_profile(profiles, _NEIGHBOR_PROFILE, content, neighbor, np.float64(probability))
            for column in range(neighbors.shape[1]):
                path_probability = probability * probabilities[neighbor, column]
                n_targets = _add_weight(
                    accumulator, n_targets, neighbors[neighbor, column], HOPS, path_probability
                )
        if not len(model_targets):
            n_targets = _add_third_hop(accumulator, n_targets, walk)
        _fill_content_similarities(accumulator, (0, n_targets), profiles, content)

        # Select the top edges, then the edges to new items.
        source_selection = content_selection if is_new[source] else selection
        n_selected = _select_edges(
            accumulator, n_targets, source, budgets[source], source_selection, type_scales
        )
        first_added_row = n_targets
        n_targets = _propagate_to_new_items(
            accumulator, n_targets, n_selected, shuffled_items, proxy_weights
        )
        _fill_content_similarities(accumulator, (first_added_row, n_targets), profiles, content)
        _update_profile(profiles, _SOURCE_PROFILE, content, source, 0.0)
        for index in range(neighbors.shape[1]):
            neighbor = np.int64(neighbors[source, index])
            _update_profile(profiles, _NEIGHBOR_PROFILE, content, neighbor, 0.0)
        if slots[source]:
            for edge_type in range(N_EDGE_TYPES):
                sums[slots[source] - 1, edge_type] = 0
        new_item_budget = new_item_budgets[source]
        n_selected = _select_edges_to_new_items(
            accumulator, n_targets, n_selected, selection, is_new, new_item_budget, type_scales
        )

        # Write the quantized edges, and reset the accumulator.
        degrees[source_row] = n_selected
        for index in range(n_selected):
            target = shuffled_items[unpack_index(sort_keys[index])]
            edge_targets[n_edges] = target
            target_row = slots[target] - 1
            for edge_type in range(N_EDGE_TYPES):
                weight = np.float64(sums[target_row, edge_type])
                codes[n_edges, edge_type] = _quantize_weight(weight)
            if len(source_discounts):
                discounted_weight = sums[target_row, HOPS] * source_discounts[source]
                codes[n_edges, NEAR] = _quantize_weight(discounted_weight)
                # Cube roots let the network distinguish many weak edges from one strong edge.
                codes[n_edges, NEXT] = _quantize_weight(codes[n_edges, TOGETHER] / MAX_EDGE_CODE)
                codes[n_edges, LATER] = _quantize_weight(codes[n_edges, HOPS] / MAX_EDGE_CODE)
            n_edges += 1
        for row in range(n_targets):
            slots[targets[row]] = 0
