"""The commands experiment and results."""

import click

from recsql.cli import output
from recsql.cli.shared_options import define_command
from recsql.common.messages import log_warning
from recsql.database import Database


@define_command(
    click.Argument(["name"]),
    click.Option(
        ["--arm"],
        metavar="SCENARIO",
        multiple=True,
        help="A scenario to test. Repeat it; the first arm is the control.",
    ),
    click.Option(
        ["--stop"], is_flag=True, help="Stop the experiment. All users then get the first arm."
    ),
)
def experiment(
    db: Database, output_format: str, name: str, arm: tuple[str, ...], stop: bool
) -> None:
    """Start or stop an A/B test between scenarios.

    Each user is assigned to one arm. Request the experiment's lists with --scenario NAME.
    """
    db.experiment(name, arm, stop=stop)
    output.print_rows(db.overview.read_table("experiments"), output_format)


@define_command(click.Argument(["name"], required=False))
def results(db: Database, output_format: str, name: str | None) -> None:
    """Show the online metrics of scenarios and experiments.

    The metrics are computed from the recorded lists and the events that followed them. NAME
    selects one scenario or experiment.
    """
    db.take_in_spool()
    rows, summaries = db.overview.load_experiment_results(name)
    output.print_rows(rows, output_format)
    if not rows:
        log_warning(
            "No lists are recorded yet. Pass --record to `recsql serve` or `recsql recommend`."
        )
    for verdict in summaries.values():
        if output_format == "table":
            print(f"\n{verdict}")
        else:
            log_warning(verdict)
