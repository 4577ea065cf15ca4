"""score = the number of times that the user bought the item + its popularity, scaled to [0, 1)."""

from dataclasses import dataclass
from typing import ClassVar

from scipy import sparse

from recsql.data.interactions import Interactions
from recsql.models.base import FitContext, RankingModel
from recsql.models.scorers.history_weights import HistoryWeights
from recsql.models.scorers.item_weights import ItemWeightScorer


@dataclass(frozen=True, kw_only=True)
class BuyAgain(RankingModel):
    """The user's most frequent purchases, then popular items. The baseline with repeats."""

    name: ClassVar[str] = "buy-again"
    needs_repeats: ClassVar[bool] = True

    def fit(self, ratings: Interactions, context: FitContext) -> ItemWeightScorer:
        identity = sparse.eye_array(ratings.n_items, format="csr")
        item_counts = ratings.goal_pairs.item_counts
        popularity = item_counts / (item_counts.max() + 1)
        count_weighting = HistoryWeights(
            half_life=1, floor=1, pivot=ratings.values.min() - 1, unit=1, occasion_power=1
        )
        return ItemWeightScorer(identity, popularity, count_weighting, has_similarities=False)
