"""Weighted alternating least squares (Hu, Koren and Volinsky, 2008): score = U[u] · V[i].

It minimizes Σ (1 + w) (p − U[u] · V[i])² + λ (|U|² + |V|²) over all pairs. The preference p is 1
for a liked item and otherwise 0, and the extra confidence w is 0 for an unrated item. The item and
user vectors alternately take a few conjugate gradient steps on the system A x = b:

    (VᵀV + λ I + Σ w V[i] V[i]ᵀ) U[u] = Σ (1 + w) p V[i]
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from recsql.common.options import option
from recsql.data.interactions import Interactions
from recsql.data.robust_statistics import flag_dominant_users
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.simd import (
    LANES,
    add_scaled_row,
    broadcast_scalar,
    compute_dot,
    load_lanes,
    pad_matrix,
    prefetch_lanes,
    store_lanes,
)
from recsql.kernels.threads import map_parallel, split_csr_rows, split_range
from recsql.models.base import (
    FitContext,
    RankingModel,
    declare_epochs_option,
    declare_factors_option,
)
from recsql.models.scorers.factors import FactorScorer
from recsql.models.scorers.fold_in import FoldIn
from recsql.models.scorers.history_weights import HistoryWeights

_GRADIENT_STEP_COUNT = 3
_MIN_SQUARED_RESIDUAL = 1e-20
_ENTRIES_PER_TASK = 20_000
_GRAM_BATCH_SIZE = 2**14
_PREFETCH_DISTANCE = 6
_INITIAL_SCALE = 0.01
_RECENCY_FLOOR = 0.1
_DISLIKE_THRESHOLD = 0.2
_DEFAULT_CONFIDENCE = 20.0
# The default regularization is this coefficient times √typical_popularity.
_REGULARIZATION_COEFFICIENT = 4
# The rows of the conjugate gradient's buffer.
_RESIDUAL = 0
_DIRECTION = 1
_PRODUCT = 2
_BUFFER_ROW_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class ImplicitALS(RankingModel):
    """Weighted least squares for implicit feedback. Suits catalogs too large for ease."""

    name: ClassVar[str] = "implicit-als"
    needs_ages: ClassVar[bool] = True

    factors: int = declare_factors_option(64, search=(8, 256))
    epochs: int = declare_epochs_option(10)
    regularization: float | None = option(
        None, "L2 penalty (default: grows with the dataset).", 1e-3, 1e9, search=(1, 500)
    )
    confidence: float | None = option(
        None,
        "Extra weight of a user's latest item (default: 20; lower if many timestamps are tied).",
        1e-3,
        1e4,
        search=(2, 80),
    )
    half_life: float = option(
        5.0, "Half-life of an item's extra weight, in later ratings.", 0.1, 1e12, search=(2, 200)
    )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        regularization = self.regularization or round(
            _REGULARIZATION_COEFFICIENT * ratings.typical_popularity**0.5, 1
        )
        confidence = self.confidence or round(
            _DEFAULT_CONFIDENCE * self._compute_tie_discount(ratings), 1
        )
        return replace(self, regularization=regularization, confidence=confidence)

    def _compute_tie_discount(self, ratings: Interactions) -> float:
        """Return the total recency weight without tied timestamps, over the actual total."""
        is_dominant = flag_dominant_users(ratings.user_counts)
        if is_dominant.any():
            ratings = ratings.select_users(np.flatnonzero(~is_dominant))
        assert ratings.ages is not None
        weighting = HistoryWeights(self.half_life, _RECENCY_FLOOR, pivot=0, unit=1)
        weights_by_rank = weighting.compute_recency_weights(np.arange(ratings.user_counts.max()))
        untied_total = np.cumsum(weights_by_rank)[ratings.user_counts - 1].sum()
        actual_total = np.bincount(ratings.ages, minlength=len(weights_by_rank)) @ weights_by_rank
        return float(untied_total / actual_total)

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        vector_bytes = 12 * (ratings.n_users + ratings.n_items) * (self.factors + LANES)
        weight_bytes = 32 * len(ratings)
        return vector_bytes + weight_bytes

    def fit(self, ratings: Interactions, context: FitContext) -> FactorScorer:
        weighting = HistoryWeights.from_ratings(
            ratings, self.half_life, _RECENCY_FLOOR, _DISLIKE_THRESHOLD
        )
        confidence = self.confidence or _DEFAULT_CONFIDENCE
        weighting = replace(weighting, unit=weighting.unit / confidence)
        user_weights = ratings.replace_values(weighting.compute_weights(ratings).astype(np.float32))
        item_weights = user_weights.transpose_matrix()
        user_vectors = self._initialize_vectors(ratings.n_users, context.rng)
        item_vectors = self._initialize_vectors(ratings.n_items, context.rng)
        for _ in context.epochs(self.epochs):
            self._update_vectors(item_vectors, user_vectors, item_weights)
            loss = self._update_vectors(user_vectors, item_vectors, user_weights)
            context.record(loss / len(ratings))
        factor_slice = slice(self.factors)
        gram = self._compute_gram(item_vectors)[factor_slice, factor_slice]
        # The last row and column, for the bias, stay 0.
        covariance = np.zeros((self.factors + 1, self.factors + 1))
        covariance[factor_slice, factor_slice] = np.linalg.inv(gram.astype(float))
        fold_in = FoldIn(np.zeros(self.factors + 1), covariance, weighting)
        return FactorScorer(
            user_vectors[:, factor_slice], item_vectors[:, factor_slice], fold_in=fold_in
        )

    def _initialize_vectors(self, row_count: int, rng: np.random.Generator) -> Array:
        return pad_matrix(_INITIAL_SCALE * rng.random((row_count, self.factors), np.float32))

    def _compute_gram(self, vectors: Array) -> Array:
        """Return VᵀV + λ I for V = `vectors`."""
        batch_grams = map_parallel(
            lambda row_slice: vectors[row_slice].T @ vectors[row_slice],
            split_range(len(vectors), _GRAM_BATCH_SIZE),
        )
        return pad_matrix(sum(batch_grams) + (self.regularization or 0) * np.eye(vectors.shape[1]))

    def _update_vectors(self, vectors: Array, fixed_vectors: Array, weights: Interactions) -> float:
        """Update `vectors` in place, given `fixed_vectors`. Return the loss before the update."""
        gram = self._compute_gram(fixed_vectors)

        def update_batch(row_slice: slice) -> float:
            starts = weights.starts[row_slice.start :]
            csr_weights = (starts, weights.items.view(np.uint32), weights.values)
            buffer = pad_matrix(np.zeros((_BUFFER_ROW_COUNT, gram.shape[1])))
            return run_conjugate_gradient(
                vectors[row_slice], fixed_vectors, gram, csr_weights, buffer, _GRADIENT_STEP_COUNT
            )

        losses = map_parallel(update_batch, split_csr_rows(weights.starts, _ENTRIES_PER_TASK))
        squared_norm = float(np.einsum("ij,ij->", fixed_vectors, fixed_vectors))
        return sum(losses) + (self.regularization or 0) * squared_norm


@compile_kernel
def run_conjugate_gradient(
    vectors: Array,
    fixed_vectors: Array,
    gram: Array,
    csr_weights: tuple[Array, Array, Array],
    buffer: Array,
    step_count: int,
) -> float:
    """Move each row x of `vectors` toward the solution of A x = b. Return the initial loss.

    The values of `csr_weights` are signed: the magnitude is w, and a positive sign means p = 1.
    """
    starts, indices, weights = csr_weights
    width = vectors.shape[1]
    loss = 0.0
    zero = np.float32(0)
    one = np.float32(1)
    for row in range(len(vectors)):
        start = np.uint64(starts[row])
        end = np.uint64(starts[row + 1])
        for column in range(0, width, LANES):
            store_lanes(buffer, _DIRECTION, column, load_lanes(vectors, row, column))
        squared_residual = zero
        # Step 0 computes A x − b. Each later step computes A × direction, and moves x.
        for step in range(step_count + 1):
            for column in range(width):
                buffer[_PRODUCT, column] = compute_dot(gram, column, buffer, _DIRECTION)
            if step == 0:
                loss += compute_dot(buffer, _PRODUCT, buffer, _DIRECTION)
            for entry in range(start, end):
                prefetch_entry = min(entry + np.uint64(_PREFETCH_DISTANCE), end - np.uint64(1))
                prefetch_row = indices[prefetch_entry]
                for column in range(0, width, LANES):
                    prefetch_lanes(fixed_vectors, prefetch_row, column)
                confidence = abs(weights[entry])
                score = compute_dot(fixed_vectors, indices[entry], buffer, _DIRECTION)
                coefficient = confidence * score
                if step == 0:
                    preference = one if weights[entry] > 0 else zero
                    coefficient -= (one + confidence) * preference
                    loss += (one + confidence) * (preference - score) ** 2 - score * score
                add_scaled_row(buffer, _PRODUCT, coefficient, fixed_vectors, indices[entry])
            if step == 0:
                for column in range(0, width, LANES):
                    residual = broadcast_scalar(0) - load_lanes(buffer, _PRODUCT, column)
                    store_lanes(buffer, _RESIDUAL, column, residual)
            else:
                step_size = squared_residual / compute_dot(buffer, _DIRECTION, buffer, _PRODUCT)
                add_scaled_row(vectors, row, step_size, buffer, _DIRECTION)
                add_scaled_row(buffer, _RESIDUAL, -step_size, buffer, _PRODUCT)
            old_squared_residual = squared_residual
            squared_residual = compute_dot(buffer, _RESIDUAL, buffer, _RESIDUAL)
            if squared_residual < _MIN_SQUARED_RESIDUAL:
                break
            momentum = broadcast_scalar(squared_residual / old_squared_residual if step else zero)
            for column in range(0, width, LANES):
                residual = load_lanes(buffer, _RESIDUAL, column)
                direction = residual + momentum * load_lanes(buffer, _DIRECTION, column)
                store_lanes(buffer, _DIRECTION, column, direction)
    return loss
