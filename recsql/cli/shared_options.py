"""The options that commands share, and the decorator that defines a command."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click
from click.core import ParameterSource

from recsql.cli.message_formatting import to_flag
from recsql.cli.option_groups import GroupedHelpCommand
from recsql.cli.output import OUTPUT_FORMATS
from recsql.common.errors import OptionError
from recsql.common.options import CUTOFFS, Option
from recsql.database import DEFAULT_PATH, Database

CommandFunction = Callable[..., None]

CUTOFFS_OPTION = click.Option(["--at"], metavar="K,K", help=CUTOFFS.help)
_FORMAT_OPTION = click.Option(
    ["--format", "output_format"],
    type=click.Choice(OUTPUT_FORMATS),
    default="table",
    help="The output format (default: table).",
)


def to_click_option(option: Option) -> click.Option:
    """Convert `option`, without its bounds: the library checks those for the CLI and Python."""
    flag = to_flag(option.name)
    declarations = [flag, option.name]
    if option.value_type is bool and option.default is None:
        flag_pair = f"{flag}/{to_flag(f'no_{option.name}')}"
        return click.Option([flag_pair, option.name], default=None, help=option.help)
    if option.value_type is bool:
        return click.Option(declarations, is_flag=True, help=option.help)
    if option.is_set:
        return click.Option(
            declarations,
            multiple=True,
            metavar=option.metavar,
            callback=_convert_empty_to_none,
            help=f"{option.help} Repeatable.",
        )
    if option.is_range:
        return click.Option(declarations, type=float, nargs=2, metavar="LOW HIGH", help=option.help)
    value_type: Any = click.Choice(option.choices) if option.choices else option.value_type
    return click.Option(
        declarations,
        type=value_type,
        default=option.default,
        show_default=True,
        metavar=option.metavar,
        help=option.help,
    )


def _convert_empty_to_none(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...] | None:
    return values or None


def parse_name_and_value(flag: str, text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise OptionError(f"{flag} needs NAME=VALUE, not {text!r}.")
    return name, value


def omit_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `options` that the user passed or that the command computed."""
    context = click.get_current_context()
    return {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) != ParameterSource.DEFAULT
    }


def define_command(
    *parameters: click.Parameter,
    prints_rows: bool = True,
    default_path: str | None = None,
    command_class: type[GroupedHelpCommand] = GroupedHelpCommand,
) -> Callable[[CommandFunction], click.Command]:
    """Return a decorator that makes a command of a function whose first argument is a `Database`.

    Args:
        parameters: The command's arguments and options, besides the common options.
        prints_rows: Whether to add `--format`, which the function receives as `output_format`.
        default_path: The default of `--db`, which then ignores $RECSQL_DB.
        command_class: The class of the command.
    """

    def create_command(function: CommandFunction) -> click.Command:
        @wraps(function)
        def call_with_database(
            db: str, threads: int | None, memory_limit: str | None, **options: Any
        ) -> None:
            database = Database(db, threads=threads, memory_limit=memory_limit, keep_runs=False)
            function(database, **options)

        default_description = default_path or f"$RECSQL_DB, else {DEFAULT_PATH}"
        command = click.command(cls=command_class)(call_with_database)
        command.params += [
            *parameters,
            click.Option(
                ["--db"],
                metavar="PATH",
                default=default_path,
                help=f"The database file (default: {default_description}).",
            ),
            click.Option(["--threads"], type=int, help="Number of threads (default: all cores)."),
            click.Option(["--memory-limit"], metavar="SIZE", help="Memory limit, such as 4GB."),
        ]
        if prints_rows:
            command.params.append(_FORMAT_OPTION)
        return command

    return create_command
