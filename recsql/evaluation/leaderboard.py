"""Loads the leaderboard, and compares two runs."""

from collections.abc import Sequence
from typing import Any

from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.common.rows import Rows
from recsql.store import runs, splits
from recsql.store.engine.session import Session

# The metrics that are shown at each requested cutoff.
CUTOFF_METRICS = ("precision", "recall", "recall_per_user", "ndcg", "hit_rate", "mrr", "map")
_RUN_LABEL_COLUMNS = ("run_id", "split", "model", "differing_options")


def load_leaderboard(
    session: Session,
    run_ids: Sequence[int] | None = None,
    cutoffs: Sequence[int] = (),
    split: str | None = None,
    metrics: Sequence[str] = (),
) -> Rows:
    """Load the leaderboard, with one row per run.

    Args:
        run_ids: The runs to include. None includes all.
        cutoffs: Adds a column for each of CUTOFF_METRICS at each cutoff.
        split: Includes the runs on this split, instead of `run_ids`.
        metrics: Adds a column for each of these metrics.
    """
    if split is not None:
        split_ids = {fold.split_id for fold in splits.find_splits(session, split)}
        run_ids = [run.run_id for run in runs.list_runs(session) if run.split_id in split_ids]
    leaderboard = session.run(
        "evaluation/leaderboard", run_ids=None if run_ids is None else list(run_ids)
    )
    cutoff_metrics = [
        f"{name}_at_{cutoff}" for cutoff in sorted(cutoffs) for name in CUTOFF_METRICS
    ]
    requested_names = dict.fromkeys([*metrics, *cutoff_metrics])
    missing_names = [name for name in requested_names if name not in leaderboard.columns]
    if not missing_names:
        return leaderboard
    stored_names = sorted(session.run("select distinct metric from metrics").get_column("metric"))
    for name in metrics:
        if name not in stored_names and name not in leaderboard.columns:
            raise OptionError(
                f"No run has the metric {name!r}. The metrics are: {', '.join(stored_names)}."
            )
    metric_rows = session.run("from _store.ranked_metrics").values
    metric_values = {(run_id, name): value for run_id, name, value in metric_rows}
    for name in missing_names:
        column = [metric_values.get((run_id, name)) for run_id in leaderboard.get_column("run_id")]
        leaderboard = leaderboard.append_column(name, column)
    return leaderboard


def select_metrics(leaderboard: Rows, metrics: Sequence[str]) -> Rows:
    """Return the columns that identify a run, plus `metrics`. With no `metrics`, return all."""
    if not metrics:
        return leaderboard
    return leaderboard.select_columns(*dict.fromkeys([*_RUN_LABEL_COLUMNS, *metrics]))


def compare_runs(session: Session, first_run_id: int, second_run_id: int) -> Rows:
    """Return one row per shared metric, with the difference and its confidence interval."""
    first_run = runs.get_run(session, first_run_id)
    second_run = runs.get_run(session, second_run_id)
    is_same_split = first_run.split_id == second_run.split_id
    rows = session.run(
        "evaluation/compare_runs",
        first_run_id=first_run.run_id,
        second_run_id=second_run.run_id,
        is_same_split=is_same_split,
    )
    if not any(rows.get_column("metric")) and rows.get_column("overlap") == [None]:
        raise OptionError(
            f"Runs {first_run_id} and {second_run_id} have no metric and no stored list in common."
        )
    if not is_same_split:
        log_warning(
            "The runs were tested on different splits, so the differences have no interval."
        )
    warn_if_partial(session, first_run.run_id)
    warn_if_partial(session, second_run.run_id)
    return rows


def warn_if_partial(session: Session, run_id: int) -> None:
    run = session.fetch_record("from runs where run_id = $run_id", run_id=run_id)
    if run["is_partial"]:
        log_warning(
            f"Run {run_id} is not ranked: a file must cover 90 % of the test set, on every fold. "
            f"Its file covers {format_coverage(run['test_coverage'])}."
        )


def format_coverage(fraction: float) -> str:
    """Format `fraction` as a percentage, rounded down so that only 1 gives 100 %."""
    return f"{int(1000 * fraction) / 10:.1f} %"


def is_clear_winner(run: dict[str, Any], other_runs: Sequence[dict[str, Any]], metric: str) -> bool:
    """Return whether `run` is first by `metric`, and no gap interval of `other_runs` includes 0."""
    low_column = f"{metric}_gap_low"
    high_column = f"{metric}_gap_high"
    if run[low_column] != 0 or run[high_column] != 0:
        return False
    lower_bounds = (other_run[low_column] for other_run in other_runs)
    return all(bound > 0 for bound in lower_bounds if bound is not None)
