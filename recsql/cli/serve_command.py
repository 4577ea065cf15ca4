"""The command serve."""

from typing import Any

import click

from recsql import server
from recsql.cli.progress import show_progress
from recsql.cli.shared_options import define_command
from recsql.common.errors import OptionError
from recsql.database import Database


@define_command(
    click.Option(
        ["--host"],
        default=server.DEFAULT_HOST,
        show_default=True,
        help="The address to listen on. A non-loopback address needs a token in $RECSQL_TOKEN.",
    ),
    click.Option(
        ["--port"],
        type=int,
        default=server.DEFAULT_PORT,
        show_default=True,
        help="The port to listen on, or 0 for any free port.",
    ),
    click.Option(
        ["--filter", "filters"],
        metavar="NAME=CONDITION",
        multiple=True,
        help="A SQL condition on the items, which requests select by name. Repeatable.",
    ),
    click.Option(
        ["--record"], is_flag=True, help="Accept POST /events, and store lists as impressions."
    ),
    click.Option(
        ["--spool-limit"],
        metavar="SIZE",
        default=server.DEFAULT_SPOOL_LIMIT,
        show_default=True,
        help="Maximum size of the spool, which buffers writes to the database (100KB or more).",
    ),
    prints_rows=False,
)
def serve(db: Database, filters: tuple[str, ...], **options: Any) -> None:
    """Serve recommendations over HTTP.

    The server holds the live runs in memory, and reloads them when the database changes.
    """
    server.serve(db, filters=_parse_filters(filters), on_ready=_announce_url, **options)


def _announce_url(url: str) -> None:
    # Displaying a request's progress would take longer than handling the request.
    show_progress(False)
    click.echo(f"Listening on {url}")


def _parse_filters(assignments: tuple[str, ...]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for assignment in assignments:
        name, _, condition = (part.strip() for part in assignment.partition("="))
        if not (name.replace("-", "_").isidentifier() and condition):
            raise OptionError(
                f'--filter needs NAME=CONDITION, such as in_stock="stock > 0", not {assignment!r}.'
            )
        if name in conditions:
            raise OptionError(f"Two filters are named {name}. Join their conditions with AND.")
        conditions[name] = condition
    return conditions
