"""Blend's scorer: the item graph yields candidates and signals, and the network scores them.

An item's score does not depend on the other candidates, so filtering changes no score.
SQL equivalent: sql/store/views/models/blend/scorer.sql.
"""

import threading
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from recsql.common.progress import track_progress
from recsql.common.scoring_constants import MAX_EDGE_CODE, N_POPULAR_CANDIDATES
from recsql.data.lists import ScoredLists
from recsql.data.state import ItemEdges, Side, State
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.grouping import get_entry_positions
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.blend import scorer_kernels as kernels
from recsql.models.blend.attribute_terms import AttributeTerms
from recsql.models.blend.feature_names import (
    N_EDGE_TYPES,
    SIGNALS,
    USER_FEATURES,
    list_feature_names,
    reindex_by_name,
)
from recsql.models.blend.history_features import (
    FeatureScales,
    HistoryFeatures,
    compute_history_features,
)
from recsql.models.blend.network import Network
from recsql.models.blend.similar_items import compute_item_similarities
from recsql.models.scorers.base import ScoreExplanation, Scorer
from recsql.models.scorers.top_k import TopKRequest

_CANDIDATES_PER_BATCH = 2**13
# Popular items are first searched in a prefix of this many times the required count.
_POPULAR_PREFIX_FACTOR = 8


class _KernelBuffers(NamedTuple):
    """One thread's work arrays, with an entry per item. The kernels reset them after use."""

    retrieval_scores: Array
    statuses: Array
    sort_keys: Array
    slots: Array


class BlendScorer(Scorer):
    """Retrieves candidates from the item graph, and ranks them with the network."""

    shape = "links"
    is_ranked_in_sql = True
    needs_user_state = False

    def __init__(
        self,
        edges: ItemEdges,
        items: Side,
        scales: FeatureScales,
        retrieval_weights: Array,
        network: Network,
        n_graph_candidates: int,
        pads_candidates: bool = True,
    ) -> None:
        """Create a scorer from fitted parameters.

        Args:
            items: Each item's current popularity as its bias, and its features as its vector.
            retrieval_weights: The weight of each signal in candidate retrieval.
            n_graph_candidates: The number of candidates to retrieve from the graph.
            pads_candidates: Whether popular items pad the candidates to `n_graph_candidates`, so
                that all lists up to that length have the same candidates. False only for runs
                from before schema revision 0003, whose lists padding would change.
        """
        assert items.bias is not None
        assert items.vectors is not None
        self.edges = edges
        self.scales = scales
        self.n_graph_candidates = n_graph_candidates
        self.pads_candidates = pads_candidates
        self.popularity = items.bias.astype(np.float32)
        self.item_features = np.ascontiguousarray(items.vectors, np.float32)
        self.attribute_terms: AttributeTerms | None = None

        item_feature_names = [name for name in network.feature_names if name.startswith("item.")]
        feature_names = list_feature_names(item_feature_names, scales.has_goal)
        self.network = network.reindex_features(feature_names)
        signal_names = network.feature_names[: retrieval_weights.size]
        self.retrieval_weights = reindex_by_name(retrieval_weights.ravel(), signal_names, SIGNALS)
        item_time_columns = np.flatnonzero([name.endswith("_time") for name in item_feature_names])
        self._time_columns = USER_FEATURES.index("user.last_time"), item_time_columns
        self._thread_local = threading.local()

    @property
    def capabilities(self) -> list[str]:
        return ["similar", "explain"]

    @property
    def stable_depth(self) -> float:
        if self.pads_candidates:
            return self.n_graph_candidates
        return min(self.n_graph_candidates, N_POPULAR_CANDIDATES)

    @property
    def attributes(self) -> dict[str, bool]:
        return self.attribute_terms.is_numeric_by_attribute if self.attribute_terms else {}

    def can_score(self, users: Users) -> Array:
        is_scorable = super().can_score(users)
        if self.attribute_terms:
            is_scorable = is_scorable | (self.attribute_terms.encode_users(users).sum(axis=1) > 0)
        return is_scorable

    def get_current_popularity(self) -> Array:
        return self.popularity

    def score(self, users: Users, items: Array) -> Array:
        unique_items, inverse_indices = np.unique(items, return_inverse=True)
        candidates = np.tile(unique_items.astype(np.int32), (len(users), 1))
        history = compute_history_features(users.histories, self.scales)
        return self._score_candidates(users, history, candidates)[:, inverse_indices]

    def _score_candidates(self, users: Users, history: HistoryFeatures, candidates: Array) -> Array:
        scores = self.network.compute_scores(self.compute_features(history, candidates))
        if self.attribute_terms is None:
            return scores
        return self.attribute_terms.adjust_scores(scores, self.popularity, users, candidates)

    def select_top_k(self, users: Users, request: TopKRequest) -> ScoredLists:
        lists = request.create_empty_lists()
        popular_items = self.select_popular_items(request)
        batch_size = 1 + _CANDIDATES_PER_BATCH // max(self.n_graph_candidates, request.n)
        batch_slices = split_range(len(users), batch_size)
        with track_progress("Ranking items", len(batch_slices)) as advance_progress:

            def rank_batch(batch_slice: slice) -> None:
                batch = users[batch_slice]
                batch_request = request[batch_slice]
                history = compute_history_features(batch.histories, self.scales)
                candidates = self.retrieve_candidates(history, batch_request, popular_items)
                if terms := self.attribute_terms:
                    user_features = terms.encode_users(batch)
                    candidates = terms.extend_candidates(candidates, user_features, batch_request)
                scores = self._score_candidates(batch, history, candidates)
                is_cold = batch.histories.user_counts == 0
                if is_cold.any():
                    # An item with no events can be scored only from a history.
                    candidates[is_cold[:, None] & (self.popularity[candidates] == 0)] = -1
                output = lists[batch_slice]
                kernels.fill_top_k((output.items, output.scores), candidates, scores, request.tiers)
                advance_progress(1)

            map_parallel(rank_batch, batch_slices)
        return lists

    def select_popular_items(self, request: TopKRequest) -> Array:
        """Return allowed items by descending popularity: enough for every user, or else all."""
        _, n_popular_candidates, min_candidates = self._get_candidate_counts(request.n)
        max_excluded = request.excluded.user_counts.max(initial=0)
        n_required = max(n_popular_candidates, min_candidates) + max_excluded
        prefix = self._popularity_order[: _POPULAR_PREFIX_FACTOR * n_required]
        allowed_items: Array = prefix[request.tiers[prefix] > 0]
        if len(allowed_items) < n_required:
            allowed_items = self._popularity_order[request.tiers[self._popularity_order] > 0]
        return allowed_items

    @cached_property
    def _popularity_order(self) -> Array:
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)

    def _get_candidate_counts(self, list_length: int) -> tuple[int, int, int]:
        """Return the numbers of graph candidates and popular candidates, and the minimum total."""
        n_graph_candidates = max(self.n_graph_candidates, list_length)
        if self.pads_candidates:
            return n_graph_candidates, N_POPULAR_CANDIDATES, n_graph_candidates
        return n_graph_candidates, max(N_POPULAR_CANDIDATES, list_length), 0

    def retrieve_candidates(
        self, history: HistoryFeatures, request: TopKRequest, popular_items: Array
    ) -> Array:
        """Return one row of candidates per user, padded with −1."""
        candidate_counts = self._get_candidate_counts(request.n)
        n_graph_candidates, n_popular_candidates, _ = candidate_counts
        max_history_length = np.diff(history.starts).max(initial=0)
        max_candidates = n_graph_candidates + n_popular_candidates + max_history_length
        shape = len(history.user_features), min(max_candidates, len(request.tiers))
        candidates = np.full(shape, -1, np.int32)
        buffers = self._get_buffers()
        kernels.fill_candidates(
            candidates,
            tuple(history),
            tuple(self.edges),
            self.retrieval_weights.reshape(-1, N_EDGE_TYPES),
            (request.excluded.starts, request.excluded.items),
            request.tiers,
            popular_items,
            candidate_counts,
            (buffers.retrieval_scores, buffers.statuses, buffers.sort_keys),
        )
        n_used_columns = max(1, (candidates >= 0).any(axis=0).sum())
        return np.ascontiguousarray(candidates[:, :n_used_columns])

    def compute_features(self, history: HistoryFeatures, candidates: Array) -> Array:
        """Return the network's input, with the shape users × candidates × features."""
        features = np.zeros((*candidates.shape, len(self.network.feature_names)), np.float32)
        kernels.fill_features(
            features,
            candidates,
            tuple(history),
            tuple(self.edges),
            self.item_features,
            self._time_columns,
            self._get_buffers().slots,
        )
        return features

    def _get_buffers(self) -> _KernelBuffers:
        if not hasattr(self._thread_local, "buffers"):
            n_items = len(self.popularity)
            self._thread_local.buffers = _KernelBuffers(
                retrieval_scores=np.zeros(n_items, np.float32),
                statuses=np.zeros(n_items, np.int8),
                # The branchless loop in `fill_candidates` writes one entry past the last item.
                sort_keys=np.zeros(n_items + 1, np.int64),
                slots=np.zeros(n_items, np.int32),
            )
        buffers: _KernelBuffers = self._thread_local.buffers
        return buffers

    def explain_score(self, user: Users, item: int) -> ScoreExplanation:
        """Attribute each signal's term to the history items, in proportion to their summands."""
        history = compute_history_features(user.histories, self.scales)
        features = self.compute_features(history, np.array([[item]], np.int32))[0, 0]
        slopes = self.network.compute_slopes(features)

        edge_indices, degrees = get_entry_positions(self.edges.starts, history.items)
        matches = np.flatnonzero(self.edges.targets[edge_indices] == item)
        source_rows = np.searchsorted(np.cumsum(degrees), matches, side="right")
        edge_weights = np.zeros((len(history.items), N_EDGE_TYPES))
        edge_weights[source_rows] = (self.edges.codes[edge_indices[matches]] / MAX_EDGE_CODE) ** 3

        signal_slopes = slopes[: len(SIGNALS)].reshape(-1, N_EDGE_TYPES)
        contributions = ((edge_weights @ signal_slopes.T) * history.item_weights).sum(axis=1)
        is_pair_feature = np.char.startswith(self.network.feature_names, "own.")
        contributions[history.items == item] += slopes[is_pair_feature] @ features[is_pair_feature]
        base = float(self.score(user, np.array([item]))[0, 0] - contributions.sum())
        is_nonzero = contributions != 0
        return ScoreExplanation(history.items[is_nonzero], contributions[is_nonzero], base)

    def compute_similarities(self, items: Array, support: Array) -> Any:
        return compute_item_similarities(self.edges, items, support)

    def state(self) -> State:
        settings = self.scales.to_settings()
        settings["features"] = self.network.feature_names
        settings["n_linked"] = self.n_graph_candidates
        if self.attribute_terms:
            settings["attribute_worth"] = self.attribute_terms.prior_strength
        settings["tops_up"] = self.pads_candidates
        return State(
            settings,
            items=Side(self.popularity, self.item_features),
            arrays=self.network.to_arrays() | {"mix": self.retrieval_weights},
            edges=self.edges,
            effects=self.attribute_terms.effects if self.attribute_terms else None,
        )

    @classmethod
    def restored(cls, state: State) -> Self:
        assert state.edges is not None
        settings = state.settings
        arrays = {name: array.astype(np.float32) for name, array in state.arrays.items()}
        scorer = cls(
            state.edges,
            state.items,
            FeatureScales.from_settings(settings),
            retrieval_weights=arrays["mix"],
            network=Network.from_arrays(settings["features"], arrays),
            n_graph_candidates=settings["n_linked"],
            pads_candidates=settings["tops_up"],
        )
        if state.effects is not None:
            scorer.attribute_terms = AttributeTerms(state.effects, settings["attribute_worth"])
        return scorer
