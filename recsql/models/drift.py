"""Estimates the drift of each user's bias from the residuals of the user's latest ratings."""

import numpy as np

from recsql.data.interactions import Interactions
from recsql.data.robust_statistics import flag_dominant_users
from recsql.kernels import Array
from recsql.models.scorers.factors import FactorScorer

# Only ratings with a lower recency rank are used.
_WINDOW_SIZE = 16
_MAX_AUTOCORRELATION = 0.99
_EPSILON = 1e-30


def estimate_bias_drift(
    scorer: FactorScorer, ratings: Interactions, half_life: float, mean_errors: Array
) -> Array:
    """Return a damped mean of each user's latest errors e, after subtracting `mean_errors`.

    With w = 0.5^(recency rank / half_life), and ρ the lag-1 autocorrelation of e over all users:

        drift = ρ Σ w e / (ρ Σ w + 1 − ρ)

    The drift is 0 if the errors are uncorrelated, and for a user with only one timestamp.
    """
    assert ratings.ages is not None
    recent_rows = np.flatnonzero(ratings.ages < _WINDOW_SIZE)
    users = np.searchsorted(ratings.starts, recent_rows, side="right") - 1
    errors = ratings.values[recent_rows] - scorer.predict(users, ratings.items[recent_rows])
    errors -= mean_errors[users]

    # One bin per user and recency rank. Tied timestamps share a rank and leave later bins empty.
    shape = (ratings.n_users, _WINDOW_SIZE)
    bin_count = ratings.n_users * _WINDOW_SIZE
    bin_indices = users * _WINDOW_SIZE + ratings.ages[recent_rows]
    counts = np.bincount(bin_indices, minlength=bin_count)
    sums = np.bincount(bin_indices, errors, bin_count)
    squared_sums = np.bincount(bin_indices, errors**2, bin_count)
    nonempty_bins = np.flatnonzero(counts)
    bin_users = nonempty_bins // _WINDOW_SIZE
    bin_means = sums[nonempty_bins] / counts[nonempty_bins]
    is_same_user = np.diff(bin_users) == 0
    is_included = ~flag_dominant_users(counts.reshape(shape).sum(axis=1))[bin_users]

    # The products of consecutive errors, averaged over all orders of the ratings within a bin.
    product_sum = ((sums**2 - squared_sums)[nonempty_bins] / counts[nonempty_bins])[
        is_included
    ].sum()
    product_sum += (bin_means[1:] * bin_means[:-1])[is_same_user & is_included[1:]].sum()
    total_squared_error = squared_sums[nonempty_bins][is_included].sum() + _EPSILON
    autocorrelation = np.clip(product_sum / total_squared_error, 0, _MAX_AUTOCORRELATION)

    weights = autocorrelation * np.exp2(-np.arange(_WINDOW_SIZE) / half_life)
    drift = sums.reshape(shape) @ weights / (counts.reshape(shape) @ weights + 1 - autocorrelation)
    has_multiple_timestamps = np.maximum.reduceat(ratings.ages, ratings.starts[:-1]) > 0
    return np.where(has_multiple_timestamps, drift, 0)
