"""Generates docs/options.md from the commands and the models' fields, and prints it."""

import math

import click

from recsql.cli import main
from recsql.cli.message_formatting import to_flag
from recsql.common.options import Option, get_options
from recsql.models import TRAINABLE_MODELS

_COMMON_OPTION_NAMES = ("db", "threads", "memory_limit", "output_format")
_COMMAND_HEADERS = ["Option", "Default", "Meaning"]
_MODEL_HEADERS = [*_COMMAND_HEADERS, "Allowed", "`tune` tries"]
_INTRODUCTION = """# Options

`make options` generates this page from the code. In Python, an option is a keyword: `--top-n 5` is
`top_n=5`. [Commands](cli.md) has the options that all commands share.
"""


def _format_table(headers: list[str], rows: list[list[str]]) -> str:
    separator_row = ["---" for _ in headers]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, separator_row, *rows])


def _format_default(value: object) -> str:
    return f"`{value}`" if type(value) in (int, float, str) else ""


def _format_allowed_values(option: Option) -> str:
    if option.choices:
        return ", ".join(option.choices)
    if math.isinf(option.low) and math.isinf(option.high):
        return ""
    return f"{option.low:g} to {option.high:g}"


def _build_command_row(option: click.Option) -> list[str]:
    description = option.help or ""
    if isinstance(option.type, click.Choice):
        description += f" One of `{'`, `'.join(option.type.choices)}`."
    usage = f"{', '.join(option.opts)} {option.metavar or ''}".strip()
    return [f"`{usage}`", _format_default(option.default), description]


def _build_model_row(option: Option) -> list[str]:
    search_range = "{:g} to {:g}".format(*option.search) if option.search else ""
    return [
        f"`{to_flag(option.name)}`",
        _format_default(option.default),
        option.help,
        _format_allowed_values(option),
        search_range,
    ]


def render_page() -> str:
    paragraphs = [_INTRODUCTION.strip(), "## Commands"]
    for name, command in main.commands.items():
        inherited_parameters = [] if name == "ingest" else main.commands["ingest"].params
        rows = [
            _build_command_row(parameter)
            for parameter in command.params
            if isinstance(parameter, click.Option)
            and parameter.name not in _COMMON_OPTION_NAMES
            and parameter not in inherited_parameters
        ]
        if rows:
            paragraphs.append(f"### `{name}`")
            if name == "run":
                paragraphs.append("The options of `ingest`, and:")
            paragraphs.append(_format_table(_COMMAND_HEADERS, rows))
    paragraphs.append("## Models")
    for name, model_class in TRAINABLE_MODELS.items():
        rows = [_build_model_row(option) for option in get_options(model_class)]
        paragraphs.append(f"### `{name}`")
        paragraphs.append(f"`recsql.{model_class.__name__}`. {model_class.__doc__}")
        paragraphs.append(_format_table(_MODEL_HEADERS, rows))
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    print(render_page())
