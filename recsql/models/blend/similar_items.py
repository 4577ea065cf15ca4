"""Item similarities from the item graph.

SQL equivalent: sql/store/views/models/blend/similar_items.sql.
"""

from typing import Any

import numpy as np
from scipy import sparse

from recsql.common.scoring_constants import (
    EDGE_TYPES,
    MAX_EDGE_CODE,
    SIMILARITY_CONTENT_OFFSET,
    SIMILARITY_COOCCURRENCE_OFFSET,
    SIMILARITY_EPSILON,
    SIMILARITY_HOPS_WEIGHT,
    SIMILARITY_SUPPORT_EXPONENT,
    SIMILARITY_SUPPORT_OFFSET,
)
from recsql.data.state import ItemEdges
from recsql.kernels import Array
from recsql.kernels.grouping import get_entry_positions


def compute_item_similarities(edges: ItemEdges, items: Array, support: Array) -> Any:
    """Return a sparse row of similarities for each of `items`.

    The similarity is co-occurrence, discounted by the target's support, times content similarity.
    For a new source item it is the content similarity alone. A new target gets at least a fraction
    of the row's maximum co-occurrence. That fraction grows with its content similarity, and is
    divided by the number of new targets that are at least as similar, so they don't fill the list.
    """
    edge_indices, degrees = get_entry_positions(edges.starts, items)
    targets = edges.targets[edge_indices]
    rows = np.repeat(np.arange(len(items)), degrees)
    cube_roots = edges.codes[edge_indices].T / MAX_EDGE_CODE
    weights = dict(zip(EDGE_TYPES, cube_roots * cube_roots * cube_roots, strict=True))
    content_similarity = weights["alike"]
    cooccurrence = (
        weights["together"]
        + weights["near"]
        + SIMILARITY_HOPS_WEIGHT * weights["hops"]
        + SIMILARITY_COOCCURRENCE_OFFSET
    )
    cooccurrence *= (support[targets] + SIMILARITY_SUPPORT_OFFSET) ** SIMILARITY_SUPPORT_EXPONENT

    max_cooccurrence = np.zeros(len(items))
    np.maximum.at(max_cooccurrence, rows, cooccurrence * (support[targets] > 0))
    max_content_similarity = np.full(len(items), SIMILARITY_EPSILON)
    np.maximum.at(max_content_similarity, rows, content_similarity)

    new_edges = np.flatnonzero(support[targets] == 0)
    new_rows = rows[new_edges]
    # These keys sort by row, then by descending content similarity.
    sort_keys = 2 * new_rows + (1 - cube_roots[EDGE_TYPES.index("alike"), new_edges])
    sorted_keys = np.sort(sort_keys)
    row_starts = np.searchsorted(sorted_keys, 2 * new_rows)
    content_ranks = np.searchsorted(sorted_keys, sort_keys, "right") - row_starts
    fractions = (
        content_similarity[new_edges] ** 2 / max_content_similarity[new_rows] / content_ranks
    )
    min_cooccurrence = fractions * max_cooccurrence[new_rows]
    cooccurrence[new_edges] = np.maximum(cooccurrence[new_edges], min_cooccurrence)

    similarities = np.where(
        support[items][rows] > 0,
        cooccurrence * (content_similarity + SIMILARITY_CONTENT_OFFSET),
        content_similarity,
    )
    starts = np.append(0, np.cumsum(degrees))
    return sparse.csr_array((similarities, targets, starts), (len(items), len(support)))
