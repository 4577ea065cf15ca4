"""The row counts and statistics that an ingest reports."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, Literal

# What orders the events: timestamps, row order in the file, or nothing.
EventOrder = Literal["time", "file", "unknown"]


@dataclass(frozen=True)
class IngestSummary:
    """The result of an ingest. `n_rows` is the sum of the ten counts that follow it."""

    source: str
    columns: str = ""
    min_rating: float | None = None
    max_rating: float | None = None
    first_time: datetime | None = None
    last_time: datetime | None = None
    n_rows: int = 0
    n_loaded: int = 0
    n_superseded: int = 0
    n_unrated: int = 0
    n_rejected: int = 0
    n_already_stored: int = 0
    n_anonymous: int = 0
    n_no_item: int = 0
    n_no_purchase: int = 0
    # Dislikes and returns.
    n_negative: int = 0
    # Rows of erased users that predate the erasure.
    n_erased: int = 0
    # Ratings from earlier ingests that this one superseded.
    n_replaced: int = 0
    # Items in the item file, the new ones among them, and the items that it retired.
    n_titles: int = 0
    n_new_items: int = 0
    n_retired: int = 0
    # The item file's new columns, and those in which a stored value or the type changed.
    new_columns: tuple[str, ...] = ()
    changed_columns: tuple[str, ...] = ()
    # Users in the user file, those without events, and its new and changed columns.
    n_described_users: int = 0
    n_users_without_events: int = 0
    new_user_columns: tuple[str, ...] = ()
    changed_user_columns: tuple[str, ...] = ()
    n_users: int = 0
    n_items: int = 0
    # The ids of the first row.
    sample_user: str | None = None
    sample_item: str | None = None
    order: EventOrder = "time"
    # Each text file that is not UTF-8, with a decoded sample.
    encoding: str | None = None
    is_implicit: bool = False
    # The event kinds that models predict. Empty means all kinds.
    goal: tuple[str, ...] = ()
    # One message per outlier: timestamps far from the rest, or a user who may be a bot.
    outliers: tuple[str, ...] = ()
    # The last batch created, as `drop(ingest=)` accepts it, or None if nothing was new.
    batch: int | None = None


def merge_summaries(summaries: Sequence[IngestSummary]) -> IngestSummary:
    """Merge the summaries of several sources. The caller must recount `n_users` and `n_items`."""

    def collect_values(field_name: str) -> list[Any]:
        values = (getattr(summary, field_name) for summary in summaries)
        return [value for value in values if value is not None]

    aggregates: dict[str, Any] = {}
    for field in fields(IngestSummary):
        if field.name.startswith("n_"):
            aggregates[field.name] = sum(collect_values(field.name))
    for field_name in ("min_rating", "first_time"):
        aggregates[field_name] = min(collect_values(field_name), default=None)
    for field_name in ("max_rating", "last_time"):
        aggregates[field_name] = max(collect_values(field_name), default=None)
    largest_summary = max(summaries, key=lambda summary: summary.n_users)
    return replace(largest_summary, source=", ".join(collect_values("source")), **aggregates)
