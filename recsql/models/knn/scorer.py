"""Exact k-nearest-neighbor scoring, with similarities computed on demand.

Rows are users and columns are items, or the reverse if `by_item`. The neighbors are the k most
similar rows that have an entry in the column. With s their similarities:

    score[row, column] = mean[row] + Σ s × centered[neighbor, column] / (Σ |s| + 1e-8)

The state is the training set itself, because exact scores for any pair would otherwise require
storing all similarities. sql/store/views/models/knn/scorer.sql has the same arithmetic.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from recsql.common.progress import track_progress
from recsql.common.scoring_constants import KNN_EPSILON
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.state import State
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.knn import scorer_kernels as kernels
from recsql.models.scorers.base import ScoreExplanation, Scorer
from recsql.models.scorers.top_k import TopKRequest, rank_item_blocks, rank_user_blocks

_ROW_BATCH_SIZE = 32
# In a sort key, the low bits hold the index, and -inf is replaced by a value below -1.
_INDEX_BITS = 31
_MIN_SORT_SIMILARITY = -1.1


@dataclass(frozen=True)
class NeighborSettings:
    """The resolved options of a k-NN model. The field names are keys in `runs.settings`."""

    by_item: bool
    neighbors: int
    similarity: str
    min_overlap: int
    shrinkage: float


class _TargetRows(NamedTuple):
    """The rows to score, with their means and their indices in the training set."""

    centered_ratings: Interactions
    means: Array
    training_indices: Array


class NeighborScorer(Scorer):
    shape = "neighbors"

    def __init__(self, training: Interactions, settings: NeighborSettings) -> None:
        self.settings = settings
        self._rows, self._means = _center_rows(
            training.transpose_matrix() if settings.by_item else training
        )
        self._columns = self._rows.transpose_matrix()
        self._norms = _compute_row_norms(self._rows)

    @property
    def capabilities(self) -> list[str]:
        return ["similar", "explain"] if self.settings.by_item else []

    def state(self) -> State:
        return State(asdict(self.settings))

    @classmethod
    def restored(cls, state: State) -> Self:
        assert state.training is not None
        return cls(state.training(), NeighborSettings(**state.settings))

    def _get_training_targets(self) -> _TargetRows:
        return _TargetRows(self._rows, self._means, np.arange(len(self._means)))

    def _get_targets(self, users: Users) -> _TargetRows:
        if self.settings.by_item:
            return self._get_training_targets()
        return _TargetRows(*_center_rows(users.histories), users.training_indices)

    def _get_neighbor_ratings(self, users: Users) -> Interactions:
        """Return centered ratings by column: of `users` if `by_item`, else of training users."""
        if not self.settings.by_item:
            return self._columns
        histories = users.histories
        return histories.replace_values(histories.values - self._means[histories.items])

    def _compute_row_similarities(self, targets: _TargetRows, row_indices: Array) -> Array:
        """Return the similarities of `row_indices` to all training rows; -inf for the same row."""
        similarities = np.empty((len(row_indices), len(self._norms)))
        kernels.compute_similarities(
            similarities,
            row_indices.astype(np.int64),
            _to_unsigned_csr(targets.centered_ratings),
            _to_unsigned_csr(self._columns),
            self._norms,
            self.settings.similarity == "pearson",
            self.settings.min_overlap,
            float(self.settings.shrinkage),
        )
        training_indices = targets.training_indices[row_indices]
        is_training_row = training_indices >= 0
        similarities[np.flatnonzero(is_training_row), training_indices[is_training_row]] = -np.inf
        return similarities

    def compute_neighbor_similarities(self, users: Users, row_indices: Array) -> Array:
        return self._compute_row_similarities(self._get_targets(users), row_indices)

    def compute_similarities(self, items: Array, support: Array) -> Any:
        # Only items with a common user have a similarity.
        matrix = self._rows.matrix(np.ones(len(self._rows)))[items] @ self._binary_columns
        row_indices = np.repeat(np.arange(len(items)), np.diff(matrix.indptr))
        similarities = self._compute_row_similarities(self._get_training_targets(), items)
        matrix.data = similarities[row_indices, matrix.indices]
        return matrix

    @cached_property
    def _binary_columns(self) -> Any:
        return self._columns.matrix(np.ones(len(self._columns)))

    def score_pairs(self, users: Users, user_indices: Array, items: Array) -> Array:
        targets = self._get_targets(users)
        csr_ratings = _to_unsigned_csr(self._get_neighbor_ratings(users))
        rows = items if self.settings.by_item else user_indices
        columns = user_indices if self.settings.by_item else items
        order = np.argsort(rows, kind="stable")
        unique_rows, pair_starts = np.unique(rows[order], return_index=True)
        pair_starts = np.append(pair_starts, len(rows))
        pair_columns = columns[order].astype(np.int32)
        deviations = np.empty(len(rows))
        with track_progress("Finding neighbors", len(unique_rows)) as advance_progress:

            def score_batch(row_slice: slice) -> None:
                similarities = self._compute_row_similarities(targets, unique_rows[row_slice])
                pairs = (pair_starts[row_slice.start :], pair_columns)
                kernels.predict_pair_deviations(
                    deviations, similarities, pairs, csr_ratings, self.settings.neighbors
                )
                advance_progress(len(similarities))

            map_parallel(score_batch, split_range(len(unique_rows), _ROW_BATCH_SIZE))
        scores: Array = targets.means[rows]
        scores[order] += deviations
        return scores

    def score(self, users: Users, items: Array) -> Array:
        targets = self._get_targets(users)
        if self.settings.by_item:
            neighbor_ratings = self._get_neighbor_ratings(users).transpose_matrix()
            return self._score_rows(targets, items, neighbor_ratings).T
        return self._score_rows(targets, np.arange(len(users)), self._rows)[:, items]

    def select_top_k(self, users: Users, request: TopKRequest) -> ScoredLists:
        targets = self._get_targets(users)
        row_indices = np.arange(len(targets.means))
        if self.settings.by_item:
            ratings = self._get_neighbor_ratings(users).transpose_matrix()
            return rank_item_blocks(
                lambda item_slice: self._score_rows(targets, row_indices[item_slice], ratings).T,
                _ROW_BATCH_SIZE,
                request,
            )
        return rank_user_blocks(
            lambda user_slice: self._score_rows(targets, row_indices[user_slice], self._rows),
            request,
            _ROW_BATCH_SIZE,
        )

    def _score_rows(
        self, targets: _TargetRows, row_indices: Array, neighbor_ratings: Interactions
    ) -> Array:
        """Return the scores of the rows at `row_indices` in every column."""
        similarities = self._compute_row_similarities(targets, row_indices)
        scores = np.zeros((len(similarities), neighbor_ratings.n_items))
        kernels.predict_row_deviations(
            scores,
            similarities,
            _sort_neighbors(similarities),
            _to_unsigned_csr(neighbor_ratings),
            self.settings.neighbors,
        )
        scores += targets.means[row_indices, None]
        if not self.settings.by_item:
            has_neighbor = (np.isfinite(similarities) & (similarities != 0)).any(axis=1)
            scores[~has_neighbor] = -np.inf
        return scores

    def explain_score(self, user: Users, item: int) -> ScoreExplanation | None:
        if not self.settings.by_item:
            return None
        ratings = self._get_neighbor_ratings(user)
        similarities = self.compute_neighbor_similarities(user, np.array([item]))[0, ratings.items]
        neighbors = np.argsort(-similarities, kind="stable")[: self.settings.neighbors]
        neighbors = neighbors[np.isfinite(similarities[neighbors])]
        weight_sum = np.abs(similarities[neighbors]).sum() + KNN_EPSILON
        contributions = similarities[neighbors] * ratings.values[neighbors] / weight_sum
        return ScoreExplanation(ratings.items[neighbors], contributions, float(self._means[item]))


def _to_unsigned_csr(ratings: Interactions) -> kernels.CsrArrays:
    # With unsigned indices, numba omits the check for negative indices.
    return ratings.starts.view(np.uint64), ratings.items.view(np.uint32), ratings.values


def _sort_neighbors(similarities: Array) -> Array:
    """Return a stable, descending argsort of each row of `similarities`.

    Sorting keys that contain the index is several times faster than `np.argsort`.
    """
    distances = 1 - np.maximum(similarities, _MIN_SORT_SIMILARITY)
    quantized_distances = np.rint(distances * kernels.ROUNDING_SCALE).astype(np.int64)
    sort_keys = quantized_distances << _INDEX_BITS | np.arange(similarities.shape[1])
    sort_keys.sort(axis=1)
    order: Array = sort_keys & (2**_INDEX_BITS - 1)
    return order


def _center_rows(ratings: Interactions) -> tuple[Interactions, Array]:
    """Return `ratings` with each row's mean subtracted, and the means."""
    means = ratings.matrix().sum(axis=1) / np.maximum(ratings.user_counts, 1)
    return ratings.replace_values(ratings.values - np.repeat(means, ratings.user_counts)), means


def _compute_row_norms(ratings: Interactions) -> Array:
    norms: Array = np.sqrt(ratings.matrix(ratings.values**2).sum(axis=1))
    return norms
