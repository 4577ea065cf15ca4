"""prediction = mean + user bias + item bias. Each bias is a damped mean of residuals."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsql.common.options import option
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.models.base import FitContext, Model
from recsql.models.scorers.factors import FactorScorer
from recsql.models.scorers.fold_in import FoldIn

# The number of alternating updates of the user biases and the item biases.
SWEEP_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class Baseline(Model):
    """Damped user and item biases. Also every model's fallback for unknown users and items."""

    name: ClassVar[str] = "baseline"

    regularization: float = option(
        3.0, "Damping of each bias, as a number of average ratings.", 1e-6, 1e9, search=(0.5, 50)
    )

    def fit(self, ratings: Interactions, context: FitContext | None = None) -> FactorScorer:
        user_bias = np.zeros(ratings.n_users)
        item_bias = np.zeros(ratings.n_items)
        csr_ratings = ratings.starts, ratings.items, ratings.values
        for _ in range(SWEEP_COUNT):
            residuals = np.zeros(ratings.n_items)
            _update_user_biases(
                csr_ratings, ratings.mean, self.regularization, user_bias, item_bias, residuals
            )
            item_bias = residuals / (ratings.item_counts + self.regularization)
        _update_user_biases(
            csr_ratings, ratings.mean, self.regularization, user_bias, item_bias, residuals
        )
        return self.build_scorer(user_bias, item_bias, ratings.mean)

    def build_scorer(self, user_bias: Array, item_bias: Array, mean: float) -> FactorScorer:
        fold_in = FoldIn(np.zeros(1), np.array([[1 / self.regularization]]))
        return FactorScorer.from_biases(user_bias, item_bias, mean, fold_in)


@compile_kernel
def _update_user_biases(
    csr_ratings: tuple[Array, Array, Array],
    mean: float,
    damping: float,
    user_bias: Array,
    item_bias: Array,
    residuals: Array,
) -> None:
    """Set `user_bias`, and add each rating − `mean` − user bias to its item's `residuals`."""
    starts, items, values = csr_ratings
    for user in range(len(user_bias)):
        start = np.uint64(starts[user])
        end = np.uint64(starts[user + 1])
        residual_sum = 0.0
        for row in range(start, end):
            residual_sum += values[row] - mean - item_bias[np.uint32(items[row])]
        bias = residual_sum / (end - start + damping)
        user_bias[user] = bias
        for row in range(start, end):
            residuals[np.uint32(items[row])] += values[row] - mean - bias
