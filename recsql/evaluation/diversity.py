"""Computes the novelty and the intra-list diversity (`variety`) of a run's lists."""

import numpy as np
from scipy import sparse

from recsql.data.index import Columns, Index
from recsql.evaluation.metrics import DEFAULT_CUTOFF
from recsql.kernels import Array
from recsql.kernels.threads import split_range
from recsql.search import item_similarity
from recsql.store.engine.session import Session

_LIST_BATCH_SIZE = 20_000


def compute_diversity(session: Session, split_id: int, lists: Columns) -> dict[str, float]:
    """Return `novelty_at_10` and, if any item has content features, `variety_at_10`."""
    is_within_cutoff = lists["rank"] <= DEFAULT_CUTOFF
    if not is_within_cutoff.any():
        return {}
    item_counts = session.fetch_arrays("evaluation/item_counts", split_id=split_id)
    items = Index(item_counts["item_key"])
    train_counts = item_counts["n_train"]
    item_indices = items.get_indices(lists["item_key"][is_within_cutoff])
    novelty = np.log2((train_counts.max() + 1) / (train_counts[item_indices] + 1)).mean()
    metrics = {f"novelty_at_{DEFAULT_CUTOFF}": round(float(novelty), 11)}
    item_vectors = item_similarity.build_content_vectors(session, items)
    if item_vectors.nnz:
        list_indices = np.unique(lists["user_key"][is_within_cutoff], return_inverse=True)[1]
        variety = _compute_variety(list_indices, item_indices, item_vectors)
        metrics[f"variety_at_{DEFAULT_CUTOFF}"] = round(variety, 9)
    return metrics


def _compute_variety(
    list_indices: Array, item_indices: Array, item_vectors: sparse.csr_array
) -> float:
    """Return 1 minus the mean cosine similarity of two items in the same list."""
    list_matrix = sparse.csr_array((np.ones(len(item_indices)), (list_indices, item_indices)))
    list_matrix.resize(list_matrix.shape[0], item_vectors.shape[0])
    list_lengths = np.diff(list_matrix.indptr)
    # |Σ v|² is Σ |v|² plus twice the cosine of each pair.
    squared_norm_sum = sum(
        (list_matrix[batch_slice] @ item_vectors).power(2).sum()
        for batch_slice in split_range(len(list_lengths), _LIST_BATCH_SIZE)
    )
    cosine_sum = squared_norm_sum - item_vectors.power(2).sum(axis=1)[item_indices].sum()
    return float(1 - cosine_sum / max(list_lengths @ (list_lengths - 1.0), 1))
