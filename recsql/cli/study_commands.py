"""The commands run, demo and report."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from recsql.cli import output, summaries
from recsql.cli.data_commands import NO_FILTER_OPTION, SOURCE_PARAMETERS
from recsql.cli.ingest_summary import format_ingest_summary
from recsql.cli.shared_options import CUTOFFS_OPTION, define_command, to_click_option
from recsql.common.messages import escape_control_characters, log_warning
from recsql.common.options import CUTOFFS, SEED, TOP_N
from recsql.common.rows import Rows
from recsql.database import Database
lazy from recsql.workflows.run import Study


def _parse_names(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> list[str] | None:
    return ",".join(values).replace(",", " ").split() if values else None


def _parse_integers(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> list[int]:
    tokens: list[Any] = _parse_names(context, option, values) or []
    return [click.INT.convert(token, option, context) for token in tokens]


_STUDY_PARAMETERS = (
    click.Option(
        ["--models"],
        metavar="A,B",
        multiple=True,
        callback=_parse_names,
        help="Models to train (default: all).",
    ),
    click.Option(
        ["--factors"],
        metavar="N,N",
        multiple=True,
        callback=_parse_integers,
        help="Numbers of latent factors to train mf with (default: 5,25,50,100).",
    ),
    click.Option(
        ["--neighbors"],
        metavar="N,N",
        multiple=True,
        callback=_parse_integers,
        help="Numbers of neighbors for item-knn and user-knn (default: each model's default).",
    ),
    NO_FILTER_OPTION,
    click.Option(["--plain"], is_flag=True, help="Train the textbook versions of mf and k-NN."),
    click.Option(
        ["--whole"],
        is_flag=True,
        help="On large data, compare on all users instead of a sample, and allow slow models.",
    ),
    to_click_option(SEED),
    to_click_option(TOP_N),
    CUTOFFS_OPTION,
)


@define_command(*_STUDY_PARAMETERS, *SOURCE_PARAMETERS)
def run(db: Database, output_format: str, **options: Any) -> None:
    """Load and split data, compare models, and deploy the best.

    SOURCE is as for `recsql ingest`. The best models are retrained on all the data, so that
    `recsql recommend` works immediately afterwards.
    """
    _print_study(db, db.run(**options), output_format, options["at"])


@define_command(*_STUDY_PARAMETERS, default_path="demo.duckdb")
def demo(db: Database, output_format: str, **options: Any) -> None:
    """Try `run` on synthetic ratings, with no download."""
    _print_study(db, db.demo(**options), output_format, options["at"])


def _print_study(db: Database, study: Study, output_format: str, cutoffs_text: str | None) -> None:
    cutoffs = CUTOFFS.parse_values(cutoffs_text)
    if output_format != "table":
        summaries.print_leaderboard(db, study.leaderboard, output_format, cutoffs)
        return
    interaction_noun = summaries.get_interaction_noun(db)
    sections = [
        format_ingest_summary(study.ingest),
        summaries.format_dataset_stats(study.stats, interaction_noun),
    ]
    if study.by_factors:
        columns = ["factors", "MAE", "RMSE", "MAE of always predicting the mean"]
        factors_table = output.format_table(columns, study.by_factors.values)
        sections.append(f"Matrix factorization (mf)\n{factors_table}")
    print("\n\n".join(sections), end="\n\n")
    summaries.print_leaderboard(db, study.leaderboard, output_format, cutoffs)

    runs_by_task = {"predict": study.for_ratings, "recommend": study.for_lists}
    deployments = [
        f"{task} uses run {live_run.run_id} ({live_run.model})"
        for task, live_run in runs_by_task.items()
        if live_run
    ]
    print(f"\nRefitted on all {interaction_noun}: {', and '.join(deployments)}.")
    if similarity_run := study.for_similar:
        print(f"Similar items come from run {similarity_run.run_id} ({similarity_run.model}).")
    if study.for_lists:
        recommendations = db.ask("recommend", study.first_user).content
        assert isinstance(recommendations, Rows)
        print(f"\nTop 10 for user {escape_control_characters(study.first_user)}")
        print(summaries.format_response(recommendations))
        log_warning(_suggest_commands(db, study, recommendations.get_column("item_id")))


def _suggest_commands(db: Database, study: Study, item_ids: list[str]) -> str:
    user_id = study.first_user
    commands = [["recommend", user_id, "-n", "20"]]
    if study.for_ratings and item_ids:
        commands.append(["predict", user_id, item_ids[0]])
    commands.append(["sql", f"FROM recommend({_to_sql_literal(user_id)})"])
    commands.append(["report", "-o", "report.html"])
    path = os.path.relpath(db.path) if db.path.is_relative_to(Path.cwd()) else str(db.path)
    db_arguments = [] if db.path == Database().path else ["--db", path]
    lines = [
        escape_control_characters(shlex.join(["recsql", *arguments, *db_arguments]))
        for arguments in commands
    ]
    return "\n  ".join(["\nTry next:", *lines])


def _to_sql_literal(user_id: str) -> str:
    if re.fullmatch(r"[1-9]\d{0,8}", user_id):
        return user_id
    return "'" + user_id.replace("'", "''") + "'"


@define_command(
    click.Option(
        ["-o", "--output", "path"],
        default="report.html",
        show_default=True,
        help="The HTML file to write.",
    ),
    click.Option(["--show-ids"], is_flag=True, help="Show the user ids of the sample lists."),
    prints_rows=False,
)
def report(db: Database, path: str, show_ids: bool) -> None:
    """Write a self-contained HTML report on the data and models."""
    log_warning(f"Wrote {db.report(path, show_ids=show_ids)}")
