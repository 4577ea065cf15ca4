"""The in-memory form of a run, whether newly fitted or loaded from the database."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsql.data.index import Index
from recsql.data.lists import ScoredLists
from recsql.data.state import RunState
from recsql.kernels import Array
from recsql.models.baseline import Baseline
from recsql.models.scorers import FactorScorer, Scorer, get_scorer_class
from recsql.store import run_state
from recsql.store.engine.session import Session
from recsql.store.runs import RunRecord


@dataclass(frozen=True)
class LoadedRun:
    scorer: Scorer
    # The fallback predictor, for users and items that the scorer cannot score.
    baseline: FactorScorer
    users: Index
    items: Index
    # Each item's number of training ratings.
    support: Array
    min_support: int
    scale: tuple[float, float]
    repeats: bool
    # The training users' top items, for a scorer type that the macros cannot rank with.
    shortlists: ScoredLists | None = None
    # Whether predictions are clipped to `scale`.
    is_clipped: bool = True

    @classmethod
    def load(cls, session: Session, run: RunRecord) -> LoadedRun:
        scorer_class = get_scorer_class(run.shape)
        state = run_state.load_state(session, run)
        biases = state.baseline_user_bias, state.baseline_item_bias
        return cls(
            scorer_class.restored(state.scorer),
            Baseline().build_scorer(*biases, run.mean_rating),
            state.users,
            state.items,
            state.support,
            run.min_support,
            (run.min_rating, run.max_rating),
            run.repeats,
            state.shortlists,
            not json.loads(run.params).get("plain"),
        )

    def to_state(self) -> RunState:
        biases = self.baseline.user_bias, self.baseline.item_bias
        return RunState(
            self.scorer.state(), self.users, self.items, self.support, *biases, self.shortlists
        )

    @cached_property
    def by_support(self) -> tuple[Array, Array]:
        """The item indices by descending support, and each item's rank in that order."""
        order = np.argsort(-self.support, kind="stable").astype(np.int32)
        return order, np.argsort(order).astype(np.int32)

    @cached_property
    def current_popularity(self) -> tuple[Array, Array] | None:
        """The item indices by descending current popularity, and the scores, if there are any."""
        scores = self.scorer.get_current_popularity()
        if scores is None:
            return None
        return np.argsort(-scores, kind="stable").astype(np.int32), scores

    @cached_property
    def tiers(self) -> Array:
        """For each item, 1 if its support is below `min_support`, else 2. Tier 2 ranks first."""
        return np.where(self.support >= self.min_support, 2, 1).astype(np.int8)
