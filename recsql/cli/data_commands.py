"""The commands ingest, split, stats, drop and upgrade."""

from dataclasses import asdict
from typing import Any

import click

from recsql.cli import output, summaries
from recsql.cli.ingest_summary import format_ingest_summary
from recsql.cli.shared_options import define_command, omit_defaults, to_click_option
from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.common.options import get_options
from recsql.common.rows import Rows
from recsql.database import Database
from recsql.ingest.options import TEST_FILE_OPTIONS, ReadOptions
from recsql.splitting.methods import SplitOptions

SOURCE_PARAMETERS = (
    click.Argument(["source"], nargs=-1),
    click.Option(["--items"], metavar="FILE", help="A file of item ids, titles and genres."),
    click.Option(["--users"], metavar="FILE", help="A file of user ids and their attributes."),
    click.Option(["--append"], is_flag=True, help="Add to the stored data; don't replace it."),
    click.Option(["--table"], help="Read this table or view of SOURCE (default: of --db)."),
    click.Option(["--query"], help="Read the result of this query on SOURCE (default: on --db)."),
    click.Option(["--items-query"], metavar="SQL", help="Read the items from this query."),
    click.Option(["--users-query"], metavar="SQL", help="Read the users from this query."),
    *map(to_click_option, get_options(ReadOptions)),
)
NO_FILTER_OPTION = click.Option(
    ["--no-filter"],
    is_flag=True,
    help="Keep items that occur only in the training set or only in the test set.",
)


@define_command(*SOURCE_PARAMETERS)
def ingest(db: Database, output_format: str, **options: Any) -> None:
    """Load ratings, events, items or users.

    SOURCE is a file, a directory, a zip archive, or a MovieLens name such as ml-latest-small.
    Several sources are loaded together. SOURCE may also be a database URL or another DuckDB file,
    with --table or --query. Without SOURCE, --items updates the catalog, --users updates the
    users, and --repeats, --goal or --kind-weights update the stored settings.
    """
    summary = db.ingest(**options)
    if output_format != "table":
        record = asdict(summary)
        output.print_rows(Rows(list(record), [tuple(record.values())]), output_format)
    elif summary.source:
        print(format_ingest_summary(summary))


@define_command(
    click.Option(["--name"], help="The name of the new split."),
    *map(to_click_option, get_options(SplitOptions)),
    click.Option(
        ["--test-file"],
        metavar="FILE",
        multiple=True,
        help="Use the rows of FILE as the test set. Repeat it for predefined folds.",
    ),
    *(
        to_click_option(option)
        for option in get_options(ReadOptions)
        if option.name in TEST_FILE_OPTIONS
    ),
    click.Option(
        ["--filter"],
        is_flag=True,
        help="Keep only items that occur in both the training set and the test set (default for "
        "the per-user split of ratings).",
    ),
    NO_FILTER_OPTION,
    click.Option(["--use"], metavar="NAME", help="Make a stored split the current split."),
)
def split(db: Database, output_format: str, use: str | None, **options: Any) -> None:
    """Split the data into a training set and a test set.

    By default, events with timestamps are split at one time for all users. Otherwise each user's
    first 80 % are the training set. The new split becomes the current split.
    """
    if use is not None:
        if omit_defaults(options):
            raise OptionError("--use selects a stored split, so it takes no other option.")
        db.use_split(use)
    split_stats = db.overview.load_split_stats(use or db.split(**options))
    summaries.print_stats(db, split_stats, output_format, summaries.format_split_stats)


@define_command()
def stats(db: Database, output_format: str) -> None:
    """Show counts, sparsity and the current split."""
    dataset_stats = db.overview.load_stats()
    summaries.print_stats(db, dataset_stats, output_format, summaries.format_dataset_stats)


@define_command(
    click.Option(["--run"], type=int, metavar="ID", help="The run to remove."),
    click.Option(["--split"], metavar="NAME", help="The split to remove, with its runs."),
    click.Option(["--ingest"], type=int, metavar="BATCH", help="The ingest to revert."),
    click.Option(["--item"], metavar="ID", multiple=True, help="An item to retire. Repeatable."),
    click.Option(["--undo"], is_flag=True, help="With --item: reactivate the item."),
    prints_rows=False,
)
def drop(
    db: Database,
    run: int | None,
    split: str | None,
    ingest: int | None,
    item: tuple[str, ...],
    undo: bool,
) -> None:
    """Remove a run or a split, revert an ingest, or retire an item.

    Removing a split also removes its runs. A retired item is excluded from all lists until --undo,
    even if a later item file has it. Reverting an ingest also reverts the item and user files that
    it loaded.
    """
    n_runs = db.drop(run=run, split=split, ingest=ingest, item=item or None, undo=undo)
    if undo:
        log_warning(f"Reactivated {', '.join(item)}.")
    elif item:
        log_warning(f"Retired {', '.join(item)}.")
    elif ingest is not None:
        log_warning(f"Reverted ingest {ingest}.")
    elif split is not None:
        log_warning(f"Dropped {split!r} and its runs ({n_runs}).")
    else:
        log_warning(f"Dropped run {run}.")


@define_command(prints_rows=False)
def upgrade(db: Database) -> None:
    """Migrate the database to this version of recsql."""
    status = "is upgraded" if db.upgrade() else "was up to date"
    log_warning(f"{db.path.name} {status}.")
