"""Bayesian matrix factorization by Gibbs sampling. For standardized ratings:

    rating = b[u] + c[i] + κ b[u] c[i] + U[u] · V[i] + m[u, t] + noise

- (U[u], b[u]) has a normal prior. Its mean is linear in the set of items that u rated (implicit
  feedback), their count, and the attributes of u.
- (V[i], c[i]) has a normal prior. Its mean is linear in the set of users who rated i, their count,
  and the features of i: genres, title words and metadata. An unrated item gets this prior mean.
- The bias interaction κ reduces the differences between items for a user whose mean rating is near
  an end of the scale.
- The temporal bias m[u, t] drifts slowly from one of the user's timestamps to the next.
- The noise precision has a factor for each user and each item, independent of their mean ratings.

All variances are sampled too, so no option needs tuning. The prediction is the mean over the
samples, compressed to `rank` factors.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from recsql.common.options import option
from recsql.data.attributes import build_feature_matrix, extract_attribute_features
from recsql.data.index import Columns
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.simd import LANES
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.base import FitContext, Model
from recsql.models.bayes.gibbs import GibbsSampler, normalize_binary_rows
from recsql.models.bayes.low_rank import LowRankSum
from recsql.models.scorers.factors import FactorScorer

# The burn-in is 10 % of the epochs, and at least this many unless that exceeds a third of them.
_MIN_BURN_IN_EPOCHS = 15
# The mean fraction of the latest temporal bias that remains over the user's next 12 ratings.
_TEMPORAL_BIAS_RETENTION = 0.7
# With the bias, these factor counts fill half a SIMD vector, one vector and two vectors.
_SPARSE_FACTORS = 7
_DEFAULT_FACTORS = 15
_DENSE_FACTORS = 31
# From this many ratings, the default factor count depends on `Interactions.density`.
_MIN_LARGE_RATING_COUNT = 300_000
_MAX_SPARSE_DENSITY = 10
_MIN_DENSE_DENSITY = 30
# With more ratings the samples vary less, so fewer epochs give an accurate mean.
_MIN_EPOCHS = 80
_MAX_EPOCHS = 200
_CPU_BUDGET_SECONDS = 25
# Models with many factors need more epochs, because their later factors start near 0.
_EXTRA_EPOCHS = 25
# The fraction of the item similarity that comes from genres.
_GENRE_FRACTION = 0.1
_GENRE_COMPONENT_COUNT = 12
_MAX_GENRES = 500
_RESIDUAL_BATCH_SIZE = 2**17


@dataclass(frozen=True, kw_only=True)
class Bayes(Model):
    """Bayesian factorization with implicit feedback and item features. Most accurate on ratings."""

    name: ClassVar[str] = "bayes"
    needs_ages: ClassVar[bool] = True
    scores_new_items: ClassVar[bool] = True
    has_reliable_similarities: ClassVar[bool] = True

    factors: int | None = option(
        None,
        "Number of latent factors per user and item (default: 15; 7 to 31 on large datasets).",
        1,
        4096,
        search=(3, 63),
    )
    epochs: int | None = option(
        None, "Number of Gibbs sweeps (default: 200; down to 80 on large datasets).", 1, 10**6
    )
    rank: int | None = option(
        None, "Rank of the stored posterior mean (default: 2 * (factors + 1)).", 1, 8194
    )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        factors, epochs, rank = self._resolve_sizes(ratings)
        return replace(self, factors=factors, epochs=epochs, rank=rank)

    def _resolve_sizes(self, ratings: Interactions) -> tuple[int, int, int]:
        """Return `factors`, `epochs` and `rank`, with the defaults chosen from `ratings`."""
        factors = self.factors or _choose_factor_count(ratings)
        budget_epochs = round(_CPU_BUDGET_SECONDS / _estimate_sweep_seconds(ratings, factors))
        min_epochs = _MIN_EPOCHS
        if factors > _DEFAULT_FACTORS:
            min_epochs += _EXTRA_EPOCHS
        epochs = self.epochs or min(max(budget_epochs, min_epochs), _MAX_EPOCHS)
        return factors, epochs, self.rank or 2 * (factors + 1)

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        factors, _, rank = self._resolve_sizes(ratings)
        floats_per_vector = 8 * (factors + LANES) + 4 * (rank + 64)
        vector_bytes = 4 * (ratings.n_users + ratings.n_items) * floats_per_vector
        rating_bytes = 130 * len(ratings)
        buffer_bytes = 2 * 4 * LANES * factors**2
        return vector_bytes + rating_bytes + buffer_bytes

    def estimate_fit_seconds(self, ratings: Interactions) -> float:
        factors, epochs, _ = self._resolve_sizes(ratings)
        return epochs * _estimate_sweep_seconds(ratings, factors)

    def fit(self, ratings: Interactions, context: FitContext) -> FactorScorer:
        factors, epochs, rank = self._resolve_sizes(ratings)
        item_partition = _ItemPartition(ratings)
        sampler = GibbsSampler(
            item_partition.ratings,
            factors,
            context.rng,
            item_partition.rated_item_features,
            _build_user_features(context.attributes),
        )
        posterior = _PosteriorAccumulator(sampler, item_partition, rank)
        burn_in_epochs = max(epochs // 10, min(_MIN_BURN_IN_EPOCHS, epochs // 3))
        for epoch in context.epochs(epochs):
            context.record(sampler.run_sweep())
            if epoch >= burn_in_epochs:
                posterior.add_sample()
        return posterior.build_scorer(ratings.genres)


def _build_user_features(attributes: Columns) -> list[Any]:
    """Return one feature matrix per attribute, so that an uninformative one gets a tight prior."""
    return [
        build_feature_matrix(features, attributes, len(column))
        for name, column in attributes.items()
        if (features := extract_attribute_features(name, column))
    ]


def _choose_factor_count(ratings: Interactions) -> int:
    if len(ratings) < _MIN_LARGE_RATING_COUNT:
        return _DEFAULT_FACTORS
    if ratings.density < _MAX_SPARSE_DENSITY:
        return _SPARSE_FACTORS
    return _DEFAULT_FACTORS if ratings.density < _MIN_DENSE_DENSITY else _DENSE_FACTORS


def _estimate_sweep_seconds(ratings: Interactions, factors: int) -> float:
    """Estimate a sweep's time on one core: an outer product per rating and a solve per vector."""
    width = (factors + 1) / LANES
    nanoseconds_per_rating = 70 + 17 * width**2
    nanoseconds_per_vector = 300 + 900 * width + 300 * width**2 + 30 * width**3
    vector_count = ratings.n_users + ratings.n_items
    return 1e-9 * (len(ratings) * nanoseconds_per_rating + vector_count * nanoseconds_per_vector)


def _compute_genre_factors(genres: Any) -> Array:
    """Project each item onto the principal components of the most frequent genres."""
    top_genres = np.argsort(-genres.sum(axis=0), kind="stable")[:_MAX_GENRES]
    genre_matrix = normalize_binary_rows(genres[:, top_genres])
    _, eigenvectors = np.linalg.eigh((genre_matrix.T @ genre_matrix).toarray())
    components = eigenvectors[:, -_GENRE_COMPONENT_COUNT:]
    factors: Array = genre_matrix @ components * np.sqrt(_GENRE_FRACTION / (1 - _GENRE_FRACTION))
    return factors


class _ItemPartition:
    """Partitions the items into rated ones, which are sampled, and new ones with only features."""

    def __init__(self, ratings: Interactions) -> None:
        self.rating_counts = ratings.item_counts
        self.is_rated = self.rating_counts > 0
        new_indices = np.cumsum(self.is_rated, dtype=np.int32) - 1
        # The same ratings, indexed by the rated items only.
        self.ratings = ratings.renumber_items(new_indices, int(self.is_rated.sum()))
        self.rated_item_features = []
        self.new_item_features = []
        for matrix in (ratings.genres, ratings.words, ratings.details):
            if matrix is None:
                continue
            # A feature of a single item is redundant with that item's vector.
            is_informative = (matrix.sum(axis=0) > 1) & (matrix[self.is_rated].sum(axis=0) > 0)
            features = matrix[:, is_informative]
            if features.nnz:
                features = normalize_binary_rows(features).tocsr().astype(np.float32)
                self.rated_item_features.append(features[self.is_rated])
                self.new_item_features.append(features[~self.is_rated])

    def merge_rows(self, rated_item_rows: Array, new_item_rows: Array | float) -> Array:
        """Merge the rows of the rated items and of the new items, in the original item order."""
        rows = np.empty((len(self.is_rated), *rated_item_rows.shape[1:]), rated_item_rows.dtype)
        rows[self.is_rated] = rated_item_rows
        rows[~self.is_rated] = new_item_rows
        return rows


class _PosteriorAccumulator:
    """Sums the samples, and converts their mean to a scorer."""

    def __init__(self, sampler: GibbsSampler, item_partition: _ItemPartition, rank: int) -> None:
        self._sampler = sampler
        self._item_partition = item_partition
        self._sample_count = 0
        user_counts = sampler.users.rating_counts
        item_counts = item_partition.rating_counts
        # Active users and popular items have most future ratings, so they get higher weights.
        self._product_sum = LowRankSum(
            np.sqrt(user_counts), np.sqrt(np.maximum(item_counts, 1)), rank
        )
        # The value that one more rating would have in the implicit feedback features.
        self._user_feedback_weights = (user_counts + 1).astype(np.float32) ** -0.5
        self._item_feedback_weights = (item_counts + 1).astype(np.float32) ** -0.5
        self._user_bias_sum = np.zeros(len(user_counts))
        self._item_bias_sum = np.zeros(len(item_counts))
        self._user_noise_sum = np.zeros(len(user_counts))
        self._item_noise_sum = np.zeros(len(sampler.items.rating_counts))
        self._new_item_variance_sum = 0.0
        self._residual_sum = np.zeros(len(sampler.ratings), np.float32)
        self._squared_residual_sum = np.zeros(len(sampler.ratings), np.float32)

    def add_sample(self) -> None:
        sampler = self._sampler
        users = sampler.users
        items = sampler.items
        partition = self._item_partition
        interaction = sampler.bias_interaction
        self._sample_count += 1

        # The conditional means have the same expectation as the samples, and a lower variance.
        user_vectors = users.conditional_means[:, :-1]
        user_bias = users.conditional_means[:, -1]
        item_factors = partition.merge_rows(
            items.vectors[:, : items.dimension],
            items.predict_prior_means(partition.new_item_features),
        )
        self._user_bias_sum += user_bias + _TEMPORAL_BIAS_RETENTION * sampler.latest_temporal_biases
        self._item_bias_sum += item_factors[:, -1]
        design_matrix = users.build_design_matrix(interaction)[:, : users.dimension]
        mean_squares = np.einsum("ij,ij->j", design_matrix, design_matrix) / len(design_matrix)
        self._new_item_variance_sum += float(mean_squares @ (1 / items.precisions))

        # A predicted rating would itself be implicit feedback, for both its user and its item.
        user_effects = users.compute_feedback_effects(items, interaction)
        item_effects = partition.merge_rows(items.compute_feedback_effects(users, interaction), 0)
        self._product_sum.add_product(
            np.column_stack(
                [user_vectors, interaction * user_bias, user_effects, self._user_feedback_weights]
            ),
            np.column_stack([item_factors, self._item_feedback_weights, item_effects]),
        )

        self._user_noise_sum += 1 / (sampler.noise_precision * users.noise_weights)
        self._user_noise_sum += sampler.temporal_variance * sampler.has_temporal_bias
        self._item_noise_sum += (1 / items.noise_weights - 1) / sampler.noise_precision
        map_parallel(self._add_residuals, split_range(len(sampler.ratings), _RESIDUAL_BATCH_SIZE))

    def _add_residuals(self, row_slice: slice) -> None:
        residuals = self._sampler.errors[row_slice] + self._sampler.temporal_biases[row_slice]
        self._residual_sum[row_slice] += residuals
        self._squared_residual_sum[row_slice] += residuals**2

    def build_scorer(self, genres: Any) -> FactorScorer:
        ratings = self._sampler.ratings
        scale = ratings.spread / self._sample_count
        user_vectors, item_vectors = self._product_sum.compute_factors()
        if genres is not None and genres.nnz:
            # Users have zeros in these factors, so they change similarities but no prediction.
            item_norms = np.linalg.norm(item_vectors, axis=1, keepdims=True)
            genre_factors = _compute_genre_factors(genres) * item_norms
            user_vectors = np.pad(user_vectors, ((0, 0), (0, genre_factors.shape[1])))
            item_vectors = np.hstack([item_vectors, genre_factors])
        return FactorScorer(
            scale**0.5 * user_vectors,
            scale**0.5 * item_vectors,
            scale * self._user_bias_sum,
            scale * self._item_bias_sum,
            ratings.mean,
            variances=self._compute_variances(),
        )

    def _compute_variances(self) -> tuple[Array, Array]:
        """Return the predictive variance per user and per item: noise plus posterior variance."""
        sampler = self._sampler
        sample_count = self._sample_count
        variances = self._squared_residual_sum / sample_count
        variances -= (self._residual_sum / sample_count) ** 2
        user_means = sampler.users.sum_by_row(variances) / sampler.users.rating_counts
        user_variances = self._user_noise_sum / sample_count + user_means
        item_sums = sampler.items.sum_by_row(variances[sampler.item_order])
        item_means = item_sums / sampler.items.rating_counts
        item_variances = self._item_partition.merge_rows(
            self._item_noise_sum / sample_count + item_means - variances.mean(),
            self._new_item_variance_sum / sample_count,
        )
        item_variances = np.maximum(item_variances, -user_variances.min() / 2)
        rating_variance = sampler.ratings.spread**2
        return rating_variance * user_variances, rating_variance * item_variances
