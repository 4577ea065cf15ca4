"""Lists complements: dissimilar items that share orders more often than expected by chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from recsql.common.rows import Rows
from recsql.data.index import Columns, Index
from recsql.kernels import Array
from recsql.recommend import ranked_lists
from recsql.recommend.batches import CountBatch, ItemScores
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.pipeline import run_pipeline
from recsql.recommend.request import ListRequest
from recsql.store.database_file import DatabaseFile
from recsql.store.event_log import build_goal_events_query

# Added to each item's total order weight, so that a single shared order scores low.
_SHRINKAGE = 3
# A higher exponent ranks dissimilar items further above similar ones.
_DISSIMILARITY_EXPONENT = 4
_MIN_DISSIMILARITY = 0.1


class CoPurchases:
    """Lists the complements of items. It needs no run."""

    run_id = None

    def __init__(self, file: DatabaseFile) -> None:
        with file.read() as session:
            self._candidate_cache = CandidateCache.load(file, session)
            events = build_goal_events_query(session)
            order_lines = session.fetch_arrays("recommend/orders", events=events)
        self.catalog = self._candidate_cache.catalog
        self.titles = self.catalog.titles_by_id
        item_vectors = self._candidate_cache.load_item_vectors()
        self._order_matrix = OrderMatrix(order_lines, self.catalog.items, item_vectors)

    def list_similar_items(self, item_id: str, request: ListRequest) -> Rows:
        _, columns = self.rank_for_items([item_id], request)
        return Rows.from_arrays(columns)

    def rank_for_items(
        self, item_ids: Sequence[str], request: ListRequest
    ) -> tuple[Array, Columns]:
        """List, for each item, the complements of that item together with the request's cart."""
        cart = self.catalog.get_indices(request.cart or ())
        if request.cart:
            request = request.merge_options(exclude=request.cart)
        batch = CountBatch(
            self.catalog.get_indices(item_ids),
            lambda item: self._order_matrix.score_complements(np.append(cart, item)),
        )
        lists = run_pipeline(batch, request, self._candidate_cache)
        return ranked_lists.to_columns(lists, self.catalog, request, "similarity")


class OrderMatrix:
    """The sparse matrix of orders by items, and its weighted transpose.

    Args:
        order_lines: The columns of sql/recommend/orders.sql.
        items: The catalog's item keys.
        item_vectors: A sparse row per item, whose dot products are the similarities.
    """

    def __init__(self, order_lines: Columns, items: Index, item_vectors: Any) -> None:
        self._item_vectors = item_vectors
        item_indices = items.get_indices(order_lines["item_key"])
        is_known = item_indices >= 0
        order_ids, order_indices = np.unique(order_lines["order_id"][is_known], return_inverse=True)
        entries = np.ones(len(order_indices), bool), (order_indices, item_indices[is_known])
        self._orders = sparse.csr_array(entries, (len(order_ids), len(items)))
        self._order_sizes = np.diff(self._orders.indptr)

        user_keys = np.zeros(len(order_ids), np.int64)
        user_keys[order_indices] = order_lines["user_key"][is_known]
        pair_keys = np.repeat(user_keys << 32, self._order_sizes) | self._orders.indices
        _, pair_indices, pair_counts = np.unique(pair_keys, return_inverse=True, return_counts=True)
        # An entry weighs less in a large order, and if its user orders the item repeatedly.
        entry_order_sizes = np.repeat(self._order_sizes, self._order_sizes)
        self._orders.data = (entry_order_sizes * pair_counts[pair_indices]) ** -0.5
        self._weighted_item_orders = self._orders.T.tocsr()
        self._orders.data = np.ones(len(pair_keys))
        self._item_weights = self._weighted_item_orders.sum(axis=1)
        self._order_counts = np.diff(self._weighted_item_orders.indptr)

    def score_complements(self, cart: Array) -> ItemScores:
        """Score the items that share an order with any item index in `cart`. -1 is ignored."""
        cart = np.unique(cart[cart >= 0])
        if not len(cart):
            return np.zeros(0, np.int32), np.zeros(0)
        item_arrays, score_arrays = zip(*map(self._score_co_occurrences, cart), strict=True)
        items = np.concatenate(item_arrays)
        is_outside_cart = ~np.isin(items, cart)
        scores = np.concatenate(score_arrays)[is_outside_cart]
        complements, complement_indices = np.unique(items[is_outside_cart], return_inverse=True)
        cart_vectors = self._item_vectors[cart].toarray()
        similarities = (self._item_vectors[complements] @ cart_vectors.T).max(axis=1)
        multipliers = np.maximum(1 - similarities, _MIN_DISSIMILARITY) ** _DISSIMILARITY_EXPONENT
        return complements, np.bincount(complement_indices, scores, len(complements)) * multipliers

    def _score_co_occurrences(self, item: int) -> ItemScores:
        """Return the observed minus the expected co-occurrences with `item`, normalized."""
        item_orders = self._weighted_item_orders[item : item + 1]
        co_occurrences = item_orders @ self._orders
        other_items = co_occurrences.indices
        # The chance rate is the item's fraction of the orders or, if larger, of the other lines.
        order_fraction = self._item_weights[item] / len(self._order_sizes)
        other_line_counts = self._order_sizes[item_orders.indices] - 1
        line_fraction = item_orders.data @ other_line_counts / self._orders.nnz
        expected = self._order_counts[other_items] * max(order_fraction, line_fraction)
        norms = np.sqrt(
            (self._item_weights[item] + _SHRINKAGE) * (self._item_weights[other_items] + _SHRINKAGE)
        )
        return other_items, (co_occurrences.data - expected) / norms
