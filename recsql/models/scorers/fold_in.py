"""Fold-in: computes a user's vector and bias from the user's ratings, with fixed item vectors."""

from dataclasses import dataclass

import numpy as np

from recsql.common.progress import track_progress
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.models.scorers.history_weights import HistoryWeights


@dataclass(frozen=True)
class FoldIn:
    """Ridge regression for z = (vector, bias), on x = (item vector, 1) of each rated item:

        z = mean + covariance (I + Σ w x xᵀ covariance)⁻¹ Σ x (t − w x·mean)

    For ratings, the weight w is 1 and the target t is the rating minus the item's offset. For a
    ranking model with `confidence`, w is the extra confidence and t = 1 + w. `covariance` is the
    prior covariance over the noise variance. Components of z with variance 0 stay at `mean`.

    The field names are keys in `run_arrays` and `runs.settings`.
    """

    mean: Array
    covariance: Array
    confidence: HistoryWeights | None = None

    @classmethod
    def from_factors(cls, user_factors: Array, noise_variance: float) -> FoldIn:
        """Estimate the prior from `user_factors`, which holds z for each training user."""
        mean = user_factors.mean(axis=0, dtype=np.float64)
        deviations = user_factors - mean.astype(user_factors.dtype)
        covariance = (deviations.T @ deviations).astype(np.float64) / len(user_factors)
        return cls(mean, covariance / noise_variance)

    def solve_factors(
        self, histories: Interactions, design_matrix: Array, item_offsets: Array
    ) -> Array:
        """Return z for each user in `histories`. `design_matrix` holds x for each item."""
        weights, targets = self._compute_weights_and_targets(histories, item_offsets)
        factors = np.tile(self.mean.astype(np.float64), (histories.n_users, 1))
        identity = np.eye(len(self.mean))
        with track_progress("Folding in users", histories.n_users) as advance_progress:
            for user in np.flatnonzero(histories.user_counts).tolist():
                row_slice = histories.get_user_slice(user)
                features = design_matrix[histories.items[row_slice]]
                user_weights = weights[row_slice]
                system_matrix = identity + (features.T * user_weights) @ features @ self.covariance
                residuals = targets[row_slice] - user_weights * (features @ self.mean)
                solution = np.linalg.solve(system_matrix, features.T @ residuals)
                factors[user] = self.mean + self.covariance @ solution
                advance_progress(1)
        return factors

    def _compute_weights_and_targets(
        self, histories: Interactions, item_offsets: Array
    ) -> tuple[Array, Array]:
        """Return w and t for each row. With `confidence`, a disliked item has t = 0."""
        if self.confidence is None:
            return np.ones(len(histories)), histories.values - item_offsets[histories.items]
        signed_weights = self.confidence.compute_weights(histories)
        weights = np.abs(signed_weights)
        return weights, np.where(signed_weights > 0, 1 + weights, 0)
