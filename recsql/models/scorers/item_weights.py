"""score[item] = item bias + Σ history weight[source] × weights[source, item], over the history."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np

from recsql.data.lists import ScoredLists
from recsql.data.state import Side, State
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.models.scorers.base import ScoreExplanation, Scorer
from recsql.models.scorers.history_weights import HistoryWeights
from recsql.models.scorers.top_k import TopKRequest, rank_user_blocks


class ItemWeightScorer(Scorer):
    shape = "item_weights"
    is_ranked_in_sql = True
    needs_user_state = False

    def __init__(
        self,
        weights: Any,
        item_bias: Array,
        weighting: HistoryWeights,
        *,
        has_similarities: bool = True,
    ) -> None:
        """Wrap `weights`, a CSR array with a row per source item and a column per target item."""
        self.weights = weights.astype(np.float32)
        self.item_bias = item_bias.astype(np.float32)
        self.weighting = weighting
        self.has_similarities = has_similarities

    @property
    def capabilities(self) -> list[str]:
        return ["similar", "explain"] if self.has_similarities else ["explain"]

    def score(self, users: Users, items: Array) -> Array:
        return self._score_all_items(users)[:, items]

    def select_top_k(self, users: Users, request: TopKRequest) -> ScoredLists:
        return rank_user_blocks(
            lambda user_slice: self._score_all_items(users[user_slice]), request
        )

    def _score_all_items(self, users: Users) -> Array:
        scores = np.tile(self.item_bias, (len(users), 1))
        histories = users.histories
        _add_history_scores(
            scores,
            (
                histories.starts,
                histories.items,
                self.weighting.compute_weights(histories).astype(np.float32),
            ),
            (self.weights.indptr, self.weights.indices, self.weights.data),
        )
        return scores

    def compute_similarities(self, items: Array, support: Array) -> Any:
        weight_rows = self.weights[items]
        return weight_rows.multiply(weight_rows > 0).tocsr()

    def explain_score(self, user: Users, item: int) -> ScoreExplanation:
        source_items = user.histories.items
        contributions = (
            self.weighting.compute_weights(user.histories)
            * self.weights[source_items][:, [item]].toarray().ravel()
        )
        return ScoreExplanation(
            source_items[contributions != 0],
            contributions[contributions != 0],
            float(self.item_bias[item]),
        )

    def state(self) -> State:
        return State(asdict(self.weighting), items=Side(self.item_bias), weights=self.weights)

    @classmethod
    def restored(cls, state: State) -> Self:
        assert state.items.bias is not None
        return cls(state.weights, state.items.bias, HistoryWeights(**state.settings))


@compile_kernel
def _add_history_scores(
    scores: Array, histories: tuple[Array, Array, Array], weights: tuple[Array, Array, Array]
) -> None:
    """Add `histories` × `weights` to `scores`. A user whose items have no weights gets -inf."""
    starts, source_items, history_weights = histories
    weight_starts, targets, values = weights
    for user in range(len(scores)):
        has_weights = False
        for row in range(starts[user], starts[user + 1]):
            history_weight = history_weights[row]
            has_weights |= weight_starts[source_items[row]] < weight_starts[source_items[row] + 1]
            for entry in range(
                weight_starts[source_items[row]], weight_starts[source_items[row] + 1]
            ):
                # With unsigned indices, numba omits the check for negative indices.
                scores[user, np.uint32(targets[np.uint64(entry)])] += (
                    history_weight * values[np.uint64(entry)]
                )
        if not has_weights:
            scores[user] = -np.inf
