"""Base classes of models. A model is a frozen dataclass of options with a `fit` method."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from recsql.common.errors import DivergedError
from recsql.common.options import Options, option
from recsql.common.progress import track_progress
from recsql.data.index import Columns
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.models.scorers.base import Scorer

# The measured cost of one score of a factor model, on one core.
_SECONDS_PER_SCORE = 7e-10
_SECONDS_PER_SCORE_FACTOR = 2e-11
# Assumed when `factors` is None, that is, not yet chosen from the data.
_ASSUMED_FACTORS = 40


@dataclass
class FitContext:
    """The inputs of `Model.fit` other than the ratings, and the training log."""

    model: Model
    rng: np.random.Generator
    # Returns a mask of validation rows in `ratings.log`, selected by the run's split method.
    select_holdout: Callable[[Interactions], Array] | None = None
    # Whether lists may contain items that the user has already seen.
    repeats: bool = False
    user_ids: Array | None = None
    item_ids: Array | None = None
    # For models with `scores_new_items`: each user's attributes, by name.
    attributes: Columns = field(default_factory=dict)
    # The loss and the duration in seconds of each epoch.
    epoch_log: list[tuple[float, float]] = field(default_factory=list)
    _epoch_start_time: float = 0.0

    def epochs(self, count: int, tolerance: float = 0.0) -> Iterator[int]:
        """Yield epoch numbers from 0, and report progress.

        Args:
            count: The maximum number of epochs.
            tolerance: Stop early when the recorded loss changes by at most this value between two
                epochs. 0 disables early stopping.
        """
        with track_progress(f"Fitting {self.model.name}", count) as advance_progress:
            for epoch in range(count):
                self._epoch_start_time = time.perf_counter()
                yield epoch
                advance_progress(1)
                losses = [loss for loss, _ in self.epoch_log[-2:]]
                if tolerance and len(losses) == 2 and abs(losses[0] - losses[1]) <= tolerance:
                    return

    def record(self, loss: float, max_loss: float = math.inf) -> None:
        """Append the current epoch's loss to the training log.

        Args:
            loss: The training loss of the epoch.
            max_loss: Raise `DivergedError` if `loss` is NaN or not below this value.
        """
        if not loss < max_loss:
            raise self.model.create_divergence_error()
        self.epoch_log.append((float(loss), time.perf_counter() - self._epoch_start_time))


@dataclass(frozen=True, kw_only=True)
class Model(Options):
    """A model that predicts ratings, and ranks items by the predictions."""

    name: ClassVar[str] = "custom"
    # Where the fit runs: "local" for this process, or "spark".
    backend: ClassVar[str] = "local"
    predicts_ratings: ClassVar[bool] = True
    needs_ages: ClassVar[bool] = False
    needs_log: ClassVar[bool] = False
    # Whether `fit` also receives the catalog items that have no events, with their metadata.
    scores_new_items: ClassVar[bool] = False
    # Whether its item similarities reflect the items themselves, not only proximity in time.
    has_reliable_similarities: ClassVar[bool] = False
    # Whether `run` skips the model when lists may not contain repeats.
    needs_repeats: ClassVar[bool] = False
    # Whether `run` skips the model when the data has no goal event.
    needs_goal: ClassVar[bool] = False

    min_support: int = option(
        20,
        "Items with fewer training ratings are ranked last.",
        0,
        10**9,
    )

    def fit(self, ratings: Interactions, context: FitContext) -> Scorer:
        """Fit the model and return its scorer.

        Args:
            ratings: The training set.
            context: The seeded random generator, the epoch iterator and the training log.
        """
        raise NotImplementedError

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        """Return a copy in which every option with a data-dependent default has a value."""
        return self

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        """Estimate the memory usage of `fit`, excluding `ratings`."""
        return 0

    def estimate_fit_seconds(self, ratings: Interactions) -> float:
        """Estimate the duration of `fit` on one core. `run` skips a model that is too slow."""
        return 0

    def estimate_ranking_seconds(self, ratings: Interactions, user_fraction: float) -> float:
        """Estimate the time on one core to compute lists for `user_fraction` of the users."""
        factors = getattr(self, "factors", 0)
        if factors == 0:
            return 0.0
        factors = factors or _ASSUMED_FACTORS
        seconds_per_score = _SECONDS_PER_SCORE + _SECONDS_PER_SCORE_FACTOR * factors
        return user_fraction * ratings.n_users * ratings.n_items * seconds_per_score

    def create_divergence_error(self) -> DivergedError:
        learning_rate = getattr(self, "learning_rate", None)
        hint = (
            f"Lower `learning_rate`, which was {learning_rate:g}."
            if learning_rate
            else "Check its options."
        )
        return DivergedError(f"The {self.name} fit diverged, and nothing was stored. {hint}")


@dataclass(frozen=True, kw_only=True)
class RankingModel(Model):
    """A model whose scores only rank items. It can train on implicit events or on ratings."""

    predicts_ratings: ClassVar[bool] = False

    min_support: int = option(0, "Items with fewer training ratings are ranked last.", 0, 10**9)


@dataclass(frozen=True, kw_only=True)
class TextbookModel(Model):
    """A model whose defaults add safeguards to the textbook method. `plain` disables them."""

    min_support: int | None = option(  # type: ignore[assignment]
        None,
        "Items with fewer training ratings are ranked last (default: 20; 0 with `plain`).",
        0,
        10**9,
    )
    plain: bool = option(
        False, "Use the textbook method: no minimum support, no shrinkage, and no clipping."
    )

    def resolve_options(self, ratings: Interactions, memory_bytes: int) -> Self:
        if self.min_support is not None:
            return self
        return replace(self, min_support=0 if self.plain else Model.min_support)


def declare_factors_option(default: int, search: tuple[int, int]) -> Any:
    return option(default, "Number of latent factors per user and item.", 1, 4096, search=search)


def declare_epochs_option(default: int, search: tuple[int, int] | None = None) -> Any:
    return option(default, "Number of passes over the training ratings.", 1, 10**6, search=search)


def declare_tolerance_option(default: float) -> Any:
    return option(
        default, "Stop when the loss changes by at most this value; 0 never stops early.", 0, 1e9
    )
