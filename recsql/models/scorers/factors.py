"""The scorer of all models that consist of biases and latent factors."""

from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import numpy as np

from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.state import Side, State
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.scorers.base import Scorer, to_full_csr
from recsql.models.scorers.fold_in import FoldIn
from recsql.models.scorers.history_map import HistoryMap
from recsql.models.scorers.history_weights import HistoryWeights
from recsql.models.scorers.top_k import TopKRequest, fill_lists, rank_user_blocks, sort_items

_PAIR_BATCH_SIZE = 2**12
_NOISE_SAMPLE_SIZE = 200_000
# The lower bound of the noise variance, as a fraction of the variance of the ratings.
_MIN_NOISE_FRACTION = 0.1


class FactorScorer(Scorer):
    """Scores a pair as intercept + user bias + item bias + user vector · item vector.

    Args:
        user_vectors: An array of users × factors.
        item_vectors: An array of items × factors.
        user_bias: One value per user. The default is 0.
        item_bias: One value per item. The default is 0.
        intercept: A constant that is added to every score.
        fold_in: Computes the vector and bias of a user with a new history. By default it is
            estimated from the training users.
        variances: A variance per user and one per item. Their sum is a rating's variance.
    """

    shape = "factors"
    is_ranked_in_sql = True

    def __init__(
        self,
        user_vectors: Array,
        item_vectors: Array,
        user_bias: Array | None = None,
        item_bias: Array | None = None,
        intercept: float = 0.0,
        *,
        fold_in: FoldIn | HistoryMap | None = None,
        variances: tuple[Array, Array] | None = None,
    ) -> None:
        if user_bias is None:
            user_bias = np.zeros(len(user_vectors))
        if item_bias is None:
            item_bias = np.zeros(len(item_vectors))
        self.user_vectors = _to_float32(user_vectors)
        self.item_vectors = _to_float32(item_vectors)
        self.user_bias = _to_float32(user_bias)
        self.item_bias = _to_float32(item_bias)
        self.intercept = float(intercept)
        self.fold_in = fold_in
        self.variances = variances

    @classmethod
    def from_biases(
        cls, user_bias: Array, item_bias: Array, intercept: float, fold_in: FoldIn | None = None
    ) -> FactorScorer:
        user_vectors = np.zeros((len(user_bias), 0))
        item_vectors = np.zeros((len(item_bias), 0))
        return cls(user_vectors, item_vectors, user_bias, item_bias, intercept, fold_in=fold_in)

    @property
    def capabilities(self) -> list[str]:
        return ["similar"] if self.item_vectors.shape[1] else []

    def predict(self, users: Array, items: Array) -> Array:
        """Return the unclipped score of each pair of a training user and an item.

        Args:
            users: The user index of each pair.
            items: The item index of each pair.
        """
        return self._compute_pair_scores(self.user_bias, self.user_vectors, users, items)

    def score_pairs(self, users: Users, user_indices: Array, items: Array) -> Array:
        user_bias, user_vectors = self._compute_user_factors(users)
        return self._compute_pair_scores(user_bias, user_vectors, user_indices, items)

    def estimate_uncertainty(self, users: Users, user_indices: Array, items: Array) -> Array | None:
        if self.variances is None:
            return None
        user_variances, item_variances = self.variances
        training_indices = users.training_indices[user_indices]
        stds: Array = np.sqrt(user_variances[training_indices] + item_variances[items])
        return stds

    def score(self, users: Users, items: Array) -> Array:
        scores: Array = self._build_user_matrix(users) @ self._item_matrix[:, items]
        return scores

    def select_top_k(self, users: Users, request: TopKRequest) -> ScoredLists:
        user_matrix = self._build_user_matrix(users)
        if self.item_vectors.shape[1]:
            return rank_user_blocks(
                lambda user_slice: user_matrix[user_slice] @ self._item_matrix, request
            )
        # Without factors, all users have the same item order.
        lists = request.create_empty_lists()
        item_order = sort_items(self.item_bias, request.tiers)
        shared_list = ScoredLists(item_order[None], self.item_bias[item_order][None])
        fill_lists(lists, shared_list, request.tiers > 0, request.excluded)
        return ScoredLists(lists.items, lists.scores + user_matrix[:, -1:])

    def compute_similarities(self, items: Array, support: Array) -> Any:
        return to_full_csr(self._unit_item_vectors[items] @ self._unit_item_vectors.T)

    @cached_property
    def _unit_item_vectors(self) -> Array:
        """The item vectors normalized to length 1. A zero vector becomes NaN."""
        with np.errstate(invalid="ignore"):
            norms = np.linalg.norm(self.item_vectors, axis=1)
            unit_vectors: Array = self.item_vectors / norms[:, None]
        return unit_vectors

    def _compute_pair_scores(
        self, user_bias: Array, user_vectors: Array, user_indices: Array, items: Array
    ) -> Array:
        scores: Array = user_bias[user_indices].astype(np.float64) + self.item_bias[items]

        def add_dot_products(pair_slice: slice) -> None:
            scores[pair_slice] += np.einsum(
                "ij,ij->i",
                user_vectors[user_indices[pair_slice]],
                self.item_vectors[items[pair_slice]],
            )

        if user_vectors.shape[1]:
            map_parallel(add_dot_products, split_range(len(user_indices), _PAIR_BATCH_SIZE))
        return scores + self.intercept

    @cached_property
    def _item_matrix(self) -> Array:
        """One column (vector, bias, 1) per item, so that one matrix product gives the scores."""
        return np.vstack([self.item_vectors.T, self.item_bias, np.ones_like(self.item_bias)])

    def _build_user_matrix(self, users: Users) -> Array:
        """Return one row (vector, 1, bias + intercept) per user."""
        bias, vectors = self._compute_user_factors(users)
        return np.column_stack([vectors, np.ones_like(bias), bias + np.float32(self.intercept)])

    def _compute_user_factors(self, users: Users) -> tuple[Array, Array]:
        """Return the biases and vectors of `users`, with changed histories folded in."""
        bias = self.user_bias[users.training_indices]
        vectors = self.user_vectors[users.training_indices]
        changed_users = np.flatnonzero(~users.is_unchanged)
        if len(changed_users):
            assert self.fold_in is not None
            histories = users.histories.select_users(changed_users)
            item_offsets = self.item_bias + self.intercept
            factors = self.fold_in.solve_factors(histories, self._design_matrix, item_offsets)
            bias[changed_users] = factors[:, -1]
            vectors[changed_users] = factors[:, :-1]
        return bias, vectors

    @cached_property
    def _design_matrix(self) -> Array:
        return np.column_stack([self.item_vectors, np.ones(len(self.item_bias))])

    def finalize_fit(self, training: Interactions, predicts_ratings: bool) -> Self:
        """Estimate `fold_in` from the training users, unless the model has provided it."""
        if self.fold_in is not None:
            return self
        user_factors = np.column_stack([self.user_vectors, self.user_bias])
        if predicts_ratings:
            noise_variance = self._estimate_noise_variance(training)
            self.fold_in = FoldIn.from_factors(user_factors, noise_variance)
        else:
            self.fold_in = HistoryMap.from_factors(training, self._design_matrix, user_factors)
        return self

    def _estimate_noise_variance(self, training: Interactions) -> float:
        sample_rows = np.arange(0, len(training), 1 + len(training) // _NOISE_SAMPLE_SIZE)
        users = np.searchsorted(training.starts, sample_rows, side="right") - 1
        errors = training.values[sample_rows] - self.predict(users, training.items[sample_rows])
        return max(float(np.mean(errors**2)), _MIN_NOISE_FRACTION * training.spread**2)

    def compute_user_state(self, users: Users) -> Side:
        return _to_side(*self._compute_user_factors(users))

    def state(self) -> State:
        fold_in_fields = vars(self.fold_in) if self.fold_in else {}
        confidence = fold_in_fields.get("confidence")
        return State(
            settings={
                "intercept": self.intercept,
                "confidence": asdict(confidence) if confidence else None,
            },
            users=_to_side(self.user_bias, self.user_vectors),
            items=_to_side(self.item_bias, self.item_vectors),
            arrays={
                name: value
                for name, value in fold_in_fields.items()
                if isinstance(value, np.ndarray)
            },
        )

    @classmethod
    def restored(cls, state: State) -> Self:
        fold_in: FoldIn | HistoryMap
        if "slopes" in state.arrays:
            fold_in = HistoryMap(**state.arrays)
        else:
            confidence_settings = state.settings["confidence"]
            confidence = HistoryWeights(**confidence_settings) if confidence_settings else None
            fold_in = FoldIn(**state.arrays, confidence=confidence)
        assert state.users.vectors is not None
        assert state.items.vectors is not None
        n_factors = len(fold_in.mean) - 1
        return cls(
            state.users.vectors[:, :n_factors],
            state.items.vectors[:, :n_factors],
            state.users.bias,
            state.items.bias,
            state.settings["intercept"],
            fold_in=fold_in,
        )


def _to_side(bias: Array, vectors: Array) -> Side:
    """Return the stored form. Empty vectors become [0], because SQL cannot multiply them."""
    return Side(bias, vectors if vectors.size else np.zeros((len(vectors), 1), np.float32))


def _to_float32(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, dtype=np.float32)
