"""Warnings about how a source was interpreted."""

from recsql.common.messages import log_warning
from recsql.ingest.column_roles import FILE_ORDER
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing.staging import StagedEvents
from recsql.ingest.summary import EventOrder
from recsql.store.engine.session import Session

# Placeholders for a missing value in exports. They load as ids, since some are real user names.
_NULL_PLACEHOLDERS = ["null", "none", "nan", "na", "n/a", "<na>"]
_MAX_LOGGED_COLUMNS = 5
_MIN_REPEAT_FRACTION = 0.1


def warn_once(session: Session, topic: str, message: str) -> None:
    """Log `message` unless an earlier ingest recorded `topic`, which is a stored key."""
    if not has_topic(session, topic):
        log_warning(message)
        record_topic(session, topic)


def has_topic(session: Session, topic: str) -> bool:
    query = "select count(*) from _store.batches where json_exists(reading, '/notes/' || $topic)"
    return bool(session.fetch_value(query, topic=topic))


def record_topic(session: Session, topic: str) -> None:
    session.run("ingest/loaders/warnings/record_topic", topic=topic)


def describe_columns(staged: StagedEvents) -> str:
    """Return the column of each role as text, such as "user: customer, item: sku"."""
    labels_by_role = dict(staged.columns)
    labels_by_role.pop("order", None)
    if time_of_day_column := labels_by_role.pop("clock", None):
        labels_by_role["time"] += f" and {time_of_day_column}"
    if not staged.is_timed:
        labels_by_role.pop("time", None)
    elif staged.time_format.description:
        labels_by_role["time"] += f" ({staged.time_format.description})"
    return ", ".join(f"{role}: {label}" for role, label in labels_by_role.items())


def warn_already_stored(staged: StagedEvents, options: ReadOptions, order: EventOrder) -> None:
    log_warning(f"The database already holds every {options.row_noun} of {staged.source}.")
    if order == "file":
        log_warning(f"Stored {options.row_noun}s keep their order. To change it, use a new file.")


def warn_suspicious_ids(session: Session, staged: StagedEvents) -> None:
    """Warn about ids that look like NULL placeholders, and about nearly identical ids."""
    placeholder_ids = session.run(
        "select distinct role, id from $id_mapping "
        "where list_contains($placeholders, lower(id)) order by all",
        id_mapping=staged.id_mapping,
        placeholders=_NULL_PLACEHOLDERS,
    )
    for role, placeholder_id in placeholder_ids.values:
        warn_once(
            session,
            f"{role} id {placeholder_id.replace('/', '')}",
            f"{placeholder_id!r} is taken as the id of one {role}. If it marks rows that have no "
            f"{role}, remove those and ingest into a new file.",
        )
    similar_ids = session.run("ingest/loaders/warnings/similar_ids", id_mapping=staged.id_mapping)
    for role, group_count, (first_id, second_id) in similar_ids.values:
        warn_once(
            session,
            f"similar {role} ids",
            f"Some {role} ids differ only by case, width or a trailing period or .0, such as "
            f"{first_id!r} and {second_id!r} ({group_count:,} in all). Ids are text, so they "
            f"remain distinct. If they mean the same {role}, normalize them and ingest into a new "
            "file.",
        )


def warn_event_order(
    session: Session, staged: StagedEvents, options: ReadOptions, order: EventOrder, tied_count: int
) -> None:
    """Warn about a missing or ambiguous time column, and about `tied_count` tied ratings."""
    if order == "unknown" and options.time_column is None:
        message = (
            f"{staged.source} has no time column, so the order of its rows is unknown. If the rows "
            "are chronological, ingest into a new file with `time_column='order'`."
        )
        if unused_columns := ", ".join(staged.unused_columns):
            message += f" If the time is in one of {unused_columns}, name it with `time_column`."
        warn_once(session, "no time column", message)
    if order == "time" and options.time_column == FILE_ORDER:
        time_column = staged.columns["time"]
        warn_once(
            session,
            "order column",
            f"The time is read from the column {time_column!r}. For file order, rename that "
            "column.",
        )
    if tied_count:
        tie_cause = "with the same timestamp" if order == "time" else "in unknown order"
        log_warning(f"{tied_count:,} ratings repeat a pair {tie_cause}. The higher one is used.")


def warn_unweighted_events(staged: StagedEvents, options: ReadOptions) -> None:
    if staged.is_weighted or options.weight_column or not staged.unused_columns:
        return
    column_names = " or ".join(staged.unused_columns[:_MAX_LOGGED_COLUMNS])
    log_warning(
        f"Every row has weight 1, regardless of {column_names}. "
        "To weight the events, see `weight_column` and `kind_column`."
    )


def warn_untimed_overlap(session: Session, staged: StagedEvents, duplicate_count: int) -> None:
    """Report whether a source without timestamps was treated as overlapping or as new."""
    overlap_message = (
        f"{staged.source} has no times. It repeats an earlier source or contains all stored "
        f"events, so {duplicate_count:,} of its events are taken as already stored."
    )
    if duplicate_count == staged.n_valid:
        # No topic is recorded, since repeating a source must not change the database.
        log_warning(overlap_message)
    elif duplicate_count:
        warn_once(session, "untimed overlap", overlap_message)
    else:
        warn_once(
            session,
            "untimed events",
            f"{staged.source} has no times. It neither repeats an earlier source nor contains all "
            "stored events, so all its events are taken as new.",
        )


def warn_frequent_repeats(session: Session) -> None:
    repeat_fraction = session.fetch_value("ingest/loaders/warnings/repeat_fraction")
    if repeat_fraction >= _MIN_REPEAT_FRACTION:
        warn_once(
            session,
            "repeats",
            f"{repeat_fraction:.0%} of the events repeat an item of the same user, but lists "
            "exclude seen items. `ingest(repeats=True)` includes them.",
        )
