"""The click commands, which parse arguments, call `Database` and print the results."""

import atexit
import gc
import io
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import click

from recsql.cli import (
    data_commands,
    experiment_commands,
    maintenance_commands,
    model_commands,
    progress,
    query_commands,
    serve_command,
    study_commands,
)
from recsql.cli.message_formatting import to_cli_syntax
from recsql.common import interrupts, urls
from recsql.common.errors import RecsqlError
from recsql.common.messages import LOGGER, escape_lines

# The sections of `recsql --help`, by title.
COMMAND_SECTIONS = {
    "Get started": [study_commands.run, study_commands.demo],
    "Load and inspect data": [
        data_commands.ingest,
        data_commands.split,
        data_commands.stats,
        query_commands.sql,
    ],
    "Train and compare models": [
        model_commands.train,
        model_commands.tune,
        model_commands.evaluate,
        model_commands.runs,
        model_commands.compare,
        study_commands.report,
    ],
    "Get recommendations": [
        query_commands.recommend,
        query_commands.predict,
        query_commands.similar,
        query_commands.explain,
        query_commands.trending,
        query_commands.audience,
        query_commands.scenario,
    ],
    "Deploy and run experiments": [
        model_commands.deploy,
        maintenance_commands.refresh,
        serve_command.serve,
        experiment_commands.experiment,
        experiment_commands.results,
    ],
    "Maintain the database": [
        maintenance_commands.publish,
        maintenance_commands.restore,
        maintenance_commands.erase,
        data_commands.drop,
        data_commands.upgrade,
    ],
}
# The number of allocations between two garbage collections.
_GC_THRESHOLD = 100_000


def _format_message(message: str) -> str:
    return escape_lines(to_cli_syntax(message, main.commands))


class _StderrLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        progress.print_message(_format_message(record.getMessage()))


@contextmanager
def _show_logs_and_progress() -> Iterator[None]:
    handler = _StderrLogHandler()
    LOGGER.addHandler(handler)
    progress.show_progress()
    try:
        yield
    finally:
        progress.show_progress(False)
        LOGGER.removeHandler(handler)


@contextmanager
def _convert_errors(arguments: list[str]) -> Iterator[None]:
    """Convert errors to click exceptions, and redact the password of any URL in `arguments`."""

    def redact_passwords(message: str) -> str:
        return reduce(urls.redact_passwords, filter(urls.is_url, arguments), message)

    try:
        yield
    except click.UsageError as error:
        message = escape_lines(redact_passwords(error.format_message()))
        if message == error.format_message():
            raise
        raise click.UsageError(message, error.ctx) from error
    except MemoryError as error:
        raise click.ClickException("Out of memory. Try a smaller model.") from error
    except BrokenPipeError:
        raise
    except (RecsqlError, OSError) as error:
        raise click.ClickException(_format_message(redact_passwords(str(error)))) from error


class _MainGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        for title, commands in COMMAND_SECTIONS.items():
            rows = [
                (str(command.name).ljust(name_width), command.get_short_help_str(sys.maxsize))
                for command in commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        with _convert_errors(ctx.meta["arguments"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with (
            _convert_errors(ctx.meta["arguments"]),
            _show_logs_and_progress(),
            interrupts.handle_signals(is_cli_command=True),
        ):
            return super().invoke(ctx)


@click.group(
    cls=_MainGroup,
    commands=[command for commands in COMMAND_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="recsql")
def main() -> None:
    """A recommender system in one DuckDB file. Start with `recsql demo`.

    `recsql COMMAND --help` describes a command and its options.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # Garbage collection is slow and frees nothing while numba and SQLAlchemy load, or at exit.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    # Ignore signals at exit, when they could only change the exit status.
    for signal_number in interrupts.STOP_SIGNALS:
        atexit.register(signal.signal, signal_number, signal.SIG_IGN)
