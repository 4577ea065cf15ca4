"""Fold-in for ranking models, by a learned linear map from histories to user vectors."""

from dataclasses import dataclass

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array

_MAX_SAMPLE_USERS = 5000
_PENALTY_GRID = np.logspace(-8, 1, 19)
_MIN_RELATIVE_STD = 1e-9
_EPSILON = 1e-12


@dataclass(frozen=True)
class HistoryMap:
    """z = (vector, bias) as a linear function of the history, fitted to the training users.

    It assumes nothing about the model's objective, so new users get scores on the model's scale.
    The field names are keys in `run_arrays`.
    """

    mean: Array
    slopes: Array
    # One element: the mean rating.
    pivot: Array

    @classmethod
    def from_factors(
        cls, ratings: Interactions, design_matrix: Array, user_factors: Array
    ) -> HistoryMap:
        """Fit the ridge regression to `user_factors` that has the lowest leave-one-out error."""
        user_slice = slice(0, None, 1 + ratings.n_users // _MAX_SAMPLE_USERS)
        mean_rating = np.array([ratings.mean])
        features = _build_features(ratings, user_slice, design_matrix, mean_rating)
        feature_means = features.mean(axis=0)
        feature_stds = features.std(axis=0)
        # An infinite std disables a feature that varies only by rounding error.
        feature_stds[feature_stds <= _MIN_RELATIVE_STD * np.abs(features).max()] = np.inf
        left_vectors, singular_values, right_vectors = np.linalg.svd(
            (features - feature_means) / feature_stds, full_matrices=False
        )
        targets = user_factors[user_slice].astype(float)
        target_means = targets.mean(axis=0)
        targets -= target_means
        projected_targets = left_vectors.T @ targets
        n_users = len(targets)

        def compute_leave_one_out_error(penalty: float) -> float:
            shrinkage = singular_values**2 / (singular_values**2 + penalty)
            # 1 minus each user's leverage.
            divisors = np.maximum(1 - 1 / n_users - left_vectors**2 @ shrinkage, _EPSILON)
            residuals = targets - left_vectors * shrinkage @ projected_targets
            return float(np.sum((residuals / divisors[:, None]) ** 2))

        penalty = min(n_users * _PENALTY_GRID, key=compute_leave_one_out_error)
        ridge_factors = singular_values / (singular_values**2 + penalty)
        slopes = right_vectors.T * ridge_factors @ projected_targets / feature_stds[:, None]
        return cls(target_means - feature_means @ slopes, slopes, mean_rating)

    def solve_factors(
        self, histories: Interactions, design_matrix: Array, item_offsets: Array
    ) -> Array:
        """Return z for each user. `item_offsets` is unused, and matches `FoldIn`'s signature."""
        features = _build_features(histories, slice(None), design_matrix, self.pivot)
        factors: Array = features @ self.slopes + self.mean
        return factors


def _build_features(
    histories: Interactions, user_slice: slice, design_matrix: Array, mean_rating: Array
) -> Array:
    """Return the unweighted and rating-weighted sums of item vectors, raw and divided by √count."""
    weightings = (np.ones(len(histories)), histories.values - mean_rating)
    sums = np.hstack(
        [histories.matrix(weights)[user_slice] @ design_matrix for weights in weightings]
    )
    item_counts = np.maximum(histories.user_counts[user_slice, None], 1)
    return np.hstack([sums, sums / np.sqrt(item_counts)])
