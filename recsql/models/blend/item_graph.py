"""A sparse directed graph of items. Each edge has one weight per edge type:

    together  co-occurrence: Σ over common users of their item count^−½
    next      transitions from source to target, with a half-life of one time step
    later     the same, with a half-life of five time steps
    near      occurrences of the target in the same time step or shortly before
    alike     the cosine of the two content vectors (`content_vectors.py`)
    hops      the probability of a two-step random walk along the strongest edges
    modelled  the EASE weight if a few thousand items have most of the events, else a three-step
              walk. With a goal, the conversion weight (`conversions.py`)
    profile   the target's content similarity to the source's strongest neighbors

The four counts are divided by powers of both items' popularity. If no user has two time steps,
next and later hold cube roots of together and hops instead, and near holds hops divided by the
square root of the source's popularity, since a rare item is more informative.

A new item has no events. Apart from alike and profile, an edge to it is a weighted mean of the
edges to its most similar items, its proxies. Its outgoing edges are chosen by content similarity.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from recsql.data.interactions import Interactions
from recsql.data.state import ItemEdges
from recsql.kernels import Array
from recsql.kernels.grouping import compute_group_positions, group_rows, to_csr_arrays
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.blend import content_vectors, conversions
from recsql.models.blend import item_graph_kernels as kernels
from recsql.models.blend.feature_names import N_EDGE_TYPES
from recsql.models.blend.history_features import compute_time_steps
from recsql.models.blend.item_graph_kernels import CsrArrays, OccurrenceIndex
from recsql.models.ease import EASE


class _Degrees(NamedTuple):
    # The number of edges per square root of an item's count.
    edge_factor: int
    # The number of neighbors per item in the random walk.
    walk_degree: int


class _GraphLimits(NamedTuple):
    """The limits on the computation per item."""

    edge_budgets: Array
    walk_degree: int
    cooccurrence_window: int
    transition_window: int
    # The length limit of a feature's entry in the inverted index.
    items_per_feature: int


_N_TASKS = 32
# A catalog with a long tail needs more edges.
_DENSE_DEGREES = _Degrees(edge_factor=16, walk_degree=50)
_SPARSE_DEGREES = _Degrees(edge_factor=90, walk_degree=64)
# Above this mean history length, a history reaches enough candidates with fewer edges per item.
_LONG_HISTORY_LENGTH = 50
# The number of events that are counted on each side of an event.
_COOCCURRENCE_WINDOW = 100
_TRANSITION_WINDOW = 60
# The total edge budget is proportional to the number of items, within these bounds.
_MEAN_EDGES_PER_ITEM = 50
_TOTAL_BUDGET_BOUNDS = 14_000_000, 25_000_000
_MAX_WALK_PATHS = 400_000_000
_ITEMS_PER_FEATURE = 100
# In addition to its budget, an item gets a third as many edges to new items, up to this number.
_MAX_EDGES_TO_NEW_ITEMS = 30
# A new item has this many proxies, weighted by this power of their similarity.
_N_PROXIES = 10
_PROXY_EXPONENT = 4
# An item is a proxy only for the new items in which it has the largest weight.
_MAX_NEW_ITEMS_PER_PROXY = 30
# The weight of each edge type in selecting an item's edges, and in selecting its walk neighbors.
_EDGE_TYPE_WEIGHTS = np.array([1, 1, 1, 0.5, 0.5, 1, 1, 0.5], np.float32)
_WALK_TYPE_WEIGHTS = np.array([1, 1, 1, 1, 0.3], np.float32)
# Exponents of the popularity discount.
_SOURCE_EXPONENT = 0.5
_TARGET_EXPONENT = 0.3
# The data is dense if its `_EASE_ITEMS` most popular items have this fraction of the events.
_EASE_ITEMS = 2000
_DENSE_FRACTION = 0.6
_EASE_NEIGHBORS = 200
_UNLIMITED_BYTES = 2**62
# Scaling up the weights of the type `modelled` reduces their quantization error.
_MODEL_WEIGHT_SCALE = 4
# One row each for next, later and near, indexed by the number of time steps between two events.
_TRANSITION_DECAYS = np.exp2(-np.arange(-1, 20) / np.array([[1], [5], [1.5]])).astype(np.float32)
_TRANSITION_DECAYS[:, 0] = 0, 0, 1


def build_edges(
    interactions: Interactions,
    max_edges: int,
    rng: np.random.Generator,
    is_source: Array | bool = True,
) -> ItemEdges:
    """Build the item graph.

    Args:
        max_edges: The maximum edge budget of an item.
        is_source: A mask of the items that get outgoing edges.
    """
    n_items = interactions.n_items
    item_counts = interactions.item_counts
    is_new = item_counts == 0
    limits = _compute_limits(interactions, max_edges)
    budgets = limits.edge_budgets
    new_item_budgets = np.minimum(-(-budgets // 3), min(_MAX_EDGES_TO_NEW_ITEMS, is_new.sum()))
    shuffled_items = rng.permutation(n_items).astype(np.int32)
    tie_breakers = np.argsort(shuffled_items).astype(np.int32)

    vectors = content_vectors.build_vectors(interactions)
    content = to_csr_arrays(vectors)
    known_item_index, new_item_index = (
        content_vectors.build_inverted_index(
            vectors, item_mask, item_counts, tie_breakers, limits.items_per_feature
        )
        for item_mask in (~is_new, is_new)
    )

    pair_rng, sequence_rng = rng.spawn(2)
    indexing_jobs = [
        partial(_index_pairs, interactions, limits.cooccurrence_window, pair_rng),
        partial(_index_sequences, interactions, limits.transition_window, sequence_rng),
    ]
    pairs, sequences = map_parallel(lambda job: job(), indexing_jobs)
    discounts = _compute_popularity_discounts(pairs, sequences)
    histories = tuple(pairs), tuple(sequences), _TRANSITION_DECAYS, discounts
    source_slices = split_range(n_items, -(-n_items // _N_TASKS))
    walk_shape = n_items, limits.walk_degree
    walk = np.zeros(walk_shape, np.int32), np.zeros(walk_shape, np.float32)

    def allocate_edges(sources: slice, n_types: int, dtype: Any) -> tuple[Array, Array, Array]:
        capacity = (budgets + new_item_budgets)[sources].sum()
        degrees = np.zeros(len(budgets[sources]), np.int64)
        return degrees, np.empty(capacity, np.int32), np.empty((capacity, n_types), dtype)

    def compute_direct_edges(sources: slice) -> CsrArrays:
        """Compute the edge types that precede `hops`, and fill these sources' rows of `walk`."""
        output = allocate_edges(sources, int(kernels.HOPS), np.float32)
        accumulator = kernels.create_accumulator(n_items)
        selection = budgets, _EDGE_TYPE_WEIGHTS, tie_breakers, shuffled_items
        kernels.fill_direct_edges(
            output, sources.start, histories, content, known_item_index, selection, accumulator
        )
        degrees, targets, weights = output
        edges = np.append(0, np.cumsum(degrees)), targets, weights
        *_, sort_keys = accumulator
        kernels.fill_random_walk(walk, edges, sources.start, _WALK_TYPE_WEIGHTS, sort_keys)
        return edges

    direct_edges = dict(enumerate(map_parallel(compute_direct_edges, source_slices)))
    model_weights = to_csr_arrays(_compute_model_weights(interactions, rng))
    proxy_weights = _compute_proxy_weights(walk, np.flatnonzero(is_new), tie_breakers)
    new_items = is_new, new_item_index, new_item_budgets, to_csr_arrays(proxy_weights)
    final_selection = budgets * is_source, _EDGE_TYPE_WEIGHTS, tie_breakers, shuffled_items
    has_sequences = len(sequences.items) > 0
    source_discounts = np.zeros(0) if has_sequences else np.maximum(item_counts, 1) ** -0.5

    def compute_final_edges(task_index: int) -> tuple[Array, ...]:
        sources = source_slices[task_index]
        output = allocate_edges(sources, N_EDGE_TYPES, np.int8)
        accumulator = kernels.create_accumulator(n_items)
        inputs = direct_edges.pop(task_index), walk, model_weights, source_discounts
        kernels.fill_final_edges(
            output, sources.start, inputs, content, new_items, final_selection, accumulator
        )
        degrees, targets, codes = output
        n_edges = degrees.sum()
        return degrees, targets[:n_edges], codes[:n_edges]

    task_outputs = map_parallel(compute_final_edges, range(len(source_slices)))
    degrees, targets, codes = map(np.concatenate, zip(*task_outputs, strict=True))
    return ItemEdges(np.append(0, np.cumsum(degrees)), targets, codes)


def compute_edge_budgets(item_counts: Array, max_edges: int) -> Array:
    """Return each item's maximum out-degree. A popular item has more data, so it gets more."""
    n_items = len(item_counts)
    edge_factor = _select_degrees(item_counts).edge_factor
    unscaled = np.minimum(edge_factor * np.sqrt(item_counts + 1), min(max_edges, n_items))
    total_budget = np.clip(_MEAN_EDGES_PER_ITEM * n_items, *_TOTAL_BUDGET_BOUNDS)
    budgets: Array = np.ceil(unscaled * min(1, total_budget / unscaled.sum())).astype(np.int64)
    return budgets


def _compute_limits(interactions: Interactions, max_edges: int) -> _GraphLimits:
    """Return the limits, which are all reduced for long histories in a sparse catalog."""
    item_counts = interactions.item_counts
    budgets = compute_edge_budgets(item_counts, max_edges)
    edge_factor, walk_degree = _select_degrees(item_counts)
    n_active_users = max(int(np.count_nonzero(interactions.user_counts)), 1)
    mean_history_length = len(interactions) / n_active_users
    scale = 1.0
    if mean_history_length > _LONG_HISTORY_LENGTH and not _is_dense(item_counts):
        min_scale = _DENSE_DEGREES.edge_factor / edge_factor
        scale = max(_LONG_HISTORY_LENGTH / mean_history_length, min_scale)
        scaled_budgets = np.ceil(scale * edge_factor * np.sqrt(item_counts + 1))
        budgets = np.minimum(budgets, scaled_budgets.astype(np.int64))
    max_walk_degree = int((_MAX_WALK_PATHS / interactions.n_items) ** 0.5)
    return _GraphLimits(
        edge_budgets=budgets,
        walk_degree=min(round(walk_degree * scale**0.75), max_walk_degree),
        cooccurrence_window=round(_COOCCURRENCE_WINDOW * scale**0.5),
        transition_window=round(_TRANSITION_WINDOW * scale**0.5),
        items_per_feature=round(_ITEMS_PER_FEATURE * scale**0.5),
    )


def _compute_proxy_weights(walk: tuple[Array, Array], new_items: Array, tie_breakers: Array) -> Any:
    """Return a sparse items × items matrix of each proxy's (row) weight in a new item (column)."""
    neighbors, probabilities = walk
    top_columns = np.argsort(-probabilities[new_items], axis=1, kind="stable")[:, :_N_PROXIES]
    proxies = np.take_along_axis(neighbors[new_items], top_columns, 1)
    weights = np.take_along_axis(probabilities[new_items], top_columns, 1) ** _PROXY_EXPONENT
    rows, columns = np.nonzero(weights)
    weights = weights[rows, columns] / weights.sum(axis=1)[rows]
    proxies = proxies[rows, columns]
    order = np.lexsort((tie_breakers[new_items[rows]], -weights, proxies))
    selected = order[compute_group_positions(proxies[order]) < _MAX_NEW_ITEMS_PER_PROXY]
    coordinates = proxies[selected], new_items[rows[selected]]
    n_items = len(tie_breakers)
    return sparse.csr_array((weights[selected], coordinates), (n_items, n_items))


def _is_dense(item_counts: Array) -> bool:
    return bool(np.sort(item_counts)[-_EASE_ITEMS:].sum() >= _DENSE_FRACTION * item_counts.sum())


def _select_degrees(item_counts: Array) -> _Degrees:
    return _DENSE_DEGREES if _is_dense(item_counts) else _SPARSE_DEGREES


def _compute_model_weights(interactions: Interactions, rng: np.random.Generator) -> Any:
    """Return the weights of the edge type `modelled`. An empty matrix selects a three-step walk."""
    if interactions.goals is not None:
        return _MODEL_WEIGHT_SCALE * conversions.compute_conversion_weights(interactions, rng)
    if not _is_dense(interactions.item_counts):
        return sparse.csr_array((interactions.n_items, interactions.n_items))
    model = EASE(max_items=_EASE_ITEMS, neighbors=_EASE_NEIGHBORS)
    model = model.resolve_options(interactions, _UNLIMITED_BYTES)
    return _MODEL_WEIGHT_SCALE * model.compute_weights(interactions)


def _index_pairs(
    interactions: Interactions, window: int, rng: np.random.Generator
) -> OccurrenceIndex:
    """Index one row per user and item, for co-occurrence counts."""
    assert interactions.ages is not None
    user_counts = interactions.user_counts
    weights = np.repeat(np.maximum(user_counts, 1) ** -0.5, user_counts)
    user_mask = np.ones(interactions.n_users, bool)
    return _index_occurrences(interactions, interactions.ages, weights, user_mask, window, rng)


def _index_sequences(
    interactions: Interactions, window: int, rng: np.random.Generator
) -> OccurrenceIndex:
    """Index the events of the users with more than one time step, for transition counts."""
    events, timestamps_us = interactions.timeline
    steps, step_sizes = compute_time_steps(events.starts, timestamps_us)
    has_multiple_steps = np.bincount(events.users, steps, events.n_users) > 0
    return _index_occurrences(events, steps, step_sizes**-0.25, has_multiple_steps, window, rng)


def _index_occurrences(
    interactions: Interactions,
    recency_ranks: Array,
    weights: Array,
    user_mask: Array,
    window: int,
    rng: np.random.Generator,
) -> OccurrenceIndex:
    """Sort each history by time. Ties are shuffled, so that a window is an unbiased sample."""
    users = interactions.users
    order = rng.permutation(np.flatnonzero(user_mask[users]))
    # Counting sort is stable, so the last key is the primary one.
    for sort_keys in (recency_ranks.max(initial=0) - recency_ranks, users):
        order = order[group_rows(sort_keys[order], sort_keys.max(initial=0) + 1)[1]]
    users = users[order]
    items = interactions.items[order]
    shuffled_positions = rng.permutation(len(order))
    item_starts, item_order = group_rows(items[shuffled_positions], interactions.n_items)
    return OccurrenceIndex(
        item_starts=item_starts,
        item_positions=shuffled_positions[item_order],
        users=users,
        user_starts=np.searchsorted(users, np.arange(interactions.n_users + 1, dtype=np.int32)),
        items=items,
        steps=-recency_ranks[order],
        weights=weights[order].astype(np.float32),
        window=window,
    )


def _compute_popularity_discounts(pairs: OccurrenceIndex, sequences: OccurrenceIndex) -> Array:
    """Return each item's factors for the four counted edge types: as source, then as target."""
    # The magnitudes bring the weights of each type to between 0 and 1.
    counted_types = (pairs, pairs.weights.mean()), (sequences, 2), (sequences, 4), (sequences, 4)
    columns = []
    for exponent in (_SOURCE_EXPONENT, _TARGET_EXPONENT):
        for occurrences, magnitude in counted_types:
            counts = np.diff(occurrences.item_starts) + 1
            mean_count = np.average(counts, weights=counts)
            columns.append((counts / mean_count) ** -exponent / (mean_count * magnitude) ** 0.5)
    return np.column_stack(columns).astype(np.float32)
