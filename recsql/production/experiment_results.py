"""Loads the outcomes of recorded lists, and summarizes each experiment in a few sentences."""

from typing import Any, NamedTuple

lazy from scipy.special import chdtrc

from recsql.common.errors import OptionError
from recsql.common.rows import Rows
from recsql.production import experiments, scenarios
from recsql.production.experiments import Experiment
from recsql.store.engine.session import Session

# A chi-squared p-value below this is reported as a sample ratio mismatch.
_MISMATCH_P_VALUE = 0.001
# The sample size estimate assumes a lift of at least this fraction of the control arm's rate.
_MIN_RELATIVE_LIFT = 0.02
# Keeps the estimated sample size above the current one.
_MIN_MARGIN_RATIO = 1.05
_EPSILON = 1e-9

# A row of the view `results`.
type ArmResult = dict[str, Any]


class ExperimentResults(NamedTuple):
    rows: Rows
    # A summary of each experiment, by its name.
    summaries: dict[str, str]


def load_results(session: Session, name: str | None = None) -> ExperimentResults:
    """Load the results of the scenario or experiment `name`, or of all of them if it is None."""
    query = "from _store.results where $name::varchar is null or $name in (experiment, scenario)"
    rows = session.run(query, name=name)
    if name is not None and not rows and name not in scenarios.load_scenarios(session):
        raise OptionError(f"There is no scenario or experiment {name!r}.")
    summaries = {}
    for experiment in experiments.load_experiments(session).values():
        if name in (None, experiment.name):
            arms = [row for row in rows.to_records() if row["experiment"] == experiment.name]
            outcome = _describe_outcome(experiment, arms)
            warning = _describe_sample_ratio_mismatch(arms)
            summaries[experiment.name] = f"In the experiment {experiment.name}, {outcome}{warning}"
    return ExperimentResults(rows, summaries)


def _describe_outcome(experiment: Experiment, arms: list[ArmResult]) -> str:
    control, *treatments = arms
    has_intervals = all(arm["lift_low"] is not None for arm in treatments)
    has_goals = any(arm["goals_per_user"] for arm in arms)
    if not (has_intervals and has_goals):
        return "it is too early to say: there are hardly any users or goals yet."
    winners = [arm for arm in treatments if arm["lift_low"] > 0]
    best_arm = max(winners or treatments, key=lambda arm: arm["goals_per_user"])
    if winners:
        return _describe_lead(best_arm, control, best_arm["lift_low"], best_arm["lift_high"])
    if all(arm["lift_high"] < 0 for arm in treatments):
        return _describe_lead(control, best_arm, -best_arm["lift_high"], -best_arm["lift_low"])
    if experiment.stopped_at:
        return "the arms could not be told apart by the time that it stopped."

    base_rate = control["goals_per_user"] or best_arm["goals_per_user"]
    observed_lift = abs(best_arm["goals_per_user"] - control["goals_per_user"])
    lift = max(observed_lift, _MIN_RELATIVE_LIFT * base_rate, _EPSILON)
    user_count = sum(arm["n_users"] for arm in arms)
    margin = (best_arm["lift_high"] - best_arm["lift_low"]) / 2
    required_user_count = float(f"{user_count * max(margin / lift, _MIN_MARGIN_RATIO) ** 2:.2g}")
    return (
        f"it is too early to say. To show a difference of {lift:.2g} goals per user would take "
        f"about {required_user_count:,.0f} users, and there are {user_count:,}."
    )


def _describe_lead(
    winner: ArmResult, loser: ArmResult, lower_bound: float, upper_bound: float
) -> str:
    return (
        f"{winner['scenario']} is ahead of {loser['scenario']}, with "
        f"{winner['goals_per_user']:.3g} goals per user against {loser['goals_per_user']:.3g}. "
        f"The lead is between {lower_bound:.2g} and {upper_bound:.2g}."
    )


def _describe_sample_ratio_mismatch(arms: list[ArmResult]) -> str:
    """Return a warning if the arms' user counts differ significantly, else an empty string."""
    user_counts = [arm["n_users"] for arm in arms]
    expected_count = max(sum(user_counts) / len(user_counts), _EPSILON)
    chi_squared = sum((count - expected_count) ** 2 / expected_count for count in user_counts)
    if chdtrc(len(user_counts) - 1, chi_squared) >= _MISMATCH_P_VALUE:
        return ""
    formatted_counts = " and ".join(f"{count:,}" for count in user_counts)
    return (
        f" The arms are uneven, with {formatted_counts} users. Requests for one arm may be "
        "failing or not being recorded, so these results are unreliable."
    )
