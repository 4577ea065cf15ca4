"""The commands recommend, predict, similar, trending, audience, explain, scenario and sql."""

from typing import Any

import click

from recsql.cli import output, summaries
from recsql.cli.shared_options import (
    define_command,
    omit_defaults,
    parse_name_and_value,
    to_click_option,
)
from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.common.options import RUN, get_options
from recsql.common.rows import Rows
from recsql.database import Database
from recsql.production.scenarios import SCENARIO_TASKS
from recsql.recommend.request import ListRequest, list_task_options

_USER_ARGUMENT = click.Argument(["user"])
_ITEM_ARGUMENT = click.Argument(["item"])
_RUN_OPTION = to_click_option(RUN)
_ATTRIBUTE_OPTION = click.Option(
    ["--attribute"],
    metavar="NAME=VALUE",
    multiple=True,
    help="A user attribute, named as in the user file. Repeatable.",
)
_OUTPUT_OPTIONS = (
    click.Option(
        ["-o", "--output"],
        metavar="FILE",
        help="Write a .parquet, .csv or .json file, or to a database URL with --table.",
    ),
    click.Option(["--table"], metavar="NAME", help="With -o URL: the table whose rows to replace."),
)
_RECORD_OPTION = click.Option(["--record"], is_flag=True, help="Store the lists as impressions.")


@define_command(
    click.Argument(["user"], required=False),
    click.Option(["--all-users"], is_flag=True, help="Compute a list for every user."),
    click.Option(
        ["--item"],
        metavar="ID",
        multiple=True,
        help="An item in the user's basket. Repeat it, oldest first.",
    ),
    _ATTRIBUTE_OPTION,
    *map(to_click_option, list_task_options("recommend")),
    *_OUTPUT_OPTIONS,
    _RECORD_OPTION,
    click.Option(
        ["--rate"], metavar="TITLE=RATING", multiple=True, help="One of your ratings. Repeatable."
    ),
    click.Option(
        ["--ratings-file"], metavar="FILE", help="A file of your ratings: title, year and rating."
    ),
    click.Option(
        ["--scale"], type=(float, float), metavar="LOW HIGH", help="The scale of your ratings."
    ),
)
def recommend(
    db: Database,
    output_format: str,
    item: tuple[str, ...],
    attribute: tuple[str, ...],
    rate: tuple[str, ...],
    ratings_file: str | None,
    **options: Any,
) -> None:
    """List the best items for a user or a basket.

    Items that USER has already seen are excluded, unless repeats are enabled. --item adds a basket
    and --attribute describes the user, with or without USER. Alternatively, pass --all-users, or
    your own ratings with --rate or --ratings-file.
    """
    has_ratings = bool(rate) or ratings_file is not None
    has_user_context = options["user"] is not None or options["all_users"] or bool(item)
    if attribute and not has_ratings:
        has_user_context = True
    if [has_user_context, bool(rate), ratings_file is not None].count(True) != 1:
        raise OptionError(
            "Give one of USER, --all-users, --item, --attribute, --rate and --ratings-file."
        )
    if options["scale"] and has_user_context:
        raise OptionError("--scale needs --rate or --ratings-file.")
    ratings = dict(map(_parse_rating, rate)) or ratings_file
    options["attributes"] = _parse_attributes(attribute) or None
    _run_task(db, "recommend", output_format, item=item or None, ratings=ratings, **options)


def _parse_attributes(assignments: tuple[str, ...]) -> dict[str, str]:
    return dict(parse_name_and_value("--attribute", assignment) for assignment in assignments)


def _parse_rating(text: str) -> tuple[str, float]:
    title, _, rating = text.rpartition("=")
    try:
        return title.strip(), float(rating.replace(",", ".") if title else "")
    except ValueError:
        raise OptionError(
            f'--rate needs TITLE=RATING, as in "Heat (1995)=4", not {text!r}.'
        ) from None


@define_command(_USER_ARGUMENT, _ITEM_ARGUMENT, _RUN_OPTION)
def predict(db: Database, output_format: str, **options: Any) -> None:
    """Predict a user's rating of an item.

    ITEM is an id or a title.
    """
    _run_task(db, "predict", output_format, **options)


@define_command(
    click.Argument(["item"], required=False),
    click.Option(["--all-items"], is_flag=True, help="Compute a list for every item."),
    *map(to_click_option, list_task_options("similar")),
    *_OUTPUT_OPTIONS,
    _RECORD_OPTION,
)
def similar(db: Database, output_format: str, **options: Any) -> None:
    """List the items that are most similar to an item.

    ITEM is an id or a title.
    """
    _run_task(db, "similar", output_format, **options)


@define_command(
    _ATTRIBUTE_OPTION,
    *map(to_click_option, list_task_options("trending")),
    *_OUTPUT_OPTIONS,
    _RECORD_OPTION,
)
def trending(db: Database, output_format: str, attribute: tuple[str, ...], **options: Any) -> None:
    """List the items with the most users in a recent time window.

    With --attribute, only the users who have those attribute values are counted.
    """
    _run_task(db, "trending", output_format, attributes=_parse_attributes(attribute), **options)


@define_command(
    _ITEM_ARGUMENT,
    click.Option(["-n"], default=100, show_default=True, help="Number of users to list."),
    click.Option(["--where"], metavar="CONDITION", help="Only users who match this SQL condition."),
    *(
        to_click_option(option)
        for option in get_options(ListRequest)
        if option.name in ("run", "repeats")
    ),
    *_OUTPUT_OPTIONS,
)
def audience(db: Database, output_format: str, **options: Any) -> None:
    """List the users who are most likely to choose an item.

    ITEM is an id or a title.
    """
    _run_task(db, "audience", output_format, **options)


@define_command(
    _USER_ARGUMENT,
    _ITEM_ARGUMENT,
    click.Option(["-n"], default=5, show_default=True, help="Number of history items to list."),
    _RUN_OPTION,
)
def explain(db: Database, output_format: str, **options: Any) -> None:
    """Explain an item's rank in a user's list.

    Shows the rank of ITEM for USER, and the items of USER's history that contribute most to its
    score.
    """
    explanation = db.ask("explain", **options).content
    assert isinstance(explanation, Rows)
    output.print_rows(
        explanation,
        output_format,
        lambda rows: summaries.format_explanation(rows, summaries.get_interaction_noun(db)),
    )


@define_command(
    click.Argument(["name"]),
    click.Option(
        ["--for", "for_"],
        type=click.Choice(SCENARIO_TASKS),
        default=SCENARIO_TASKS[0],
        show_default=True,
        help="The task that the scenario is for.",
    ),
    click.Option(["--drop"], is_flag=True, help="Remove the scenario."),
    *(to_click_option(option) for option in get_options(ListRequest) if option.name != "scenario"),
)
def scenario(db: Database, output_format: str, **options: Any) -> None:
    """Save a set of list options under a name.

    The command line, Python and the HTTP server can then request the scenario by NAME.
    """
    db.scenario(**omit_defaults(options))
    output.print_rows(db.overview.read_table("scenarios"), output_format)


@define_command(click.Argument(["query"]))
def sql(db: Database, output_format: str, query: str) -> None:
    """Run a read-only SQL query.

    Use --format csv to export the result.
    """
    with db.overview.stream_query(query) as (columns, rows):
        output.stream_rows(columns, rows, output_format)


def _run_task(db: Database, task: str, output_format: str, **options: Any) -> None:
    content = db.ask(task, **omit_defaults(options)).content
    if not isinstance(content, Rows):
        output.print_batches(map(Rows.from_arrays, content), output_format)
    elif options.get("output") is None:
        output.print_rows(content, output_format, summaries.format_response)
    else:
        [(destination, n_rows)] = content.values
        log_warning(f"Wrote {n_rows:,} rows to {destination}")
