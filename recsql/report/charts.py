"""The report's charts. Each plots the result of the query of its name in `sql/report/`."""

import io
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import matplotlib
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recsql.common.rows import Rows

_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]
_LINE_MODELS = ("bayes", "biased-mf", "baseline", "mf", "implicit-als", "item-knn", "user-knn")
_MODEL_COLORS = dict(zip(_LINE_MODELS, _COLORS, strict=True))
# Two blues for the training set, and two oranges for the test set.
_SPLIT_COLORS = [_COLORS[index] for index in (0, 5, 1, 4)]
_RC_PARAMS: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={_COLORS})",
    "legend.frameon": False,
}
_FIGURE_SIZE_INCHES = (4.6, 3.3)
_LABEL_WIDTH = 22
_BAR_WIDTH_FRACTION = 0.85
# A histogram's bar is at least as wide as if this many bars spanned the axis.
_MAX_BAR_COUNT = 60
# The values of the placeholders in axis labels.
_RATING_LABEL_TERMS = {"noun": "ratings", "pairs": "ratings", "ndcg": "liked NDCG"}
_EVENT_LABEL_TERMS = {"noun": "events", "pairs": "user-item pairs", "ndcg": "NDCG"}
_COUNT_FORMATTER = ticker.StrMethodFormatter("{x:,.0f}")
_REFRESH_LINE_LABELS = {
    "hit_rate_at_10": "hit rate",
    "popular_hit_rate_at_10": "popular's hit rate",
    "overlap": "list overlap",
}


def _plot_rating_distribution(axes: Axes, rows: Rows) -> None:
    ratings = rows.get_column("rating")
    min_spacing = min((high - low for low, high in pairwise(ratings)), default=1)
    bin_width = max(min_spacing, (ratings[-1] - ratings[0]) / _MAX_BAR_COUNT)
    axes.bar(ratings, rows.get_column("n_ratings"), _BAR_WIDTH_FRACTION * bin_width)
    axes.set(xlabel="rating", ylabel="ratings")
    axes.yaxis.set_major_formatter(_COUNT_FORMATTER)


def _plot_long_tail(axes: Axes, rows: Rows) -> None:
    rating_counts = rows.get_column("n_ratings")
    ranks = [0, *rows.get_column("n_items")]
    heights = [rating_counts[0], *rating_counts]
    axes.fill_between(ranks, heights, step="pre", alpha=0.25)
    axes.step(ranks, heights, where="pre")
    axes.set(xlabel="items, most popular first", ylabel="users", ylim=(0, None))
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(_COUNT_FORMATTER)


def _plot_activity(axes: Axes, rows: Rows) -> None:
    is_monthly = rows.get_column("is_monthly")[0]
    bar_width_days = 31 if is_monthly else 1
    axes.bar(rows.get_column("period"), rows.get_column("n_rows"), bar_width_days, align="edge")
    _format_date_axis(axes)
    axes.set(ylabel=f"{{noun}} per {'month' if is_monthly else 'day'}")
    axes.yaxis.set_major_formatter(_COUNT_FORMATTER)


def _format_date_axis(axes: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _plot_refreshes(axes: Axes, rows: Rows) -> None:
    timestamps = rows.get_column("refreshed_at")
    for column, label in _REFRESH_LINE_LABELS.items():
        fractions = [math.nan if value is None else value for value in rows.get_column(column)]
        axes.plot(timestamps, fractions, marker="o", ms=3, label=label)
    rejected_points = [
        (timestamp, overlap)
        for timestamp, *_, overlap, is_deployed in rows.values
        if not is_deployed
    ]
    if rejected_points:
        axes.plot(*zip(*rejected_points, strict=True), "kx", ms=8, label="not deployed")
    margin = timedelta(days=1)
    axes.set(xlim=(timestamps[0] - margin, timestamps[-1] + margin), ylim=(0, 1.05))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    _format_date_axis(axes)
    _add_legend(axes)


def _wrap_label(label: str) -> str:
    return textwrap.fill(label, _LABEL_WIDTH, max_lines=2, placeholder="…")


def _plot_split(axes: Axes, rows: Rows) -> None:
    bars = axes.barh(rows.columns, rows.values[0], color=_SPLIT_COLORS)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.set(xlabel="{pairs}", xticks=[])


def _plot_mae_by_factors(axes: Axes, rows: Rows) -> None:
    axes.plot(rows.get_column("factors"), rows.get_column("mae"), marker="o")
    axes.set(xlabel="factors", ylabel="test MAE", xticks=rows.get_column("factors"))


def _plot_run_lines(axes: Axes, rows: Rows, marker: str = "") -> None:
    """Plot one line per run, from rows of a run's label, x and y."""
    for label, points in groupby(rows.values, key=lambda row: row[0]):
        _, x_values, y_values = zip(*points, strict=True)
        # A built-in model has the same color in every chart. Other models are dashed.
        color = _MODEL_COLORS.get(label.partition(" ")[0])
        line_style = "-" if color else "--"
        axes.plot(
            x_values, y_values, line_style, c=color, label=_wrap_label(label), marker=marker, ms=4
        )
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=9, borderaxespad=0.2)


def _plot_learning_curves(axes: Axes, rows: Rows) -> None:
    _plot_run_lines(axes, rows)
    axes.set(xlabel="epoch", ylabel="loss, relative to the first epoch")


def _plot_errors(entity: str, axes: Axes, rows: Rows) -> None:
    """Plot the MAE against the number of training ratings of `entity`, "user" or "item"."""
    _plot_run_lines(axes, rows, marker="o")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(_COUNT_FORMATTER)
    axes.set(xlabel=f"training ratings of the {entity}, at least", ylabel="test MAE")


def _plot_gaps(metric_label: str, axes: Axes, rows: Rows) -> None:
    """Plot the confidence interval of each run's difference from the best run."""
    midpoints = [(low + high) / 2 for _, low, high in rows.values]
    margins = [(high - low) / 2 for _, low, high in rows.values]
    axes.axvline(0, color="#999999", linewidth=1)
    axes.errorbar(midpoints, range(len(rows)), xerr=margins, fmt="o", markersize=4, capsize=3)
    axes.set_yticks(range(len(rows)), list(map(_wrap_label, rows.get_column("run"))), fontsize=9)
    axes.invert_yaxis()
    axes.locator_params(axis="x", nbins=4)
    axes.set(xlabel=f"{metric_label} behind the best")


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    plot_function: Callable[[Axes, Rows], None]

    def render_svg(self, rows: Rows, is_implicit: bool) -> str:
        label_terms = _EVENT_LABEL_TERMS if is_implicit else _RATING_LABEL_TERMS
        # The salt makes element ids unique between charts, and reproducible between reports.
        with matplotlib.rc_context({**_RC_PARAMS, "svg.hashsalt": self.name}):
            figure = Figure(figsize=_FIGURE_SIZE_INCHES, layout="constrained")
            axes = figure.add_subplot()
            self.plot_function(axes, rows)
            for label in (axes.xaxis.label, axes.yaxis.label):
                label.set_text(label.get_text().format_map(label_terms))
            svg_buffer = io.StringIO()
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(svg_buffer, format="svg", metadata=metadata)
        return "<svg" + svg_buffer.getvalue().partition("<svg")[2]


CHARTS_BY_SECTION = {
    "data": [
        Chart("rating_distribution", "Rating distribution", _plot_rating_distribution),
        Chart("long_tail", "The long tail", _plot_long_tail),
        Chart("activity", "Activity over time", _plot_activity),
        Chart("split", "The split and its cold start", _plot_split),
    ],
    "leaderboard": [
        Chart("rmse_gaps", "Ratings: is the lead significant?", partial(_plot_gaps, "RMSE")),
        Chart("ndcg_gaps", "Lists: is the lead significant?", partial(_plot_gaps, "{ndcg}")),
    ],
    "production": [Chart("refreshes", "Each refresh", _plot_refreshes)],
    "models": [
        Chart("mae_by_factors", "MAE by number of factors (mf)", _plot_mae_by_factors),
        Chart("learning_curves", "Learning curves", _plot_learning_curves),
        Chart("error_by_user_activity", "Error by user activity", partial(_plot_errors, "user")),
        Chart(
            "error_by_item_popularity", "Error by item popularity", partial(_plot_errors, "item")
        ),
    ],
}
