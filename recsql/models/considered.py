"""score = the item's conversion rate × the weight of the user's events on the item.

A much smaller popularity term ranks the items on which the user has no events.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from scipy import sparse

from recsql.data.interactions import Interactions
from recsql.models.base import FitContext, RankingModel
from recsql.models.scorers.history_weights import HistoryWeights
from recsql.models.scorers.item_weights import ItemWeightScorer

_HALF_LIFE = 5
_RECENCY_FLOOR = 0.1
_WEIGHT_POWER = 0.5
_POPULARITY_SCALE = 1e-4


@dataclass(frozen=True, kw_only=True)
class Considered(RankingModel):
    """The user's viewed or carted items, by conversion rate. The baseline with a goal event."""

    name: ClassVar[str] = "considered"
    needs_ages: ClassVar[bool] = True
    needs_goal: ClassVar[bool] = True

    def fit(self, ratings: Interactions, context: FitContext) -> ItemWeightScorer:
        conversion_rates = sparse.diags_array(ratings.conversion_rates, format="csr")
        item_counts = ratings.goal_pairs.item_counts
        popularity = _POPULARITY_SCALE * item_counts / (item_counts.max() + 1)
        weighting = replace(
            HistoryWeights.from_ratings(ratings, _HALF_LIFE, _RECENCY_FLOOR, 0),
            weight_power=_WEIGHT_POWER,
        )
        return ItemWeightScorer(conversion_rates, popularity, weighting, has_similarities=False)
