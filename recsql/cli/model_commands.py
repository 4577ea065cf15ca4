"""The commands train, tune, evaluate, runs, compare and deploy."""

import copy
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import click

from recsql.cli import output, summaries
from recsql.cli.message_formatting import to_flag
from recsql.cli.option_groups import GroupedHelpCommand
from recsql.cli.shared_options import (
    CUTOFFS_OPTION,
    define_command,
    omit_defaults,
    parse_name_and_value,
    to_click_option,
)
from recsql.common.messages import log_warning
from recsql.common.options import CUTOFFS, METRICS, SEED, TOP_N, TRIALS, Option, get_options
from recsql.common.rows import Rows
from recsql.database import Database
from recsql.ingest.prediction_options import PredictionFileOptions
from recsql.store.live_runs import TASKS
lazy from recsql.models import TRAINABLE_MODELS
lazy from recsql.training.run_writer import Run

# The value of one of these flags may equal a model's name.
_FREE_TEXT_FLAGS = ("--split", "--db")


class _NumberListType(click.ParamType[Any]):
    """One number, or a comma-separated list of numbers."""

    def __init__(self, element_type: click.ParamType[Any]) -> None:
        self.element_type = element_type
        self.name = element_type.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # In 0,01 or 1,000 the comma is part of one number, which `element_type` rejects.
        if not isinstance(value, str) or "," not in value or re.search(r",0\d", value):
            return self.element_type.convert(value, param, ctx)
        return [self.element_type.convert(token, param, ctx) for token in value.split(",")]


class _ModelCommand(GroupedHelpCommand):
    """A command that also accepts the options of the model that its arguments name."""

    default_title = "Model options"
    model_descriptions: Sequence[tuple[str, str]] = ()

    def create_model_option(self, option: Option) -> click.Option:
        return to_click_option(option)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Models"):
            formatter.write_dl(self.model_descriptions)
        super().format_options(ctx, formatter)

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        model_name = _find_model_name(args)
        if model_name is None:
            model_classes = list(TRAINABLE_MODELS.values())
            model_options = []
        else:
            model_classes = [TRAINABLE_MODELS[model_name]]
            model_options = get_options(TRAINABLE_MODELS[model_name])
        command = copy.copy(self)
        command.params = [
            click.Argument(["model"], type=click.Choice(TRAINABLE_MODELS), metavar="MODEL"),
            *map(self.create_model_option, model_options),
            *self.params,
        ]
        command.model_descriptions = [
            (model_class.name, model_class.__doc__ or "") for model_class in model_classes
        ]
        # If the model is unknown, report its name as the error, not its options.
        extra["ignore_unknown_options"] = model_name is None
        return click.Command.make_context(command, info_name, args, parent, **extra)


def _find_model_name(arguments: list[str]) -> str | None:
    for previous_argument, argument in pairwise(["", *arguments]):
        if argument in TRAINABLE_MODELS and previous_argument not in _FREE_TEXT_FLAGS:
            return argument
    return None


class _TrainCommand(_ModelCommand):
    """A model command whose numeric options also accept a list of values."""

    def create_model_option(self, option: Option) -> click.Option:
        click_option = to_click_option(option)
        if option.value_type in (int, float):
            click_option.type = _NumberListType(click_option.type)
        return click_option


_SPLIT_OPTION = click.Option(
    ["--split"], metavar="NAME", help="The split to use (default: the current split)."
)
_RUN_PARAMETERS = (_SPLIT_OPTION, to_click_option(TOP_N), CUTOFFS_OPTION)
_SEEDS_OPTION = click.Option(
    ["--seed"],
    type=_NumberListType(click.INT),
    default=SEED.default,
    show_default=True,
    help=f"{SEED.help} Several, as in 1,2,3, give each metric's mean and standard deviation.",
)


@define_command(
    _SEEDS_OPTION,
    *_RUN_PARAMETERS,
    click.Option(
        ["--all", "use_all_data"], is_flag=True, help="Train on all the data, and deploy the run."
    ),
    click.Option(["--no-deploy"], is_flag=True, help="With --all: don't deploy the run."),
    command_class=_TrainCommand,
)
def train(db: Database, output_format: str, model: str, use_all_data: bool, **options: Any) -> None:
    """Train a model, and store the result as a run.

    `recsql train MODEL --help` lists the model's options. A list of values for a numeric option,
    as in --neighbors 10,20,40, trains one run per value.
    """
    result = db.train(model, all=use_all_data, **options)
    new_runs = result if isinstance(result, list) else [result]
    _print_runs(db, new_runs, output_format, options["at"])


@define_command(
    to_click_option(TRIALS),
    click.Option(
        ["--metric"],
        help="The metric to optimize, such as recall_at_20 (default: rmse; for a ranking model "
        "ndcg_liked_at_10, or ndcg_at_10 on events).",
    ),
    to_click_option(SEED),
    *_RUN_PARAMETERS,
    command_class=_ModelCommand,
)
def tune(db: Database, output_format: str, model: str, **options: Any) -> None:
    """Search a model's hyperparameters, and train with the best.

    Trials are scored on a validation split of the training set. Model options that you pass stay
    fixed.
    """
    run = db.tune(model, **omit_defaults(options))
    flags = " ".join(f"{to_flag(name)} {value}" for name, value in run.params.items())
    log_warning(f"Chosen: {flags}")
    _print_runs(db, [run], output_format, options["at"])


@define_command(
    click.Argument(["source"], metavar="[FILE]", required=False),
    click.Option(["--name"], help="The tool's name on the leaderboard. Required with FILE."),
    click.Option(
        ["--param"], metavar="NAME=VALUE", multiple=True, help="An option of the tool. Repeatable."
    ),
    click.Option(
        ["--scenario"], metavar="NAME", help="Evaluate this scenario's lists instead of FILE."
    ),
    _SPLIT_OPTION,
    CUTOFFS_OPTION,
    *map(to_click_option, get_options(PredictionFileOptions)),
)
def evaluate(db: Database, output_format: str, param: tuple[str, ...], **options: Any) -> None:
    """Evaluate another tool's predictions or lists, or a scenario.

    FILE has a user, an item, and a prediction, a rank or a score. The run appears on the
    leaderboard, but can't be deployed.
    """
    params = dict(parse_name_and_value("--param", assignment) for assignment in param)
    for name, text in params.items():
        with suppress(ValueError):
            params[name] = json.loads(text, parse_constant=str)
    _print_runs(db, [db.evaluate(params=params, **options)], output_format, options["at"])


def _print_runs(
    db: Database, new_runs: list[Run], output_format: str, cutoffs_text: str | None
) -> None:
    run_ids = [fold.run_id for run in new_runs for fold in run.folds or [run]]
    cutoffs = CUTOFFS.parse_values(cutoffs_text)
    leaderboard_rows = db.overview.load_leaderboard(run_ids, cutoffs)
    summaries.print_leaderboard(db, leaderboard_rows, output_format, cutoffs)


@define_command(
    click.Option(["--split"], metavar="NAME", help="Show only this split, or its folds."),
    click.Option(["--metrics"], metavar="A,B", help=METRICS.help),
)
def runs(db: Database, output_format: str, split: str | None, metrics: str | None) -> None:
    """Show the leaderboard: all runs and their test metrics.

    A wider terminal shows more columns. CSV and JSON have all of them.
    """
    metric_names = METRICS.parse_values(metrics)
    leaderboard_rows = db.overview.load_leaderboard(None, (), split, metric_names)
    if not leaderboard_rows:
        log_warning("There are no runs yet. Create one with `recsql train MODEL`.")
    summaries.print_leaderboard(db, leaderboard_rows, output_format, metrics=metric_names)


@define_command(click.Argument(["first"], type=int), click.Argument(["second"], type=int))
def compare(db: Database, output_format: str, first: int, second: int) -> None:
    """Compare the metrics and the lists of two runs.

    FIRST and SECOND are run ids. Each difference is SECOND minus FIRST. For runs on the same
    split, low and high are its 95 % confidence interval.
    """
    output.print_rows(db.overview.compare_runs(first, second), output_format, _format_comparison)


def _format_comparison(rows: Rows) -> str:
    sections = []
    if any(rows.get_column("metric")):
        metrics = rows.select_columns(*rows.columns[:-1])
        sections.append(output.format_table(metrics.columns, metrics.values))
    overlap = rows.get_column("overlap")[0]
    if overlap is not None:
        sections.append(f"The two runs' top 10s share {overlap:.0%} of their items.")
    return "\n\n".join(sections)


@define_command(
    click.Argument(["run"], type=int, required=False),
    click.Option(
        ["--for", "for_"],
        type=click.Choice(TASKS),
        help="The task to deploy RUN for (default: all that it supports).",
    ),
    click.Option(["--rollback"], is_flag=True, help="Restore the previous deployment."),
)
def deploy(db: Database, output_format: str, **options: Any) -> None:
    """Choose the run that serves requests, or roll back.

    RUN is a run id. It becomes the live run: the default of recommend, predict and similar.
    """
    db.deploy(**options)
    summaries.print_live_runs(db, output_format)
