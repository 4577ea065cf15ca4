"""k-nearest-neighbor models. `fit` precomputes no similarities; `scorer.py` computes them."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from recsql.common.options import option
from recsql.data.interactions import Interactions
from recsql.models.base import FitContext, TextbookModel
from recsql.models.knn.scorer import NeighborScorer, NeighborSettings

# The default minimum overlap and shrinkage of each similarity.
_SIMILARITY_DEFAULTS = {"cosine": (0, 0.0), "pearson": (2, 100.0)}


@dataclass(frozen=True, kw_only=True)
class KNN(TextbookModel):
    by_item: ClassVar[bool]

    neighbors: int = option(30, "Number of neighbors per prediction.", 1, 10**6, search=(5, 200))
    similarity: str = option(
        "cosine",
        "Cosine of the mean-centered vectors, or Pearson's r over the co-rated entries.",
        choices=tuple(_SIMILARITY_DEFAULTS),
    )
    min_overlap: int | None = option(
        None, "Fewer co-rated entries give similarity 0 (default: 0; 2 for pearson).", 0, 10**6
    )
    shrinkage: float | None = option(
        None,
        "Scales a similarity over n entries by n / (n + shrinkage) (default: 0; 100 for pearson).",
        0,
        1e6,
        search=(1, 500),
    )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        min_overlap, shrinkage = _SIMILARITY_DEFAULTS[self.similarity]
        shrinkage = 0.0 if self.plain else shrinkage
        return replace(
            super().resolve_options(ratings, memory_bytes),
            min_overlap=min_overlap if self.min_overlap is None else self.min_overlap,
            shrinkage=shrinkage if self.shrinkage is None else self.shrinkage,
        )

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        return 40 * len(ratings)

    def estimate_fit_seconds(self, ratings: Interactions) -> float:
        # One product per pair of entries in a column, and one similarity per pair of rows.
        column_lengths = ratings.user_counts if self.by_item else ratings.item_counts
        return float((column_lengths**2.0).sum()) * 3e-9 + self._get_row_count(ratings) ** 2 * 6e-9

    def estimate_ranking_seconds(self, ratings: Interactions, user_fraction: float) -> float:
        # Every user gets a shortlist, regardless of `user_fraction`.
        # Each row costs one sort and one pass over the ratings.
        n_rows = self._get_row_count(ratings)
        n_scores = ratings.n_users * ratings.n_items
        return n_rows * (len(ratings) * 2e-9 + n_rows * 3e-8) + n_scores * 1.5e-8

    def _get_row_count(self, ratings: Interactions) -> int:
        return ratings.n_items if self.by_item else ratings.n_users

    def fit(self, ratings: Interactions, context: FitContext) -> NeighborScorer:
        settings = NeighborSettings(
            self.by_item,
            self.neighbors,
            self.similarity,
            self.min_overlap or 0,
            self.shrinkage or 0,
        )
        return NeighborScorer(ratings, settings)


@dataclass(frozen=True, kw_only=True)
class UserKNN(KNN):
    """A weighted mean of the item's ratings by the most similar users."""

    name: ClassVar[str] = "user-knn"
    by_item: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class ItemKNN(KNN):
    """A weighted mean of the user's ratings of the most similar items."""

    name: ClassVar[str] = "item-knn"
    by_item: ClassVar[bool] = True
