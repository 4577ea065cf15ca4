"""The time limits by which `run` skips models. Times are estimated from the data, not measured."""

from typing import NamedTuple

from recsql.common.messages import log_warning
from recsql.data.interactions import Interactions
from recsql.models.base import Model
from recsql.models.blend import Blend
from recsql.models.ease import EASE


class TimeLimits(NamedTuple):
    """Limits in single-core seconds. Each `can_` method logs a warning if it returns False."""

    fit_seconds: float
    # For the refit of the best list model.
    refit_seconds: float
    # For the lists of all users.
    ranking_seconds: float
    allows_sampling: bool = False
    # Applies to ease only if blend is faster. The catalog is then large, so blend ranks far better.
    ease_fit_seconds: float = float("inf")

    def can_fit(self, model: Model, ratings: Interactions) -> bool:
        max_seconds = self.fit_seconds
        if isinstance(model, EASE):
            blend_seconds = Blend().estimate_fit_seconds(ratings)
            max_seconds = min(max_seconds, max(self.ease_fit_seconds, blend_seconds))
        return _check_limit(model.name, model, model.estimate_fit_seconds(ratings), max_seconds)

    def can_refit(self, model: Model, ratings: Interactions, is_best_list_model: bool) -> bool:
        # The best list model gets a higher limit, since list models differ most on large data.
        max_seconds = self.refit_seconds if is_best_list_model else self.fit_seconds
        seconds = model.estimate_fit_seconds(ratings)
        return _check_limit(f"the refit of {model.name}", model, seconds, max_seconds)

    def can_rank(self, model: Model, ratings: Interactions, user_fraction: float = 1) -> bool:
        seconds = model.estimate_ranking_seconds(ratings, user_fraction)
        return _check_limit(f"the lists of {model.name}", model, seconds, self.ranking_seconds)


DEFAULT_TIME_LIMITS = TimeLimits(
    fit_seconds=90, refit_seconds=600, ranking_seconds=30, allows_sampling=True, ease_fit_seconds=20
)
# For `whole=True`.
FULL_DATA_TIME_LIMITS = TimeLimits(fit_seconds=3600, refit_seconds=3600, ranking_seconds=600)
# For the models that `models` lists, which are always fitted.
EXPLICIT_MODEL_TIME_LIMITS = TimeLimits(
    fit_seconds=float("inf"), refit_seconds=float("inf"), ranking_seconds=600
)


def _check_limit(step_name: str, model: Model, seconds: float, max_seconds: float) -> bool:
    """Return whether `seconds` is at most `max_seconds`, and log a warning if not."""
    if seconds > max_seconds:
        log_warning(
            f"Leaving out {step_name}, which would take about {seconds:,.0f} s of CPU time (limit: "
            f"{max_seconds:,.0f} s). `train({model.name!r})` has no time limit."
        )
    return seconds <= max_seconds
