"""Matrix factorization by stochastic gradient descent (SGD): prediction = U[u] · V[i].

Each step samples a user u uniformly, and then one of that user's ratings r, of item i. With the
learning rate η and the regularization λ:

    e = r − U[u] · V[i]
    U[u] ← U[u] + η (e V[i] − λ U[u])
    V[i] ← V[i] + η (e U[u] − λ V[i])

Both updates read the vectors from before the step. The loss of the step is
e² + λ (|U[u]|² + |V[i]|²). `run_sgd_steps` implements this rule.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from recsql.common.options import option
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.simd import (
    LANES,
    broadcast_scalar,
    compute_dot,
    load_lanes,
    pad_matrix,
    prefetch_lanes,
    store_lanes,
    sum_lanes,
)
from recsql.kernels.threads import map_prefetched, split_range
from recsql.models.base import (
    FitContext,
    TextbookModel,
    declare_epochs_option,
    declare_factors_option,
    declare_tolerance_option,
)
from recsql.models.rating_sampler import RatingSampler
from recsql.models.scorers.factors import FactorScorer

# The default learning rate is chosen for ratings up to 5, and is stable for ratings up to 10.
_DEFAULT_LEARNING_RATE = 0.01
_REFERENCE_MAX_RATING = 5
_MAX_STABLE_RATING = 10
# Keeps the initial vectors nonzero when the mean rating is 0.
_MIN_INITIAL_PREDICTION = 0.01
# The fit has diverged when its loss exceeds this multiple of 1 + the mean squared rating.
_DIVERGENCE_FACTOR = 1000
_STEP_BATCH_SIZE = 2**18
_PREFETCH_DISTANCE = 16


@compile_kernel
def run_sgd_steps(
    user_vectors: Array,
    item_vectors: Array,
    samples: tuple[Array, Array, Array],
    learning_rate: np.float32,
    regularization: np.float32,
) -> float:
    """Apply one SGD step per (user, item, rating) in `samples`. Return the sum of the losses.

    This is the update rule above, with U = `user_vectors`, V = `item_vectors` and like terms
    collected: U[u] + η (e V[i] − λ U[u]) = (1 − η λ) U[u] + η e V[i].
    """
    users, items, ratings = samples
    decay = broadcast_scalar(1 - learning_rate * regularization)  # 1 − η λ
    loss = 0.0
    for step in range(len(users)):
        user = users[step]
        item = items[step]
        prefetch_step = min(step + _PREFETCH_DISTANCE, len(users) - 1)

        # e = r − U[u] · V[i]
        error = ratings[step] - compute_dot(user_vectors, user, item_vectors, item)
        scaled_error = broadcast_scalar(learning_rate * error)  # η e
        squares = broadcast_scalar(0)

        # Each iteration processes 16 factors as one SIMD vector.
        for column in range(0, user_vectors.shape[1], LANES):
            # Prefetching only affects speed.
            prefetch_lanes(user_vectors, users[prefetch_step], column)
            prefetch_lanes(item_vectors, items[prefetch_step], column)

            user_factors = load_lanes(user_vectors, user, column)  # U[u]
            item_factors = load_lanes(item_vectors, item, column)  # V[i]
            squares = squares + user_factors * user_factors + item_factors * item_factors

            # U[u] ← (1 − η λ) U[u] + η e V[i]
            new_user_factors = decay * user_factors + scaled_error * item_factors
            store_lanes(user_vectors, user, column, new_user_factors)
            # V[i] ← (1 − η λ) V[i] + η e U[u]
            new_item_factors = decay * item_factors + scaled_error * user_factors
            store_lanes(item_vectors, item, column, new_item_factors)

        # e² + λ (|U[u]|² + |V[i]|²)
        loss += error * error + regularization * sum_lanes(squares)
    return loss


@dataclass(frozen=True, kw_only=True)
class MF(TextbookModel):
    """Matrix factorization by stochastic gradient descent, without biases."""

    name: ClassVar[str] = "mf"

    factors: int = declare_factors_option(5, search=(2, 128))
    epochs: int = declare_epochs_option(100, search=(20, 300))
    learning_rate: float | None = option(
        None,
        "Step size (default: 0.01; smaller if the ratings exceed 10).",
        1e-12,
        1e6,
        search=(0.001, 0.03),
    )
    regularization: float = option(0.1, "L2 penalty on the vectors.", 0, 100, search=(0.01, 0.5))
    tolerance: float = declare_tolerance_option(1e-6)

    def fit(self, ratings: Interactions, context: FitContext) -> FactorScorer:
        user_vectors, item_vectors = self._initialize_vectors(ratings, context.rng)
        learning_rate = np.float32(self.learning_rate)
        regularization = np.float32(self.regularization)
        max_loss = _DIVERGENCE_FACTOR * (1 + ratings.mean**2 + ratings.spread**2)
        sampler = RatingSampler(ratings, context.rng)
        # An epoch has as many steps as there are ratings.
        batches = split_range(len(ratings), _STEP_BATCH_SIZE)
        batch_sizes = [batch.stop - batch.start for batch in batches]
        for _ in context.epochs(self.epochs, self.tolerance):
            loss = 0.0
            for samples in map_prefetched(sampler.draw_samples, batch_sizes):
                loss += run_sgd_steps(
                    user_vectors, item_vectors, samples, learning_rate, regularization
                )
            context.record(loss / len(ratings), max_loss)
        return FactorScorer(user_vectors[:, : self.factors], item_vectors[:, : self.factors])

    def _initialize_vectors(
        self, ratings: Interactions, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Sample U and V uniformly from [0, 2 √(mean / factors)), so U · V averages the mean."""
        upper_bound = 2 * np.sqrt(max(abs(ratings.mean), _MIN_INITIAL_PREDICTION) / self.factors)
        sign = -1 if ratings.mean < 0 else 1
        return (
            pad_matrix(sign * rng.uniform(0, upper_bound, (ratings.n_users, self.factors))),
            pad_matrix(rng.uniform(0, upper_bound, (ratings.n_items, self.factors))),
        )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        model = super().resolve_options(ratings, memory_bytes)
        if self.learning_rate is not None:
            return model
        learning_rate = _DEFAULT_LEARNING_RATE
        max_rating = float(np.abs(ratings.values).max())
        # Ratings are not rescaled, so larger ones need a smaller step, or the fit diverges.
        if max_rating > _MAX_STABLE_RATING:
            learning_rate = float(f"{learning_rate * _REFERENCE_MAX_RATING / max_rating:.2g}")
        return replace(model, learning_rate=learning_rate)

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        vector_bytes = 16 * (ratings.n_users + ratings.n_items) * (self.factors + LANES)
        sampler_bytes = 8 * len(ratings)
        return vector_bytes + sampler_bytes

    def estimate_fit_seconds(self, ratings: Interactions) -> float:
        nanoseconds_per_step = 30 + 0.7 * self.factors
        return len(ratings) * self.epochs * nanoseconds_per_step * 1e-9
