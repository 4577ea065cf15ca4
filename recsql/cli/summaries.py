"""Human-readable tables of statistics, runs and recommendations."""

from collections.abc import Callable, Sequence

from recsql.cli import output
from recsql.common.messages import escape_control_characters
from recsql.common.rows import Rows
from recsql.database import Database
from recsql.evaluation import leaderboard, leaderboard_tables

_MACHINE_READABLE_FORMATS = ("csv", "json")
# Each table of a split's statistics maps its headers to columns of the view `split_stats`.
_SPLIT_TABLES = (
    {
        "train": "n_train",
        "test": "n_test",
        "items only in test": "n_test_only_items",
        "items only in train": "n_train_only_items",
    },
    {
        "common items": "n_common_items",
        "cold-start {noun}": "n_coldstart",
        "filtered train": "n_train_filtered",
        "filtered test": "n_test_filtered",
    },
)
_LIVE_RUN_HEADERS = {"is_of_split": "trained on a split only"}
_OPTIONAL_RESPONSE_COLUMNS = ("is_fallback", "title", "because")


def get_interaction_noun(db: Database) -> str:
    return "events" if db.overview.is_implicit() else "ratings"


def print_stats(
    db: Database, stats: Rows, output_format: str, formatter: Callable[[Rows, str, str], str]
) -> None:
    """Print every column of `stats` as CSV or JSON, or else the short tables of `formatter`."""
    if output_format in _MACHINE_READABLE_FORMATS:
        output.print_rows(stats, output_format)
    else:
        print(formatter(stats, get_interaction_noun(db), output_format))


def format_dataset_stats(stats: Rows, interaction_noun: str, output_format: str = "table") -> str:
    record = stats.to_records()[0]
    pairs_header = "user-item pairs" if interaction_noun == "events" else interaction_noun
    sparsity = f"{record['sparsity_pct'] or 0:.4f} %"
    dataset_table = output.format_table(
        ["users", "items", pairs_header, "sparsity"],
        [[record["n_users"], record["n_items"], record["n_ratings"], sparsity]],
        output_format,
        group_digits=True,
    )
    if record["split"] is None:
        return dataset_table
    return f"{dataset_table}\n\n{format_split_stats(stats, interaction_noun, output_format)}"


def format_split_stats(stats: Rows, interaction_noun: str, output_format: str) -> str:
    pairs_noun = "pairs" if interaction_noun == "events" else interaction_noun
    return "\n\n".join(
        output.format_table(
            ["split", *(header.format(noun=pairs_noun) for header in columns_by_header)],
            stats.select_columns("split", *columns_by_header.values()).values,
            output_format,
            group_digits=True,
        )
        for columns_by_header in _SPLIT_TABLES
    )


def print_leaderboard(
    db: Database,
    leaderboard_rows: Rows,
    output_format: str,
    cutoffs: Sequence[int] = (),
    metrics: Sequence[str] = (),
) -> None:
    """Print one row per run as CSV or JSON, or else several short tables."""
    if output_format in _MACHINE_READABLE_FORMATS:
        output.print_rows(leaderboard.select_metrics(leaderboard_rows, metrics), output_format)
        return
    interaction_noun = get_interaction_noun(db)
    tables = leaderboard_tables.build_tables(leaderboard_rows, interaction_noun, cutoffs, metrics)
    sections = []
    for title, rows, _ in tables:
        if output_format == "table":
            table_text = output.format_table_for_terminal(rows, can_drop_columns=not metrics)
            sections.append(f"{escape_control_characters(title)}\n{table_text}")
        else:
            sections.append(output.format_captioned_table(title, rows, output_format))
    print("\n\n".join(sections))


def print_live_runs(db: Database, output_format: str) -> None:
    output.print_rows(db.overview.list_live_runs(), output_format, _format_live_runs)


def _format_live_runs(rows: Rows) -> str:
    headers = [_LIVE_RUN_HEADERS.get(column, column) for column in rows.columns]
    return output.format_table(headers, rows.values)


def format_explanation(rows: Rows, interaction_noun: str) -> str:
    hidden_columns = {"score", "rank"}
    if interaction_noun != "ratings":
        hidden_columns.add("rating")
    visible_columns = [column for column in rows.columns if column not in hidden_columns]
    return format_response(rows.select_columns(*visible_columns))


def format_response(rows: Rows) -> str:
    """Format `rows` as a table, without the optional columns whose values are all empty."""
    visible_columns = [
        column
        for column in rows.columns
        if column not in _OPTIONAL_RESPONSE_COLUMNS or any(rows.get_column(column))
    ]
    return output.format_table(visible_columns, rows.select_columns(*visible_columns).values)
