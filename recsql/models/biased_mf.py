"""Biased matrix factorization: prediction = mean + b[u] + c[i] + U[u] · V[i].

Ratings are standardized to mean 0 and standard deviation 1, so the options suit any scale. An
epoch applies one SGD step per rating. With the error e, the regularization λ and a learning rate η
that decays linearly over the epochs:

    U[u] += η (e V[i] − λ U[u])        V[i] += η (e U[u] − λ V[i])
    b[u] += η (e − λ' b[u])            c[i] += η (e − λ' c[i])

For a bias with n ratings, λ' = λ + 3 / n, which damps it as `baseline` does. After the last
epoch, b[u] is shifted toward the user's latest ratings (`drift.py`).

Users and items are each partitioned into groups, which divides the matrix into blocks. The blocks
of one diagonal share no vector, so they run in parallel with the same result for any thread count.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from recsql.common.options import option
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.simd import (
    LANES,
    broadcast_scalar,
    create_unroll_tuple,
    load_lanes,
    pad_matrix,
    prefetch_lanes,
    store_lanes,
    sum_lanes,
)
from recsql.kernels.threads import map_parallel
from recsql.models.base import (
    FitContext,
    Model,
    declare_epochs_option,
    declare_factors_option,
    declare_tolerance_option,
)
from recsql.models.drift import estimate_bias_drift
from recsql.models.scorers.factors import FactorScorer

# A tile is a range of consecutive users whose vectors fit in the L1 cache.
_USERS_PER_TILE = 64
_RATINGS_PER_BLOCK = 100_000
_MAX_GROUP_COUNT = 32
_PREFETCH_DISTANCE = 6
_INITIAL_STD = 0.01
_BIAS_DAMPING = 3
_FINAL_LEARNING_RATE_FRACTION = 0.02
# A larger mean squared error on standardized ratings means that the fit has diverged.
_MAX_LOSS = 100
# The default regularization is the coefficient over √density, up to the maximum.
_REGULARIZATION_COEFFICIENT = 0.36
_MAX_DEFAULT_REGULARIZATION = 0.07
# Knuth's 64-bit linear congruential generator.
_LCG_MULTIPLIER = 6364136223846793005
_LCG_INCREMENT = 1442695040888963407


class RatingBlocks(NamedTuple):
    """Ratings by block. User group g and item group h begin at `starts[g × n_groups + h]`."""

    starts: Array
    users: Array
    items: Array
    values: Array


@dataclass(frozen=True, kw_only=True)
class BiasedMF(Model):
    """Matrix factorization with user and item biases. Fast on large datasets."""

    name: ClassVar[str] = "biased-mf"
    needs_ages: ClassVar[bool] = True

    factors: int = declare_factors_option(64, search=(8, 256))
    epochs: int = declare_epochs_option(40, search=(10, 100))
    learning_rate: float = option(
        0.025, "Initial step size; it decays almost to 0.", 1e-12, 1e6, search=(0.003, 0.06)
    )
    regularization: float | None = option(
        None, "L2 penalty (default: higher for sparser data).", 0, 100, search=(0.01, 0.4)
    )
    tolerance: float = declare_tolerance_option(1e-6)
    half_life: float = option(
        8.0, "Half-life, in ratings, of the drift in a user's bias; 0 disables drift.", 0, 1e12
    )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        if self.regularization is not None:
            return self
        penalty = _REGULARIZATION_COEFFICIENT / ratings.density**0.5
        return replace(self, regularization=round(min(_MAX_DEFAULT_REGULARIZATION, penalty), 3))

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        vector_bytes = 16 * (ratings.n_users + ratings.n_items) * (self.factors + LANES)
        block_bytes = 12 * len(ratings)
        return vector_bytes + block_bytes

    def fit(self, ratings: Interactions, context: FitContext) -> FactorScorer:
        rng = context.rng
        n_groups = _choose_group_count(len(ratings))
        item_positions, blocks = partition_ratings(ratings, n_groups, rng)
        user_vectors = self._initialize_vectors(ratings.n_users, rng)
        item_vectors = self._initialize_vectors(ratings.n_items, rng)
        user_bias = self._initialize_biases(ratings.user_counts)
        item_bias = self._initialize_biases(ratings.item_counts[np.argsort(item_positions)])
        schedule = self.learning_rate * np.linspace(1, _FINAL_LEARNING_RATE_FRACTION, self.epochs)
        groups = np.arange(n_groups)
        for epoch in context.epochs(self.epochs, self.tolerance):
            run_block = partial(
                run_sgd_block,
                (user_vectors, item_vectors, user_bias, item_bias),
                tuple(blocks),
                create_unroll_tuple(user_vectors),
                np.float32(schedule[epoch]),
                np.float32(self.regularization),
            )
            loss = 0.0
            for offset in rng.permutation(n_groups):
                diagonal_blocks = groups * n_groups + (groups + offset) % n_groups
                loss += sum(map_parallel(run_block, diagonal_blocks.tolist()))
            context.record(loss / len(ratings), _MAX_LOSS)
        del blocks, run_block
        rating_std = ratings.spread
        vector_scale = rating_std**0.5
        scorer = FactorScorer(
            vector_scale * user_vectors[:, : self.factors],
            vector_scale * item_vectors[item_positions, : self.factors],
            rating_std * user_bias[:, 0],
            rating_std * item_bias[item_positions, 0],
            ratings.mean,
        )
        if self.half_life:
            # At convergence, a user's mean error is λ' b[u].
            mean_errors = rating_std * user_bias.prod(axis=1)
            scorer.user_bias += estimate_bias_drift(scorer, ratings, self.half_life, mean_errors)
        return scorer

    def _initialize_vectors(self, row_count: int, rng: np.random.Generator) -> Array:
        return pad_matrix(_INITIAL_STD * rng.standard_normal((row_count, self.factors), np.float32))

    def _initialize_biases(self, rating_counts: Array) -> Array:
        """Return rows of (bias = 0, λ'), interleaved so that one cache line holds both."""
        penalties = (self.regularization or 0) + _BIAS_DAMPING / rating_counts
        return np.column_stack([np.zeros(len(rating_counts)), penalties]).astype(np.float32)


@compile_kernel
def run_sgd_block(
    parameters: tuple[Array, ...],
    blocks: tuple[Array, ...],
    unroll_tuple: tuple[int, ...],
    learning_rate: np.float32,
    regularization: np.float32,
    block_index: int,
) -> float:
    """Apply one SGD step per rating of block `block_index`. Return the sum of squared errors."""
    user_vectors, item_vectors, user_bias, item_bias = parameters
    starts, users, items, ratings = blocks
    decay = broadcast_scalar(1 - learning_rate * regularization)  # 1 − η λ
    loss = 0.0
    start = np.uint64(starts[block_index])
    end = np.uint64(starts[block_index + 1])
    for row in range(start, end):
        user = users[row]
        item = items[row]
        prefetch_item = items[min(row + np.uint64(_PREFETCH_DISTANCE), end - np.uint64(1))]
        old_user_bias = user_bias[user, 0]
        old_item_bias = item_bias[item, 0]
        products = broadcast_scalar(0)
        for column in range(0, len(unroll_tuple) * LANES, LANES):
            prefetch_lanes(item_vectors, prefetch_item, column)
            user_factors = load_lanes(user_vectors, user, column)
            item_factors = load_lanes(item_vectors, item, column)
            products = products + user_factors * item_factors
        error = ratings[row] - old_user_bias - old_item_bias - sum_lanes(products)
        scaled_error = broadcast_scalar(learning_rate * error)  # η e
        for column in range(0, len(unroll_tuple) * LANES, LANES):
            user_factors = load_lanes(user_vectors, user, column)
            item_factors = load_lanes(item_vectors, item, column)
            new_user_factors = decay * user_factors + scaled_error * item_factors
            store_lanes(user_vectors, user, column, new_user_factors)
            new_item_factors = decay * item_factors + scaled_error * user_factors
            store_lanes(item_vectors, item, column, new_item_factors)
        # Column 1 holds λ'.
        user_bias_step = learning_rate * (error - user_bias[user, 1] * old_user_bias)
        user_bias[user, 0] = old_user_bias + user_bias_step
        item_bias_step = learning_rate * (error - item_bias[item, 1] * old_item_bias)
        item_bias[item, 0] = old_item_bias + item_bias_step
        loss += error * error
    return loss


def _choose_group_count(n_ratings: int) -> int:
    """Return the number of user and item groups: a power of two, to divide evenly among cores."""
    ideal_count = max(1.0, n_ratings / _RATINGS_PER_BLOCK) ** 0.5
    return int(min(_MAX_GROUP_COUNT, 2 ** round(np.log2(ideal_count))))


def partition_ratings(
    ratings: Interactions, n_groups: int, rng: np.random.Generator
) -> tuple[Array, RatingBlocks]:
    """Standardize `ratings`, and partition them into `n_groups` × `n_groups` blocks.

    Return each item's position in group order, which is its index in the blocks, and the blocks.
    """
    # Round-robin assignment in order of popularity balances the groups' rating counts.
    items_by_popularity = np.argsort(-ratings.item_counts, kind="stable")
    item_groups = np.empty(ratings.n_items, np.int32)
    item_groups[items_by_popularity] = np.arange(ratings.n_items) % n_groups
    item_positions = np.argsort(np.argsort(item_groups, kind="stable")).astype(np.uint32)
    shuffled_tiles = rng.permutation(-(-ratings.n_users // _USERS_PER_TILE))
    tiles_by_group = [shuffled_tiles[group::n_groups].copy() for group in range(n_groups)]
    csr_ratings = (ratings.starts, ratings.items, ratings.values)
    block_sizes = map_parallel(
        lambda tiles: _count_block_ratings(csr_ratings, tiles, item_groups, n_groups),
        tiles_by_group,
    )
    blocks = RatingBlocks(
        starts=np.append(0, np.cumsum(block_sizes)),
        users=np.empty(len(ratings), np.uint32),
        items=np.empty(len(ratings), np.uint16 if ratings.n_items <= 2**16 else np.uint32),
        values=np.empty(len(ratings), np.float32),
    )
    mean_and_std = (ratings.mean, ratings.spread)
    seed = rng.integers(2**63, dtype=np.uint64)

    def fill_user_group(group: int) -> None:
        write_positions = blocks.starts[group * n_groups : (group + 1) * n_groups].copy()
        _scatter_ratings(
            csr_ratings,
            tiles_by_group[group],
            item_groups,
            item_positions,
            mean_and_std,
            seed,
            write_positions,
            blocks[1:],
        )

    map_parallel(fill_user_group, range(n_groups))
    return item_positions, blocks


@compile_kernel
def _count_block_ratings(
    csr_ratings: tuple[Array, ...], tiles: Array, item_groups: Array, n_groups: int
) -> Array:
    """Count the ratings of the users in `tiles`, by item group."""
    starts, items, _ = csr_ratings
    block_sizes = np.zeros(n_groups, np.int64)
    for tile in tiles:
        end_user = min((tile + 1) * _USERS_PER_TILE, len(starts) - 1)
        for row in range(starts[tile * _USERS_PER_TILE], starts[end_user]):
            block_sizes[item_groups[items[row]]] += 1
    return block_sizes


@compile_kernel
def _scatter_ratings(
    csr_ratings: tuple[Array, ...],
    tiles: Array,
    item_groups: Array,
    item_positions: Array,
    mean_and_std: tuple[float, float],
    rng_state: np.uint64,
    write_positions: Array,
    blocks: tuple[Array, ...],
) -> None:
    """Append each rating of `tiles` to its block, with a Fisher-Yates shuffle within each tile."""
    starts, items, ratings = csr_ratings
    block_users, block_items, block_values = blocks
    rating_mean, rating_std = mean_and_std
    for tile in tiles:
        tile_starts = write_positions.copy()
        end_user = min((tile + 1) * _USERS_PER_TILE, len(starts) - 1)
        for user in range(tile * _USERS_PER_TILE, end_user):
            for row in range(starts[user], starts[user + 1]):
                group = item_groups[items[row]]
                end = write_positions[group]
                start = tile_starts[group]
                rng_state = rng_state * np.uint64(_LCG_MULTIPLIER) + np.uint64(_LCG_INCREMENT)
                # The 31 high bits select a position from `start` to `end`.
                random_bits = np.int64(rng_state >> np.uint64(33))
                position = start + (random_bits * (end - start + 1) >> 31)
                block_users[end] = block_users[position]
                block_users[position] = user
                block_items[end] = block_items[position]
                block_items[position] = item_positions[items[row]]
                block_values[end] = block_values[position]
                block_values[position] = (ratings[row] - rating_mean) / rating_std
                write_positions[group] += 1
