"""The scorer interface. A subclass needs only `shape`, `score`, `state` and `restored`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from recsql.common.errors import RecsqlError
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.state import Side, State
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.models.scorers.top_k import TopKRequest, rank_user_blocks

_SCORER_CLASSES: dict[str, type[Scorer]] = {}


class ScoreExplanation(NamedTuple):
    """The history items that contribute to a score, which is `base` + sum(`contributions`)."""

    items: Array
    contributions: Array
    base: float


class Scorer(ABC):
    """Scores items for users. Items are identified by their indices in the training set."""

    # The name of the scorer type, which is stored with the run.
    shape: ClassVar[str]
    # Whether a SQL macro ranks with this scorer type. If not, each user's top items are stored.
    is_ranked_in_sql: ClassVar[bool] = False
    # Whether the macros need `compute_user_state` stored for a user whose history has changed.
    needs_user_state: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "shape" in vars(cls):
            _SCORER_CLASSES[cls.shape] = cls

    @abstractmethod
    def score(self, users: Users, items: Array) -> Array:
        """Return unclipped scores as users × items, with -inf where no score can be computed.

        Args:
            users: The users to score, with their histories.
            items: The indices of the items to score.
        """

    @abstractmethod
    def state(self) -> State:
        """Return the parameters to store with the run."""

    @classmethod
    @abstractmethod
    def restored(cls, state: State) -> Self:
        """Reconstruct the scorer from the stored result of `state()`."""

    @property
    def capabilities(self) -> list[str]:
        """The optional tasks, "similar" and "explain", that the macros support for this state."""
        return []

    @property
    def stable_depth(self) -> float:
        """The list length up to which a user's shorter list is a prefix of a longer one."""
        return np.inf

    @property
    def attributes(self) -> dict[str, bool]:
        """The names of the user attributes in use, each mapped to whether it is numeric."""
        return {}

    def can_score(self, users: Users) -> Array:
        """Return a mask of the users that can be scored. The other users get the fallback."""
        has_history: Array = users.histories.user_counts > 0
        return has_history

    def get_current_popularity(self) -> Array | None:
        """Return item scores for users with no history, or None to rank by user count."""
        return None

    def finalize_fit(self, training: Interactions, predicts_ratings: bool) -> Self:
        """Derive any remaining parameters from `training`. Called once, after `Model.fit`."""
        return self

    def compute_user_state(self, users: Users) -> Side:
        """Return the biases and vectors that the macros need to score `users`."""
        return Side()

    def select_top_k(self, users: Users, request: TopKRequest) -> ScoredLists:
        items = np.arange(len(request.tiers))
        return rank_user_blocks(lambda user_slice: self.score(users[user_slice], items), request)

    def score_pairs(self, users: Users, user_indices: Array, items: Array) -> Array:
        """Return the unclipped score of each pair of `users[user_indices]` and `items`."""
        scores = np.empty(len(user_indices))
        order = np.argsort(user_indices, kind="stable")
        for pair_indices in np.split(order, np.flatnonzero(np.diff(user_indices[order])) + 1):
            if len(pair_indices):
                scores[pair_indices] = self.score(
                    users[user_indices[pair_indices[:1]]], items[pair_indices]
                )[0]
        return scores

    def estimate_uncertainty(self, users: Users, user_indices: Array, items: Array) -> Array | None:
        """Return the standard deviation of each pair's rating, or None if it is not modeled."""
        return None

    def compute_similarities(self, items: Array, support: Array) -> Any:
        """Return a CSR array of the known similarities of `items` to all items."""
        raise NotImplementedError

    def explain_score(self, user: Users, item: int) -> ScoreExplanation | None:
        return None


def to_full_csr(dense_matrix: Array) -> Any:
    """Convert `dense_matrix` to a CSR array that stores its zeros explicitly."""
    row_count, column_count = dense_matrix.shape
    indices = np.tile(np.arange(column_count), row_count)
    starts = np.arange(row_count + 1) * column_count
    return sparse.csr_array((dense_matrix.ravel(), indices, starts), dense_matrix.shape)


def has_scorer(scorer_type: str) -> bool:
    return scorer_type in _SCORER_CLASSES


def get_scorer_class(scorer_type: str) -> type[Scorer]:
    if scorer_type not in _SCORER_CLASSES:
        raise UnknownScorerTypeError(
            f"The scorer type {scorer_type!r} is not defined. "
            "Import its class, and use the Python API."
        )
    return _SCORER_CLASSES[scorer_type]


class UnknownScorerTypeError(RecsqlError):
    """A run's scorer class is not defined in this process."""
