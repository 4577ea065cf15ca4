"""Runs the report's queries and renders its template."""

import re
from datetime import date
from pathlib import Path
from typing import Any

import jinja2

from recsql.common.atomic_files import replace_atomically
from recsql.common.progress import track_progress
from recsql.common.rows import Rows
from recsql.evaluation import leaderboard, leaderboard_tables
from recsql.production import experiment_results
from recsql.report.charts import CHARTS_BY_SECTION
from recsql.report.findings import ReportTerms, build_findings
from recsql.store import views
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, load_sql

_QUERY_NAMES = (
    "overview",
    "live_runs",
    "segments",
    "sample_lists",
    *(chart.name for charts in CHARTS_BY_SECTION.values() for chart in charts),
)


def write_report(file: DatabaseFile, output_path: Path, show_ids: bool) -> Path:
    """Write the report to `output_path`. It includes user ids only if `show_ids` is true."""
    output_path = output_path.expanduser()
    file.validate_output_path(output_path, (".html", ".htm"))
    with track_progress("Building the report"):
        html = _render_page(file, show_ids)
    with replace_atomically(output_path.resolve(), file.path) as temp_path:
        temp_path.write_text(html, encoding="utf-8")
    return output_path


def _render_page(file: DatabaseFile, show_ids: bool) -> str:
    with file.read() as session:
        rows_by_query = {name: _run_report_query(session, name) for name in _QUERY_NAMES}
        online_results = experiment_results.load_results(session)
        all_runs = leaderboard.load_leaderboard(session)
    overview = rows_by_query["overview"].to_records()[0]
    run_labels = {
        run["run_id"]: leaderboard_tables.format_run_label(run) for run in all_runs.to_records()
    }
    split_runs = _select_split_runs(all_runs, overview["split"])
    terms = ReportTerms.from_overview(overview)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("recsql.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("template.html").render(
        today=date.today(),
        overview=overview,
        terms=terms,
        findings=build_findings(overview, split_runs, run_labels, online_results.summaries),
        tables=leaderboard_tables.build_tables(split_runs, terms.interaction_noun),
        online_results=online_results,
        show_ids=show_ids,
        charts_by_section=CHARTS_BY_SECTION,
        rows={name: _label_runs(rows, run_labels) for name, rows in rows_by_query.items()},
        sql={name: load_sql(f"report/{name}").replace("$", "").strip() for name in _QUERY_NAMES},
    )


def _run_report_query(session: Session, name: str) -> Rows:
    """Run a query, or return no rows if a user's table overrides a view that it marks with $."""
    view_names = re.findall(r"\$(\w+)", load_sql(f"report/{name}"))
    relations = {view_name: Relation(view_name) for view_name in view_names}
    if relations.keys() & views.find_overridden_names(session):
        return Rows([], [])
    return session.run(f"report/{name}", **relations)


def _select_split_runs(runs: Rows, split_name: str | None) -> Rows:
    """Return the runs on the split `split_name`, or on any fold of its family."""
    split_index = runs.columns.index("split")
    family = split_name and split_name.partition("/")[0]
    matching_runs = [
        run
        for run in runs.values
        if run[split_index] and run[split_index].partition("/")[0] == family
    ]
    return Rows(runs.columns, matching_runs)


def _label_runs(rows: Rows, run_labels: dict[int, str]) -> Rows:
    """If the first column is `run`, replace its ids by the labels that the command line shows."""
    if rows.columns[:1] != ["run"]:
        return rows
    labeled_rows: list[tuple[Any, ...]] = [
        (f"{run_labels[run_id]} #{run_id}", *other_values) for run_id, *other_values in rows.values
    ]
    return Rows(rows.columns, labeled_rows)
