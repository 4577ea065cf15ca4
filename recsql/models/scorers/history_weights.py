"""Weights the items in a user's history by recency, rating and quantity."""

from dataclasses import dataclass

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array

# With this exponent, 1,000 times the median event weight gives less than twice the history weight.
WEIGHT_POWER = 0.25


@dataclass(frozen=True)
class HistoryWeights:
    """The product of three factors, of which the last applies only to events:

    - floor + (1 − floor) × 0.5^(recency rank / half_life)
    - (rating − pivot) / unit
    - log2(1 + weight / usual_weight)^weight_power × event count^occasion_power

    If the data has a goal, the event count includes only goal events.

    The field names are keys in `runs.settings`, which the macro `_store.compute_history_weight`
    reads to apply the same formula.
    """

    half_life: float
    floor: float
    pivot: float
    unit: float
    # The median event weight of a pair.
    usual_weight: float = 1.0
    weight_power: float = 0.0
    occasion_power: float = 0.0

    @classmethod
    def from_ratings(
        cls, ratings: Interactions, half_life: float, floor: float, dislike_threshold: float
    ) -> HistoryWeights:
        """Choose `pivot` and `unit` so that the mean rating has weight 1.

        The weight is 0 at `dislike_threshold`, a fraction from the minimum rating to the mean.
        """
        min_rating = float(ratings.values.min())
        if ratings.weights is not None:
            median_weight = float(np.median(ratings.weights))
            return cls(half_life, floor, min_rating - 1, 1.0, median_weight, WEIGHT_POWER)
        if np.ptp(ratings.values) == 0:
            return cls(half_life, floor, min_rating - 1, 1.0)
        pivot = min_rating + dislike_threshold * (ratings.mean - min_rating)
        return cls(half_life, floor, pivot, ratings.mean - pivot)

    def compute_recency_weights(self, recency_ranks: Array) -> Array:
        weights: Array = self.floor + (1 - self.floor) * np.exp2(-recency_ranks / self.half_life)
        return weights

    def compute_weights(self, histories: Interactions) -> Array:
        """Return the signed weight of each row of `histories`."""
        recency_ranks = np.zeros(len(histories)) if histories.ages is None else histories.ages
        weights: Array = (
            self.compute_recency_weights(recency_ranks)
            * (histories.values - self.pivot)
            / self.unit
        )
        if histories.weights is not None and histories.occasions is not None:
            weights *= np.log2(1 + histories.weights / self.usual_weight) ** self.weight_power
            event_counts = histories.occasions if histories.goals is None else histories.goals
            weights *= event_counts ** float(self.occasion_power)
        return weights
