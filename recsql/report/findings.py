"""Generates the report's summary sentences, for readers who are not engineers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from recsql.common.rows import Rows
from recsql.evaluation.leaderboard import is_clear_winner

Record = dict[str, Any]
# A smaller fraction is formatted with one decimal.
_MIN_INTEGER_PERCENTAGE_FRACTION = 0.095


class ReportTerms(NamedTuple):
    """The report's wording, which differs between ratings, purchases and other events."""

    user_noun: str
    interaction_noun: str
    interaction_verb: str
    popular_items_phrase: str

    @classmethod
    def from_overview(cls, overview: Record) -> ReportTerms:
        if not overview["is_implicit"]:
            return cls("user", "ratings", "rated", "the most rated items")
        if overview["is_shop"]:
            return cls("customer", "events", "bought", "best sellers")
        return cls("user", "events", "chose", "the most popular items")


def build_findings(
    overview: Record,
    leaderboard_rows: Rows,
    run_labels: Mapping[int, str],
    summaries: Mapping[str, str],
) -> list[str]:
    """Return sentences on the current split's runs and on the experiments, most important first."""
    runs = [run for run in leaderboard_rows.to_records() if run["split"] == overview["split"]]
    partial_run_sentences = [
        f"{run_labels[run['run_id']]} is not ranked, "
        "since its file covers too little of the test set."
        for run in runs
        if run["is_partial"]
    ]
    return [
        *_describe_ranking_quality(overview, runs, run_labels),
        *_describe_rating_accuracy(runs, run_labels),
        *summaries.values(),
        *partial_run_sentences,
    ]


def _describe_ranking_quality(
    overview: Record, runs: list[Record], run_labels: Mapping[int, str]
) -> list[str]:
    terms = ReportTerms.from_overview(overview)
    metric = "ndcg" if overview["is_implicit"] else "ndcg_liked"
    metric_column = f"{metric}_at_10"
    ranking_runs = [run for run in runs if None not in (run[metric_column], run["hit_rate_at_10"])]
    if not ranking_runs:
        return []
    best_run, *other_runs = sorted(ranking_runs, key=lambda run: -run[metric_column])
    hit_rate = _format_percentage(best_run["hit_rate_at_10"])
    headline = (
        f"{hit_rate} of {terms.user_noun}s {terms.interaction_verb} something from their list"
    )
    if popular_run := _find_run(other_runs, "popular"):
        popular_hit_rate = _format_percentage(popular_run["hit_rate_at_10"])
        headline += f", against {popular_hit_rate} with {terms.popular_items_phrase}"
    sentences = [
        f"{headline}.",
        f"That is a test on past data: the model {run_labels[best_run['run_id']]} made a list of "
        f"10 items for each {terms.user_noun}, and was then checked against what it had not seen.",
    ]
    sample_size = f"{best_run['n_users']:,} {terms.user_noun}s"
    if other_runs and is_clear_winner(best_run, other_runs, metric):
        runner_up_label = run_labels[other_runs[0]["run_id"]]
        sentences.append(
            f"On {sample_size}, its lead over the next best, {runner_up_label}, "
            "is too large to be chance."
        )
    elif other_runs:
        tied_label = run_labels[_find_tied_run(other_runs, metric)["run_id"]]
        sentences.append(
            f"The test on {sample_size} shows no winner: its lead over {tied_label} may be chance."
        )
    if best_run["coverage_at_10"] is not None:
        coverage = _format_percentage(best_run["coverage_at_10"])
        sentences.append(f"Together, its lists hold {coverage} of the items.")
    return sentences


def _describe_rating_accuracy(runs: list[Record], run_labels: Mapping[int, str]) -> list[str]:
    rating_runs = [run for run in runs if run["rmse"] is not None]
    if not rating_runs:
        return []
    best_run, *other_runs = sorted(rating_runs, key=lambda run: run["rmse"])
    best_label = run_labels[best_run["run_id"]]
    is_winner = is_clear_winner(best_run, other_runs, "rmse")
    if other_runs and is_winner:
        headline = f"The model {best_label} predicts ratings best, and is"
    else:
        headline = f"The model {best_label} predicts ratings that are"
    headline += f" off by {best_run['mae']:.2f} on average"
    if baseline_run := _find_run(other_runs, "baseline"):
        headline += f", against {baseline_run['mae']:.2f} with simple averages"
    sentences = [f"{headline}."]
    if other_runs and not is_winner:
        tied_label = run_labels[_find_tied_run(other_runs, "rmse")["run_id"]]
        sentences.append(
            f"The test on {best_run['n_test']:,} ratings shows no winner: "
            f"its lead over {tied_label} may be chance."
        )
    return sentences


def _find_run(runs: list[Record], model_name: str) -> Record | None:
    return next((run for run in runs if run["model"] == model_name), None)


def _find_tied_run(runs: list[Record], metric: str) -> Record:
    """Return the first of `runs` that is not significantly worse than the best run."""
    return next((run for run in runs if (run[f"{metric}_gap_low"] or 0) <= 0), runs[0])


def _format_percentage(fraction: float) -> str:
    decimals = 0 if fraction >= _MIN_INTEGER_PERCENTAGE_FRACTION else 1
    return f"{100 * fraction:.{decimals}f} %"
