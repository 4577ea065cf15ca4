"""score = the item's number of training ratings or, with a goal, of users with a goal event."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsql.data.interactions import Interactions
from recsql.models.base import FitContext, RankingModel
from recsql.models.scorers.factors import FactorScorer


@dataclass(frozen=True, kw_only=True)
class Popular(RankingModel):
    """The most rated items, for every user. The baseline for ranking."""

    name: ClassVar[str] = "popular"

    def fit(self, ratings: Interactions, context: FitContext) -> FactorScorer:
        return FactorScorer.from_biases(
            np.zeros(ratings.n_users), ratings.goal_pairs.item_counts, 0
        )
