"""The commands refresh, publish, restore and erase."""

import click

from recsql.cli import summaries
from recsql.cli.shared_options import define_command
from recsql.common.messages import log_warning
from recsql.database import Database


@define_command(click.Option(["--force"], is_flag=True, help="Deploy even if a check fails."))
def refresh(db: Database, output_format: str, force: bool) -> None:
    """Retrain the live models on all data, check and deploy them.

    Each model keeps the options that you chose. If the new events look corrupt, or the results
    change far more than those events explain, nothing is deployed. The previous runs are kept for
    deploy --rollback.
    """
    db.refresh(force=force)
    summaries.print_live_runs(db, output_format)


@define_command(
    click.Argument(["file"]),
    click.Option(["--live-only"], is_flag=True, help="Copy only the data that serving needs."),
    prints_rows=False,
)
def publish(db: Database, file: str, live_only: bool) -> None:
    """Write a consistent copy of the database to FILE.

    FILE is replaced atomically. Use the copy for readers, for other servers, or as a backup.
    """
    log_warning(f"Published {db.publish(file, live_only=live_only)}")


@define_command(click.Argument(["file"]), prints_rows=False)
def restore(db: Database, file: str) -> None:
    """Replace the database by FILE, a published copy.

    Erased users stay erased, `drop --item` and its `--undo` still apply, and pending events in the
    server's spool are kept. Any other change since FILE was published is lost.
    """
    db.restore(file)
    log_warning(
        f"Restored {db.path} from {file}. Erasures, dropped items and events in the spool are "
        "kept. Other changes since it was published (ingests, stored events, runs, scenarios, "
        "experiments) are not in the restored file: repeat those that you need."
    )


@define_command(
    click.Option(
        ["--user"], metavar="ID", multiple=True, required=True, help="A user to erase. Repeatable."
    ),
    click.Option(["--skip-unknown"], is_flag=True, help="Accept ids that are not in the database."),
    prints_rows=False,
)
def erase(db: Database, user: tuple[str, ...], skip_unknown: bool) -> None:
    """Permanently delete users and all their data.

    The database file is rewritten, so that none of its bytes still hold their ids.
    """
    erasure = db.erase(user=user, skip_unknown=skip_unknown)
    print(
        f"Erased users: {erasure.n_users:,}. Also deleted: their vectors, predictions and lists, "
        f"their events ({erasure.n_events:,}) and their rejected rows "
        f"({erasure.n_rejected_rows:,})."
    )
