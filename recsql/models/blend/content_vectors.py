"""Vectors of item genres, title words and details, whose dot product is the content similarity."""

from typing import Any

import numpy as np
from scipy import sparse

from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.grouping import compute_group_positions

# The weights of a genre, a word and a detail of equal frequency.
_FEATURE_TYPE_WEIGHTS = 1, 1, 0.5


def build_vectors(interactions: Interactions) -> Any:
    """Return a sparse unit-length row per item, with features weighted by inverse frequency."""
    n_items = interactions.n_items
    matrices = interactions.genres, interactions.words, interactions.details
    blocks = []
    for matrix, type_weight in zip(matrices, _FEATURE_TYPE_WEIGHTS, strict=True):
        if matrix is not None and matrix.nnz:
            inverse_frequencies = np.log(1 + n_items / np.maximum(matrix.sum(axis=0), 1))
            blocks.append(matrix @ sparse.diags_array(type_weight * inverse_frequencies))
    return _normalize_rows(sparse.hstack(blocks or [sparse.csr_array((n_items, 0))], format="csr"))


def build_inverted_index(
    vectors: Any, item_mask: Array, item_counts: Array, tie_breakers: Array, max_items: int
) -> tuple[Array, Array]:
    """Return each feature's `max_items` most popular items in `item_mask`, as CSR arrays."""
    entries = (sparse.diags_array(1.0 * item_mask) @ vectors).tocoo()
    order = np.lexsort((tie_breakers[entries.row], -item_counts[entries.row], entries.col))
    features = entries.col[order]
    items = entries.row[order]
    is_within_limit = compute_group_positions(features) < max_items
    starts = np.searchsorted(features[is_within_limit], np.arange(vectors.shape[1] + 1))
    return starts, items[is_within_limit].astype(np.int32)


def _normalize_rows(matrix: Any) -> Any:
    norms = np.sqrt((matrix * matrix).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(norms, 1e-9)) @ matrix)
