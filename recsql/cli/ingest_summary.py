"""Formats an ingest's summary as text."""

from recsql.common.messages import escape_control_characters
lazy from recsql.ingest.summary import IngestSummary

_LABEL_WIDTH = 9


def format_ingest_summary(summary: IngestSummary) -> str:
    """Return one labeled line for each non-empty field of `summary`."""
    fields = {"source": summary.source, "encoding": summary.encoding}
    if summary.columns:
        fields["columns"] = summary.columns
        fields["rows"] = f"{summary.n_rows:,}: {_format_row_counts(summary)}"
    if summary.n_users:
        fields |= _describe_events(summary)
    if summary.goal:
        fields["goal"] = f"{', '.join(summary.goal)}: the other kinds are auxiliary events"
    if summary.n_titles:
        fields |= _describe_item_file(summary)
    if summary.n_described_users:
        fields["profiles"] = _describe_user_file(summary)
    if summary.batch is not None:
        fields["batch"] = str(summary.batch)
    lines = [*fields.items(), *(("outlier", outlier) for outlier in summary.outliers)]
    return "\n".join(
        f"{label:<{_LABEL_WIDTH}}{escape_control_characters(text)}" for label, text in lines if text
    )


def _describe_item_file(summary: IngestSummary) -> dict[str, str]:
    counts = f"{summary.n_titles:,}: {summary.n_new_items:,} new items"
    if summary.n_retired:
        counts += f", {summary.n_retired:,} others retired"
    return {
        "titles": counts,
        "added": ", ".join(summary.new_columns),
        "changed": ", ".join(summary.changed_columns),
    }


def _describe_user_file(summary: IngestSummary) -> str:
    parts = [f"{summary.n_described_users:,}: {summary.n_users_without_events:,} with no event"]
    if summary.new_user_columns:
        parts.append(f"added {', '.join(summary.new_user_columns)}")
    if summary.changed_user_columns:
        parts.append(f"changed {', '.join(summary.changed_user_columns)}")
    return "; ".join(parts)


def _format_row_counts(summary: IngestSummary) -> str:
    if summary.is_implicit:
        counts = {
            "events loaded": summary.n_loaded,
            "anonymous": summary.n_anonymous,
            "no purchase": summary.n_no_purchase,
        }
    else:
        counts = {
            "loaded": summary.n_loaded,
            "superseded": summary.n_superseded,
            "unrated": summary.n_unrated,
        }
    counts["rejected"] = summary.n_rejected
    optional_counts = {
        "dislikes or returns": summary.n_negative,
        "with no item": summary.n_no_item,
        "of erased users": summary.n_erased,
        "already stored": summary.n_already_stored,
    }
    counts |= {label: count for label, count in optional_counts.items() if count}
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())


def _describe_events(summary: IngestSummary) -> dict[str, str]:
    fields = {
        "users": f"{summary.n_users:,}, such as {summary.sample_user!r}",
        "items": f"{summary.n_items:,}, such as {summary.sample_item!r}",
    }
    if summary.n_replaced:
        fields["replaced"] = f"{summary.n_replaced:,} earlier ratings"
    if summary.min_rating is not None:
        fields["scale"] = f"{summary.min_rating:g} to {summary.max_rating:g}"
    fields["time"] = {
        "time": f"{summary.first_time} to {summary.last_time} UTC",
        "file": "file order",
        "unknown": "none: the order is unknown",
    }[summary.order]
    return fields
