"""The Gibbs sampler for the model that the docstring of `bayes/__init__.py` defines."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.simd import pad_matrix
from recsql.kernels.threads import map_parallel, split_csr_rows
from recsql.models.bayes import gibbs_kernels as kernels

_TEMPORAL_AUTOCORRELATION = 0.95
# The gamma priors on precisions have shape 1 and these rates.
_VECTOR_PRIOR_RATE = 0.3
_EFFECT_PRIOR_RATE = 0.03
_TEMPORAL_PRIOR_RATE = 0.01
_NOISE_PRIOR_RATE = 1.0
# An attribute has too few values to outweigh its prior, so the prior must allow effects near 0.
_ATTRIBUTE_PRIOR_RATE = 0.001
# Gamma shapes that shrink the noise weights of users and items toward 1.
_USER_NOISE_PRIOR_SHAPE = 5
_ITEM_NOISE_PRIOR_SHAPE = 10
# On noiseless data, a higher precision would make the systems unsolvable in float32.
_MAX_NOISE_PRECISION = 100.0
# The bias interaction is proportional to the skewness of the ratings. If it were sampled, it would
# overfit the users who give only one rating value.
_INTERACTION_PER_SKEWNESS = 0.3
_MAX_SKEWNESS = 2
# Overrelaxation (Adler, 1981) anticorrelates consecutive samples. The stationary distribution is
# unchanged, and the sample mean converges faster.
_OVERRELAXATION = 0.85
_RATINGS_PER_TASK = 40_000
# A useful factor grows within a few sweeps, but a redundant one takes hundreds to shrink. So the
# factors after the first 15 start with a higher precision.
_UNSHRUNK_FACTOR_COUNT = 15
_INITIAL_SHRINKAGE = 10
_INITIAL_VECTOR_STD = 0.1
_INITIAL_VECTOR_PRECISION = 10
_INITIAL_EFFECT_PRECISION = 50
_INITIAL_TEMPORAL_VARIANCE = 0.03
_INITIAL_NOISE_PRECISION = 1.5
_MIN_ACTIVITY_STD = 1e-6
_PSEUDOINVERSE_CUTOFF = 1e-6

# The offsets, column indices and targets of CSR rows, and each row's noise precision.
_WeightedRows = tuple[Array, Array, Array, Array]
# A design matrix, and a matrix with the bias and the noise weight of each of its rows.
_FixedFactors = tuple[Array, Array]
_Task = tuple[slice, np.random.Generator]


def normalize_binary_rows(matrix: Any) -> Any:
    """Scale each nonempty row of the binary sparse `matrix` to L2 norm 1."""
    norms = np.sqrt(np.maximum(matrix.sum(axis=1), 1))
    return sparse.diags_array(1 / norms) @ matrix


def _sample_precision(
    rng: np.random.Generator, prior_shape: float, prior_rate: float, count: Any, squared_sum: Any
) -> Any:
    """Sample a precision from its gamma posterior, given the `squared_sum` of `count` values."""
    return rng.gamma(prior_shape + count / 2, 1 / (prior_rate + squared_sum / 2))


class _FeatureGroup:
    """Features whose effects on the prior mean share one precision per factor."""

    def __init__(self, feature_matrix: Any, precisions: Array, prior_rate: float) -> None:
        transposed_matrix = sparse.csr_array(feature_matrix.T, dtype=np.float32)
        self.csr_features = (
            transposed_matrix.indptr.astype(np.int64),
            transposed_matrix.indices.astype(np.uint32),
            transposed_matrix.data,
        )
        self.effects = np.zeros((transposed_matrix.shape[0], len(precisions)), np.float32)
        self.precisions = precisions
        self.prior_rate = prior_rate


class LatentFactors:
    """The parameters z = (vector, bias) of all users or of all items, and their prior.

    Args:
        ratings: Standardized ratings with one row per user, or transposed with one row per item.
        dimension: The length of z.
        rng: The generator for these parameters.
        item_features: Feature matrices of items.
        user_features: Feature matrices of user attributes, which have a tighter prior.
    """

    def __init__(
        self,
        ratings: Interactions,
        dimension: int,
        rng: np.random.Generator,
        item_features: Sequence[Any] = (),
        user_features: Sequence[Any] = (),
    ):
        row_count = ratings.n_users
        self.rng = rng
        self.dimension = dimension
        self.rating_counts = ratings.user_counts
        self.starts = ratings.starts
        self.column_indices = ratings.items.view(np.uint32)

        # Activity is the standardized logarithm of the rating count.
        activity = np.log(self.rating_counts)
        activity -= activity.mean()
        activity /= max(activity.std(), _MIN_ACTIVITY_STD)
        self.min_activity = float(activity.min())
        feedback_matrix = normalize_binary_rows(ratings.matrix(np.ones(len(ratings), np.float32)))
        shrinkage = np.ones(dimension, np.float32)
        shrinkage[_UNSHRUNK_FACTOR_COUNT:-1] = _INITIAL_SHRINKAGE
        effect_precisions = _INITIAL_EFFECT_PRECISION * shrinkage**2
        self.feature_groups = [
            _FeatureGroup(matrix, effect_precisions.copy(), _EFFECT_PRIOR_RATE)
            for matrix in (feedback_matrix, activity[:, None], *item_features)
        ]
        self.feature_groups += [
            _FeatureGroup(matrix, effect_precisions.copy(), _ATTRIBUTE_PRIOR_RATE)
            for matrix in user_features
        ]

        self.vectors = pad_matrix(_INITIAL_VECTOR_STD * rng.standard_normal((row_count, dimension)))
        self.prior_means = np.zeros_like(self.vectors)
        # The means of the distributions from which `vectors` was last sampled.
        self.conditional_means = np.zeros((row_count, dimension), np.float32)
        row_slices = split_csr_rows(self.starts, _RATINGS_PER_TASK)
        self.tasks = list(zip(row_slices, rng.spawn(len(row_slices)), strict=True))
        self.intercept = np.zeros(dimension, np.float32)
        self.precisions = _INITIAL_VECTOR_PRECISION * shrinkage
        # Each row's multiplier of the noise precision.
        self.noise_weights = np.ones(row_count, np.float32)

        # A weighted quadratic regression on each row's mean rating, for `sample_noise_weights`.
        self._trend_basis = np.vander(self.sum_by_row(ratings.values) / self.rating_counts, 3)
        row_weights = np.sqrt(self.rating_counts)
        weighted_basis = row_weights[:, None] * self._trend_basis
        self._trend_solver = np.linalg.pinv(weighted_basis, _PSEUDOINVERSE_CUTOFF) * row_weights

    @property
    def bias(self) -> Array:
        return self.vectors[:, self.dimension - 1]

    def build_design_matrix(self, bias_interaction: float) -> Array:
        """Return the rows (vector, 1 + κ × bias), which multiply z of the opposite side."""
        design_matrix = pad_matrix(self.vectors)
        design_matrix[:, self.dimension - 1] = 1 + bias_interaction * self.bias
        return design_matrix

    def build_fixed_factors(self, bias_interaction: float) -> _FixedFactors:
        """Return the arrays that are held fixed while the opposite side is sampled."""
        bias_and_weight = np.column_stack([self.bias, self.noise_weights])
        return self.build_design_matrix(bias_interaction), bias_and_weight

    def predict_prior_means(self, item_features: Sequence[Any]) -> Array:
        """Return the prior mean of z for unrated items with `item_features`, at `min_activity`."""
        _, activity_group, *item_groups = self.feature_groups
        prior_means: Array = self.intercept + self.min_activity * activity_group.effects
        for feature_matrix, group in zip(item_features, item_groups, strict=True):
            prior_means = prior_means + feature_matrix @ group.effects
        return prior_means

    def compute_feedback_effects(self, opposite: LatentFactors, bias_interaction: float) -> Array:
        """Return each row's effect on its own rating, as implicit feedback of `opposite`."""
        effects = opposite.feature_groups[0].effects
        vectors = self.vectors[:, : self.dimension - 1]
        vector_effects: Array = np.einsum("ij,ij->i", effects[:, :-1], vectors)
        return vector_effects + effects[:, -1] * (1 + bias_interaction * self.bias)

    def sample_prior(self) -> None:
        """Sample the feature effects, the intercept and the precisions. Update `prior_means`."""
        rng = self.rng
        row_count = len(self.vectors)
        buffer = pad_matrix(np.zeros((1, self.dimension)))
        padded_residuals = pad_matrix(self.vectors)
        padded_residuals -= self.prior_means
        for group in self.feature_groups:
            feature_count = len(group.effects)
            normal_samples = rng.standard_normal((feature_count, self.dimension), np.float32)
            kernels.sample_effects(
                group.effects,
                group.csr_features,
                padded_residuals,
                self.precisions,
                group.precisions,
                normal_samples,
                buffer,
            )
            squared_sums = np.einsum("ij,ij->j", group.effects, group.effects)
            group.precisions[:] = _sample_precision(
                rng, 1, group.prior_rate, feature_count, squared_sums
            )
        residuals = padded_residuals[:, : self.dimension]
        residuals += self.intercept
        intercept_precision = 1 + row_count * self.precisions
        intercept_mean = self.precisions * np.einsum("ij->j", residuals) / intercept_precision
        self.intercept[:] = rng.normal(intercept_mean, intercept_precision**-0.5)
        residuals -= self.intercept
        squared_sums = np.einsum("ij,ij->j", residuals, residuals)
        self.precisions[:] = _sample_precision(rng, 1, _VECTOR_PRIOR_RATE, row_count, squared_sums)
        np.subtract(self.vectors, padded_residuals, out=self.prior_means)

    def get_rating_slice(self, row_slice: slice) -> slice:
        """Return the slice of the ratings of the users or items in `row_slice`."""
        return slice(self.starts[row_slice.start], self.starts[row_slice.stop])

    def build_rows(self, row_slice: slice, targets: Array, noise_precision: float) -> _WeightedRows:
        """Return the rows in `row_slice` in CSR layout, with `targets` as the values."""
        starts = self.starts[row_slice.start : row_slice.stop + 1] - self.starts[row_slice.start]
        row_precisions = np.float32(noise_precision) * self.noise_weights[row_slice]
        column_indices = self.column_indices[self.get_rating_slice(row_slice)]
        return starts, column_indices, targets, row_precisions

    def sample_vectors(
        self,
        row_slice: slice,
        rng: np.random.Generator,
        rows: _WeightedRows,
        fixed_factors: _FixedFactors,
    ) -> None:
        """Sample z for `row_slice` from its conditional distribution, with overrelaxation."""
        vectors = self.vectors[row_slice]
        conditional_means = self.conditional_means[row_slice]
        normal_samples = rng.standard_normal((len(vectors), self.dimension), np.float32)
        normal_samples *= np.float32(np.sqrt(1 - _OVERRELAXATION**2))
        previous_vectors = vectors[:, : self.dimension].copy()
        kernels.sample_vectors(
            vectors,
            conditional_means,
            (self.prior_means[row_slice], self.precisions),
            rows,
            fixed_factors,
            normal_samples,
            kernels.allocate_buffers(self.dimension),
        )
        deviations = previous_vectors - conditional_means
        vectors[:, : self.dimension] -= np.float32(_OVERRELAXATION) * deviations

    def sum_by_row(self, values: Array) -> Array:
        """Sum `values`, which has one element per rating in CSR order, by user or item."""
        sums: Array = np.add.reduceat(values, self.starts[:-1], dtype=np.float64)
        return sums

    def sample_noise_weights(self, squared_errors: Array, prior_shape: float) -> None:
        """Sample each row's noise precision, relative to rows with the same mean rating.

        Ratings vary less near an end of the scale. Without removing that trend, users who always
        give the maximum rating would outweigh the others and raise every prediction.
        """
        precisions = _sample_precision(
            self.rng, prior_shape, prior_shape, self.rating_counts, squared_errors
        )
        log_precisions = np.log(precisions)
        trend = self._trend_basis @ (self._trend_solver @ log_precisions)
        self.noise_weights[:] = np.exp(log_precisions - trend)


class GibbsSampler:
    """The state of the Markov chain, on standardized ratings. Every item must have a rating.

    Arrays with one element per rating are ordered by user, then timestamp.
    """

    def __init__(
        self,
        ratings: Interactions,
        n_factors: int,
        rng: np.random.Generator,
        item_features: Sequence[Any],
        user_features: Sequence[Any] = (),
    ) -> None:
        assert ratings.ages is not None
        self.rng = rng
        self.ratings = ratings
        time_order = ratings.argsort_by_time()
        self.recency_ranks = ratings.ages[time_order]
        self.has_temporal_bias = self.recency_ranks[ratings.starts[:-1]] > 0
        self.targets = ((ratings.values - ratings.mean) / ratings.spread).astype(np.float32)
        self.targets = self.targets[time_order]

        user_ratings = replace(ratings, items=ratings.items[time_order], values=self.targets)
        row_indices = np.arange(len(ratings), dtype=np.uint32 if len(ratings) < 2**32 else np.int64)
        item_ratings = user_ratings.replace_values(row_indices).transpose_matrix()
        # The permutation that orders the ratings by item.
        self.item_order = item_ratings.values
        user_rng, item_rng = rng.spawn(2)
        dimension = n_factors + 1
        self.users = LatentFactors(user_ratings, dimension, user_rng, user_features=user_features)
        item_ratings = item_ratings.replace_values(self.targets[self.item_order])
        self.items = LatentFactors(item_ratings, dimension, item_rng, item_features=item_features)

        self.temporal_biases = np.zeros(len(ratings), np.float32)
        self.errors = np.zeros(len(ratings), np.float32)
        # The targets minus the temporal biases.
        self._detrended_targets = self.targets.copy()
        self.temporal_variance = _INITIAL_TEMPORAL_VARIANCE
        self.noise_precision = _INITIAL_NOISE_PRECISION
        skewness = np.clip(np.mean(self.targets**2 * self.targets), -_MAX_SKEWNESS, _MAX_SKEWNESS)
        self.bias_interaction = _INTERACTION_PER_SKEWNESS * float(skewness)

    @property
    def latest_temporal_biases(self) -> Array:
        biases: Array = self.temporal_biases[self.users.starts[1:] - 1]
        return biases

    def run_sweep(self) -> float:
        """Sample every parameter once. Return the mean squared error of the sample."""
        map_parallel(LatentFactors.sample_prior, [self.users, self.items])
        map_parallel(
            partial(self._sample_items, self.users.build_fixed_factors(self.bias_interaction)),
            self.items.tasks,
        )
        batch_sums = map_parallel(
            partial(self._sample_users, self.items.build_fixed_factors(self.bias_interaction)),
            self.users.tasks,
        )
        squared_innovations, innovation_count, squared_error = np.sum(batch_sums, axis=0)
        self.temporal_variance = 1 / _sample_precision(
            self.rng, 1, _TEMPORAL_PRIOR_RATE, innovation_count, squared_innovations
        )
        self._sample_noise()
        return float(squared_error / len(self.ratings))

    def _sample_noise(self) -> None:
        """Sample the noise weights of the users, then of the items, then the noise precision."""
        users = self.users
        items = self.items
        csr_errors = (users.starts, users.column_indices, self.errors)
        user_errors = kernels.sum_squares_by_user(*csr_errors, items.noise_weights)
        users.sample_noise_weights(self.noise_precision * user_errors, _USER_NOISE_PRIOR_SHAPE)
        n_items = len(items.rating_counts)
        item_errors = kernels.sum_squares_by_item(*csr_errors, users.noise_weights, n_items)
        items.sample_noise_weights(self.noise_precision * item_errors, _ITEM_NOISE_PRIOR_SHAPE)
        precision = _sample_precision(
            self.rng, 1, _NOISE_PRIOR_RATE, len(self.ratings), item_errors @ items.noise_weights
        )
        self.noise_precision = min(float(precision), _MAX_NOISE_PRECISION)

    def _sample_items(self, user_factors: _FixedFactors, task: _Task) -> None:
        item_slice, rng = task
        rating_indices = self.item_order[self.items.get_rating_slice(item_slice)]
        targets = self._detrended_targets.take(rating_indices)
        rows = self.items.build_rows(item_slice, targets, self.noise_precision)
        self.items.sample_vectors(item_slice, rng, rows, user_factors)

    def _sample_users(self, item_factors: _FixedFactors, task: _Task) -> tuple[float, int, float]:
        """Sample the vectors and then the temporal biases of the users in `task`.

        Return the two results of `sample_temporal_biases`, and the sum of squared errors.
        """
        user_slice, rng = task
        rating_slice = self.users.get_rating_slice(user_slice)
        detrended_targets = self._detrended_targets[rating_slice]
        rows = self.users.build_rows(user_slice, detrended_targets, self.noise_precision)
        self.users.sample_vectors(user_slice, rng, rows, item_factors)

        temporal_biases = self.temporal_biases[rating_slice]
        errors = self.errors[rating_slice]
        weights = np.empty_like(errors)
        normal_samples = rng.standard_normal(len(errors), np.float32)
        kernels.compute_errors(self.users.vectors[user_slice], rows, item_factors, errors, weights)
        squared_innovations, innovation_count = kernels.sample_temporal_biases(
            temporal_biases,
            errors,
            (rows[0], self.recency_ranks[rating_slice], weights),
            _TEMPORAL_AUTOCORRELATION,
            self.temporal_variance,
            normal_samples,
        )
        np.subtract(self.targets[rating_slice], temporal_biases, out=detrended_targets)
        return squared_innovations, innovation_count, float(errors @ errors)
