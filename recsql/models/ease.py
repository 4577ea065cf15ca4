"""EASE (Steck, 2019): item-to-item weights B with a zero diagonal, in closed form.

With X the binary users × items matrix, and P = (XᵀX + λ I)⁻¹:

    B = β P C − P diag(γ),  with γ such that the diagonal is 0

C[i, j] counts the users who rated j later than i. Each contribution halves for every 20 of
difference in recency rank. β is the option `sequence`, and β = 0 gives the published model. A
user's scores are the user's history, weighted by recency and rating, times B.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg, sparse

from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.common.options import option
from recsql.common.progress import track_progress
from recsql.common.resource_limits import format_size
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.threads import enable_blas_threads, map_parallel, split_range
from recsql.models.base import FitContext, RankingModel
from recsql.models.scorers.history_weights import HistoryWeights
from recsql.models.scorers.item_weights import ItemWeightScorer

DEFAULT_MAX_ITEMS = 20_000
# The default `max_items` is not reduced further to fit in memory.
_MIN_ITEM_LIMIT = 100
# The default regularization is this coefficient times √typical_popularity.
_REGULARIZATION_COEFFICIENT = 35
_COLUMN_BATCH_SIZE = 512
_ROW_BATCH_SIZE = 256
_COOCCURRENCE_BATCH_SIZE = 32
_MAX_MATMUL_TASKS = 16
_WEIGHT_DIGITS = 5
_RANK_GAPS = np.arange(1, 81)
_GAP_HALF_LIFE = 20
# A pair's contribution to C, indexed by the gap in recency rank. Simultaneous ratings get 0.
_GAP_WEIGHTS = np.append(0, np.exp2(-_RANK_GAPS / _GAP_HALF_LIFE)).astype(np.float32)
# Multithreaded OpenBLAS is slower on smaller matrices, and can crash on larger ones.
_THREADED_MATRIX_SIZES = range(2500, 30_001)
# Breaks ties by popularity among the items that have no weight from the user's history.
_POPULARITY_BIAS = 1e-9


@dataclass(frozen=True, kw_only=True)
class EASE(RankingModel):
    """Closed-form item-to-item weights on a recency-weighted history."""

    name: ClassVar[str] = "ease"
    needs_ages: ClassVar[bool] = True

    regularization: float | None = option(
        None, "L2 penalty (default: grows with the dataset).", 0.01, 1e9, search=(30, 5000)
    )
    sequence: float = option(
        1.2, "Weight of the next-item term; 0 is the published model.", 0, 100, search=(0, 4)
    )
    half_life: float = option(
        4.0, "Half-life of a rating's weight, in later ratings.", 0.1, 1e12, search=(1, 200)
    )
    recency_floor: float = option(0.1, "Minimum recency weight of a rating.", 0, 1, search=(0, 1))
    dislike: float = option(
        0.3,
        "Ratings below this threshold have negative weight (0: the minimum rating; 1: the mean).",
        0,
        0.99,
        search=(0, 0.8),
    )
    neighbors: int = option(250, "Number of largest weights to keep per item.", 1, 10**6)
    max_items: int | None = option(
        None, "Number of most rated items to fit (default: 20,000, limited by memory).", 2, 10**7
    )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        max_items = self.max_items or DEFAULT_MAX_ITEMS
        while self.max_items is None and max_items > _MIN_ITEM_LIMIT:
            if self._estimate_bytes(ratings, max_items) <= memory_bytes:
                break
            max_items = max_items * 9 // 10
        regularization = self.regularization or round(
            _REGULARIZATION_COEFFICIENT * ratings.typical_popularity**0.5, 1
        )
        return replace(self, regularization=regularization, max_items=max_items)

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        return self._estimate_bytes(ratings, self.max_items or DEFAULT_MAX_ITEMS)

    def estimate_fit_seconds(self, ratings: Interactions) -> float:
        n_items = min(ratings.n_items, self.max_items or DEFAULT_MAX_ITEMS)
        n_weights = n_items * n_items
        matmul_seconds = n_weights * min(n_items, 2 * ratings.n_users) * 3e-11
        selection_seconds = n_weights * 6e-8
        counting_seconds = float((np.minimum(ratings.user_counts, n_items) ** 2.0).sum()) * 1e-9
        return matmul_seconds + selection_seconds + counting_seconds

    def estimate_ranking_seconds(self, ratings: Interactions, user_fraction: float) -> float:
        selection_seconds = ratings.n_users * ratings.n_items * 7e-10
        scoring_seconds = len(ratings) * 3e-7
        return user_fraction * (selection_seconds + scoring_seconds)

    def _estimate_bytes(self, ratings: Interactions, max_items: int) -> float:
        n_items = min(ratings.n_items, max_items)
        is_dual = _is_dual_form_cheaper(ratings.n_users, n_items)
        inverse_bytes = 8 * n_items * ratings.n_users if is_dual else 4 * n_items * n_items
        weight_bytes = n_items * (20 * _COLUMN_BATCH_SIZE + 24 * min(self.neighbors, n_items))
        sequence_bytes = 40 * len(ratings)
        return inverse_bytes + weight_bytes + sequence_bytes

    def fit(self, ratings: Interactions, context: FitContext) -> ItemWeightScorer:
        if (self.max_items or 0) < ratings.n_items:
            log_warning(
                f"ease learns the {self.max_items:,} most popular of {ratings.n_items:,} items, in "
                f"about {format_size(self.estimate_fit_bytes(ratings))} (see `max_items`)."
            )
        weighting = HistoryWeights.from_ratings(
            ratings, self.half_life, self.recency_floor, self.dislike
        )
        item_bias = _POPULARITY_BIAS * ratings.item_counts / ratings.item_counts.max()
        return ItemWeightScorer(self.compute_weights(ratings), item_bias, weighting)

    def compute_weights(self, ratings: Interactions) -> Any:
        """Return B as a SciPy CSR array, with the `neighbors` largest weights of each row."""
        item_counts = ratings.item_counts
        items_by_count = np.argsort(-item_counts, kind="stable")[: np.count_nonzero(item_counts)]
        top_items = np.sort(items_by_count[: self.max_items])
        with track_progress("Fitting ease", len(top_items)) as advance_progress:
            targets, weights = self._compute_top_weights(ratings, top_items, advance_progress)
        # Rounding halves the compressed size in the database.
        decimals = _WEIGHT_DIGITS - int(np.floor(np.log10(np.abs(weights).max(initial=1e-30))))
        weights = np.round(weights.astype(float), decimals).astype(np.float32)
        row_indices = np.repeat(top_items, targets.shape[1]).astype(np.int32)
        column_indices = top_items[targets.ravel()].astype(np.int32)
        matrix = sparse.csr_array(
            (weights.ravel(), (row_indices, column_indices)),
            shape=(ratings.n_items, ratings.n_items),
        )
        matrix.eliminate_zeros()
        return matrix

    def _compute_top_weights(
        self, ratings: Interactions, top_items: Array, advance_progress: Callable[[int], object]
    ) -> tuple[Array, Array]:
        """Compute B in column batches. Return the indices and values of each row's top weights."""
        sequences = _ItemSequences(ratings, top_items)
        inverse = _GramInverse(sequences, self.regularization or 0)
        targets = np.zeros((len(top_items), 0), np.int32)
        weights = np.zeros((len(top_items), 0), np.float32)
        for column_slice in split_range(len(top_items), _COLUMN_BATCH_SIZE):
            column_indices = np.arange(column_slice.start, column_slice.stop, dtype=np.int32)
            targets, weights = self._merge_top_weights(
                targets,
                weights,
                column_indices,
                self._compute_weight_columns(sequences, inverse, column_slice),
            )
            advance_progress(len(column_indices))
        return targets, weights

    def _compute_weight_columns(
        self, sequences: _ItemSequences, inverse: _GramInverse, column_slice: slice
    ) -> Array:
        """Return `B[:, column_slice]`."""
        column_indices = np.arange(column_slice.start, column_slice.stop)
        diagonal = (column_indices, column_indices - column_slice.start)
        weights = np.zeros((sequences.n_items, len(column_indices)), np.float32)
        if self.sequence and sequences.recency_ranks.any():
            # β P C
            weights = inverse.multiply_matrix(
                sequences.count_cooccurrences(column_slice, self.sequence * _GAP_WEIGHTS).T
            )
        # P diag(γ)
        correction = inverse.get_columns(column_slice)
        correction *= (1 + weights[diagonal]) / correction[diagonal]
        weights -= correction
        weights[diagonal] = 0
        return weights

    def _merge_top_weights(
        self, targets: Array, weights: Array, new_targets: Array, new_weights: Array
    ) -> tuple[Array, Array]:
        """Append the new columns, and keep each row's `neighbors` largest weights by magnitude."""

        def merge_rows(row_slice: slice) -> tuple[Array, Array]:
            values = np.hstack([weights[row_slice], new_weights[row_slice]])
            indices = np.hstack([targets[row_slice], np.tile(new_targets, (len(values), 1))])
            top_count = min(self.neighbors, values.shape[1])
            top_columns = np.argpartition(-np.abs(values), top_count - 1, axis=1)[:, :top_count]
            return np.take_along_axis(indices, top_columns, 1), np.take_along_axis(
                values, top_columns, 1
            )

        batches = map_parallel(merge_rows, split_range(len(targets), _ROW_BATCH_SIZE))
        target_batches, weight_batches = zip(*batches, strict=True)
        return np.vstack(target_batches), np.vstack(weight_batches)


class _ItemSequences:
    """Each user's `top_items` in time order, with an inverted index from items to positions."""

    def __init__(self, ratings: Interactions, top_items: Array) -> None:
        assert ratings.ages is not None
        new_indices = np.full(ratings.n_items, -1, np.int32)
        new_indices[top_items] = np.arange(len(top_items))
        time_order = ratings.argsort_by_time()
        items = new_indices[ratings.items[time_order]]
        is_top_item = items >= 0
        self.n_users = ratings.n_users
        self.n_items = len(top_items)
        self.recency_ranks = ratings.ages[time_order][is_top_item]
        self.users = ratings.users[is_top_item]
        self.items = items[is_top_item]
        self.user_starts = np.searchsorted(self.users, np.arange(ratings.n_users + 1))
        self.positions_by_item = np.argsort(self.items, kind="stable")
        self.item_starts = np.append(0, np.cumsum(ratings.item_counts[top_items]))

    def count_cooccurrences(self, item_slice: slice, gap_weights: Array | None = None) -> Array:
        """Return rows `item_slice` of XᵀX or, with `gap_weights`, of Cᵀ."""
        counts = np.zeros((item_slice.stop - item_slice.start, self.n_items), np.float32)
        sequences = (self.user_starts, self.users, self.items.view(np.uint32), self.recency_ranks)
        weights = np.zeros(0, np.float32) if gap_weights is None else gap_weights

        def count_batch(row_slice: slice) -> None:
            item_starts = self.item_starts[item_slice.start + row_slice.start :]
            inverted_index = (item_starts, self.positions_by_item)
            _count_cooccurrences(counts[row_slice], inverted_index, sequences, weights)

        map_parallel(count_batch, split_range(len(counts), _COOCCURRENCE_BATCH_SIZE))
        return counts


@compile_kernel
def _count_cooccurrences(
    counts: Array,
    inverted_index: tuple[Array, Array],
    sequences: tuple[Array, ...],
    gap_weights: Array,
) -> None:
    """Add rows of Cᵀ to `counts`, or rows of XᵀX if `gap_weights` is empty."""
    item_starts, positions = inverted_index
    user_starts, users, items, recency_ranks = sequences
    for item in range(len(counts)):
        for position in positions[item_starts[item] : item_starts[item + 1]]:
            start = user_starts[users[position]]
            end = user_starts[users[position] + 1]
            if len(gap_weights):
                for earlier_position in range(position - 1, start - 1, -1):
                    rank_gap = recency_ranks[np.uint64(earlier_position)] - recency_ranks[position]
                    if rank_gap >= len(gap_weights):
                        break
                    earlier_item = items[np.uint64(earlier_position)]
                    counts[item, earlier_item] += gap_weights[np.uint64(rank_gap)]
            else:
                for other_item in items[start:end]:
                    counts[item, other_item] += 1


def _is_dual_form_cheaper(n_users: int, n_items: int) -> bool:
    return n_users < n_items / 2


def _configure_lapack_threads(matrix_size: int) -> AbstractContextManager[object]:
    return enable_blas_threads() if matrix_size in _THREADED_MATRIX_SIZES else nullcontext()


def _multiply_matrices(left: Array, right: Array) -> Array:
    product = np.empty((len(left), right.shape[1]), np.float32)
    batch_size = max(_ROW_BATCH_SIZE, -(-len(left) // _MAX_MATMUL_TASKS))
    map_parallel(
        lambda row_slice: np.matmul(left[row_slice], right, out=product[row_slice]),
        split_range(len(left), batch_size),
    )
    return product


class _GramInverse:
    """The matrix P. With few users, it uses the dual form (I − Xᵀ (X Xᵀ + λ I)⁻¹ X) / λ."""

    def __init__(self, sequences: _ItemSequences, regularization: float) -> None:
        self._regularization = regularization
        self._is_dual = _is_dual_form_cheaper(sequences.n_users, sequences.n_items)
        # In the dual form, `_matrix` is M such that P = (I − MᵀM) / λ. Otherwise it is P.
        if self._is_dual:
            user_items = np.zeros((sequences.n_users, sequences.n_items), np.float32)
            user_items[sequences.users, sequences.items] = 1
            with _configure_lapack_threads(len(user_items)):
                cholesky_factor = self._compute_cholesky(user_items @ user_items.T)
                self._matrix = linalg.solve_triangular(
                    cholesky_factor, user_items, trans="T", check_finite=False
                )
        else:
            gram = sequences.count_cooccurrences(slice(0, sequences.n_items))
            cholesky_factor = self._compute_cholesky(gram)
            with _configure_lapack_threads(len(cholesky_factor)):
                # LAPACK works in place on the transpose, and fills only one triangle.
                self._matrix = linalg.lapack.spotri(cholesky_factor, overwrite_c=True)[0].T
            for block in split_range(sequences.n_items, _COLUMN_BATCH_SIZE):
                self._matrix[block, block.stop :] = self._matrix[block.stop :, block].T
                self._matrix[block, block] += np.tril(self._matrix[block, block], -1).T

    def _compute_cholesky(self, gram: Array) -> Any:
        """Return the upper Cholesky factor of `gram` + λ I, overwriting `gram`."""
        gram[np.diag_indices(len(gram))] += self._regularization
        with _configure_lapack_threads(len(gram)):
            cholesky_factor, error_code = linalg.lapack.spotrf(gram.T, overwrite_a=True)
        if error_code:
            raise OptionError(
                "The Gram matrix of ease is singular with `regularization` "
                f"{self._regularization:g}. Use a higher value."
            )
        return cholesky_factor

    def get_columns(self, column_slice: slice) -> Array:
        """Return a copy of `P[:, column_slice]`."""
        if not self._is_dual:
            return np.array(self._matrix[:, column_slice])
        scaled_columns = self._matrix[:, column_slice] / -self._regularization
        columns = _multiply_matrices(self._matrix.T, scaled_columns)
        columns[column_slice][np.diag_indices(columns.shape[1])] += 1 / self._regularization
        return columns

    def multiply_matrix(self, right: Array) -> Array:
        """Return `P @ right`."""
        product = _multiply_matrices(self._matrix, right)
        if self._is_dual:
            product = _multiply_matrices(self._matrix.T, product)
            product -= right
            product /= -self._regularization
        return product
