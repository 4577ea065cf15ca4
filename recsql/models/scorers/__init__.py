"""The scorers that several models share, and their base class. `fit` returns a scorer."""

from recsql.models.scorers.base import Scorer, get_scorer_class
from recsql.models.scorers.factors import FactorScorer
from recsql.models.scorers.item_weights import ItemWeightScorer

__all__ = [
    "FactorScorer",
    "ItemWeightScorer",
    "Scorer",
    "get_scorer_class",
]
