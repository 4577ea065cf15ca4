"""Formats the leaderboard as the summary tables of the command line and the report."""

import json
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from recsql.common.rows import Rows
from recsql.evaluation.leaderboard import CUTOFF_METRICS, format_coverage, is_clear_winner

RunRow = dict[str, Any]
# The runs that share one table row: a single run, or the folds and seeds of one model.
RunGroup = list[RunRow]
# Cell values by column heading.
TableRow = dict[str, Any]

_GAP_HEADING = "gap to best"
_HEADING_BY_COLUMN = {
    "ndcg_liked": "liked ndcg",
    "ndcg_known": "known-user ndcg",
    "ndcg_known_gap": "known-user gap to best",
    "n_fallback_users": "fallback users",
}
_LOWER_IS_BETTER_PREFIXES = ("mae", "rmse", "fit_")


class LeaderboardTable(NamedTuple):
    title: str
    # The columns are in descending order of importance.
    rows: Rows
    is_unranked: bool = False


def format_run_label(run: RunRow) -> str:
    """Return the model's name, with the options that distinguish `run` from its other runs."""
    params = json.loads(run["params"])
    differing_options = json.loads(run["differing_options"])
    main_option = next((name for name in ("factors", "similarity") if name in params), None)
    parts = [run["model"]]
    if main_option:
        parts.append(f"({params[main_option]})")
    if params.get("plain"):
        parts.append("plain")
    implied_options = _get_implied_options(params, differing_options, main_option)
    for name, value in differing_options.items():
        if name not in (main_option, "plain") and value != implied_options.get(name):
            parts.append(f"{name}={value}")
    return " ".join(parts)


def _get_implied_options(
    params: dict[str, Any], differing_options: dict[str, Any], main_option: str | None
) -> dict[str, int]:
    """Return the defaults that follow from `plain` and `similarity`, which a label omits."""
    is_plain = params.get("plain")
    options = {}
    if "plain" in differing_options:
        options["min_support"] = 0 if is_plain else 20
    if main_option == "similarity":
        is_pearson = params["similarity"] == "pearson"
        options["min_overlap"] = 2 if is_pearson else 0
        options["shrinkage"] = 100 if is_pearson and not is_plain else 0
    return options


def build_tables(
    leaderboard: Rows, event_noun: str, cutoffs: Sequence[int] = (), metrics: Sequence[str] = ()
) -> list[LeaderboardTable]:
    """Build a rating table and a list table for each split. Empty tables are omitted.

    Args:
        event_noun: "ratings" for explicit feedback, or the plural noun for implicit events.
        cutoffs: Adds a list table for each cutoff.
        metrics: If not empty, each split gets one table of these metrics instead.
    """
    groups_by_family: dict[str | None, dict[int, RunGroup]] = {}
    for run in leaderboard.to_records():
        family = run["split"].partition("/")[0] if run["split"] else None
        groups_by_first_run = groups_by_family.setdefault(family, {})
        groups_by_first_run.setdefault(run["first_fold_run_id"], []).append(run)
    tables = []
    for family, groups_by_first_run in groups_by_family.items():
        all_groups = list(groups_by_first_run.values())
        split_label = f"split {family}"
        fold_names = list(dict.fromkeys(run["split"] for group in all_groups for run in group))
        groups = [group for group in all_groups if not group[0]["is_partial"]]
        if family is None:
            rows = [_build_row(group, [], event_noun) for group in groups]
            tables.append(_create_table(f"Fitted on all {event_noun}", rows))
        elif metrics:
            tables.append(_build_metrics_table(groups, fold_names, metrics, split_label))
        else:
            has_gaps = len(fold_names) == 1
            tables.append(_build_rating_table(groups, event_noun, split_label, has_gaps))
            tables.append(_build_list_table(groups, event_noun, split_label, has_gaps))
            for cutoff in sorted(cutoffs):
                tables.append(_build_cutoff_table(groups, cutoff, split_label))
        partial_groups = [group for group in all_groups if group[0]["is_partial"]]
        tables.append(_build_unranked_table(partial_groups, split_label))
    return [table for table in tables if table.rows]


def _build_rating_table(
    groups: list[RunGroup], event_noun: str, split_label: str, has_gaps: bool
) -> LeaderboardTable:
    columns = ["rmse", "rmse_gap", "mae"] if has_gaps else ["rmse", "mae"]
    ranked_groups = _rank_groups(groups, "rmse")
    rows = [_build_row(group, columns, event_noun, ranked_groups) for group in ranked_groups]
    rating_count = _compute_test_size(ranked_groups, "n_test")
    return _create_table(f"Ratings, {split_label}, {rating_count:,} test ratings", rows)


def _build_list_table(
    groups: list[RunGroup], event_noun: str, split_label: str, has_gaps: bool
) -> LeaderboardTable:
    runs = [run for group in groups for run in group]
    is_explicit = event_noun == "ratings"
    has_cold_users = any(run["ndcg_known_at_10"] != run["ndcg_at_10"] for run in runs)
    main_metric = "ndcg_liked" if is_explicit else "ndcg"
    columns = [f"{main_metric}_at_10"]
    if has_gaps:
        columns.append(f"{main_metric}_gap")
    if any(run["model"].startswith("scenario ") for run in runs):
        columns += ["variety_at_10", "novelty_at_10"]
    if has_cold_users:
        columns.append("ndcg_known_at_10")
    columns += ["ndcg_at_10", "precision_at_10"] if is_explicit else ["hit_rate_at_10"]
    columns += ["recall_at_10", "coverage_at_10", "n_fallback_users"]
    if has_cold_users and has_gaps:
        columns.append("ndcg_known_gap")
    ranked_groups = _rank_groups(groups, columns[0])
    rows = [_build_row(group, columns, event_noun, ranked_groups) for group in ranked_groups]
    user_count = _compute_test_size(ranked_groups, "n_users")
    return _create_table(f"Lists of 10, {split_label}, {user_count:,} test users", rows)


def _build_metrics_table(
    groups: list[RunGroup], fold_names: list[str], metrics: Sequence[str], split_label: str
) -> LeaderboardTable:
    """Build a table of `metrics`. A single metric also gets a column per fold."""
    has_fold_columns = len(metrics) == 1 and len(fold_names) > 1
    rows = []
    for group in _rank_groups(groups, metrics[0]):
        row = _build_label_cells(group)
        for metric in metrics:
            row[_format_heading(metric, with_cutoff=True)] = _format_cell(group, metric)
        if has_fold_columns:
            for fold_name in sorted(fold_names, key=lambda name: (len(name), name)):
                fold_runs = [run for run in group if run["split"] == fold_name]
                row[fold_name] = _format_cell(fold_runs, metrics[0])
        rows.append(row)
    return _create_table(f"On {split_label}", rows)


def _build_cutoff_table(groups: list[RunGroup], cutoff: int, split_label: str) -> LeaderboardTable:
    rows = []
    for group in _rank_groups(groups, f"ndcg_at_{cutoff}"):
        row = _build_label_cells(group)
        for metric in CUTOFF_METRICS:
            row[_format_heading(metric)] = _format_cell(group, f"{metric}_at_{cutoff}")
        rows.append(row)
    return _create_table(f"Lists of {cutoff}, {split_label}", rows)


def _build_unranked_table(groups: list[RunGroup], split_label: str) -> LeaderboardTable:
    rows = [
        _build_label_cells(group) | {"test coverage": _format_min_coverage(group)}
        for group in groups
    ]
    title = f"Not ranked, {split_label}: under 90 % of the test set is covered"
    return _create_table(title, rows)._replace(is_unranked=True)


def _create_table(title: str, rows: list[TableRow]) -> LeaderboardTable:
    """Create a table from `rows`, without the columns that are None in every row."""
    all_headings = rows[0].keys() if rows else ()
    headings = [name for name in all_headings if any(row[name] is not None for row in rows)]
    values = [tuple(row[heading] for heading in headings) for row in rows]
    return LeaderboardTable(title, Rows(headings, values))


def _rank_groups(groups: list[RunGroup], metric: str) -> list[RunGroup]:
    """Return the groups that have `metric`, best first."""
    sign = 1 if metric.startswith(_LOWER_IS_BETTER_PREFIXES) else -1
    scored_groups = [group for group in groups if isinstance(group[0][metric], int | float)]
    return sorted(scored_groups, key=lambda group: sign * fmean(run[metric] or 0 for run in group))


def _compute_test_size(groups: list[RunGroup], column: str) -> int:
    """Return the mean of the count in `column` over the folds."""
    count_by_fold = {run["split"]: run[column] or 0 for group in groups for run in group}
    return round(fmean(count_by_fold.values())) if count_by_fold else 0


def _build_row(
    group: RunGroup, columns: Sequence[str], event_noun: str, all_groups: Sequence[RunGroup] = ()
) -> TableRow:
    other_runs = [
        run for other_group in all_groups if other_group is not group for run in other_group
    ]
    is_incomplete = any((run["test_coverage"] or 1) < 1 for run in group)
    fit_seconds = fmean(run["fit_seconds"] for run in group)
    row = _build_label_cells(group)
    for column in columns:
        row[_format_heading(column)] = _format_cell(group, column, other_runs)
    row["test coverage"] = _format_min_coverage(group) if is_incomplete else None
    row["live for"] = ", ".join(group[0]["live_for"]) or None
    row["fit seconds"] = f"{fit_seconds:.1f}" if fit_seconds else None
    row[f"new {event_noun}"] = group[0]["n_new_ratings"] or None
    return row


def _build_label_cells(group: RunGroup) -> TableRow:
    return {"run": _format_run_ids(group), "model": format_run_label(group[0])}


def _format_run_ids(group: RunGroup) -> int | str:
    """Return a single id, a range such as "3-5", or a comma-separated list."""
    run_ids: list[int] = [run["run_id"] for run in group]
    if len(run_ids) == 1:
        return run_ids[0]
    if max(run_ids) - min(run_ids) == len(run_ids) - 1:
        return f"{min(run_ids)}-{max(run_ids)}"
    return ",".join(map(str, run_ids))


def _format_min_coverage(group: RunGroup) -> str | None:
    fractions = [run["test_coverage"] for run in group if run["test_coverage"] is not None]
    return format_coverage(min(fractions)) if fractions else None


def _format_heading(column: str, with_cutoff: bool = False) -> str:
    metric, _, cutoff = column.partition("_at_")
    default_heading = _GAP_HEADING if metric.endswith("_gap") else metric.replace("_", " ")
    heading = _HEADING_BY_COLUMN.get(metric, default_heading)
    return f"{heading}@{cutoff}" if cutoff and with_cutoff else heading


def _format_cell(group: RunGroup, column: str, other_runs: Sequence[RunRow] = ()) -> Any:
    """Return the value of `column`, or its mean and standard deviation over several runs."""
    if column.endswith("_gap"):
        if len(group) != 1:
            return None
        return _format_gap(group[0], column.removesuffix("_gap"), other_runs)
    values = [run[column] for run in group if run[column] is not None]
    if column == "n_fallback_users":
        if not any(values):
            return None
        return f"{fmean(values):,.0f} of {fmean(run['n_users'] or 0 for run in group):,.0f}"
    if len(values) > 1:
        return f"{fmean(values):.4f} ± {stdev(values):.4f}"
    return values[0] if values else None


def _format_gap(run: RunRow, metric: str, other_runs: Sequence[RunRow]) -> str | None:
    """Format the 95 % confidence interval of the gap in `metric` from `run` to the best run."""
    lower_bound = run[f"{metric}_gap_low"]
    upper_bound = run[f"{metric}_gap_high"]
    if lower_bound is None:
        score = run["rmse" if metric == "rmse" else f"{metric}_at_10"]
        return None if score is None else "too few users"
    if is_clear_winner(run, other_runs, metric):
        return "best"
    return "tie" if lower_bound <= 0 else f"{lower_bound:.3f} to {upper_bound:.3f}"
