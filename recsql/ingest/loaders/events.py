"""Appends staged rows to the event log."""

from dataclasses import replace
from typing import Any

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest.column_roles import FILE_ORDER
from recsql.ingest.loaders import erasure_filter, keys, load_warnings, overlaps
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import plausibility
from recsql.ingest.parsing.staging import WEIGHT_COLUMNS, StagedEvents
from recsql.ingest.source_profiles import SourceProfile, create_feedback_type_error
from recsql.ingest.summary import EventOrder, IngestSummary
from recsql.store import negative_events
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

# Attributes of StagedEvents that are also IngestSummary fields and record_batch.sql parameters.
_STAGED_COUNT_NAMES = (
    "n_rows",
    "n_rejected",
    "n_anonymous",
    "n_no_item",
    "n_no_purchase",
    "n_erased",
)
# The all-NULL column of keyed_events.sql, which replaces a column that is not staged.
_ABSENT_COLUMN = "_absent"


def load_events(
    session: Session,
    staged: StagedEvents,
    profile: SourceProfile,
    append: bool,
    is_only_source: bool,
) -> IngestSummary:
    """Store the rows of `staged` that are not already stored, as a new batch.

    Args:
        append: If false, a database that has events accepts only a repeat of an earlier source.
        is_only_source: False if the ingest has several sources, each of which may be a subset of
            the stored events.
    """
    options = profile.options
    log_state = session.fetch_record("ingest/loaders/events/log_state")
    batch = log_state["last_batch"]
    is_first_batch = batch is None
    unrated_value = log_state["unrated_value"] if options.unrated is None else options.unrated
    if log_state["is_implicit"] not in (None, options.implicit):
        raise create_feedback_type_error(log_state["is_implicit"])
    staged = erasure_filter.remove_erased_rows(session, staged, profile)
    counts: dict[str, Any] = {name: getattr(staged, name) for name in _STAGED_COUNT_NAMES}
    summary = IngestSummary(
        staged.source,
        load_warnings.describe_columns(staged),
        order=_get_event_order(staged, options),
        is_implicit=options.implicit,
    )
    if not staged.n_valid:
        log_warning(f"{staged.source} has no {options.row_noun}s to add.")
        return replace(summary, **counts)

    value_ranges = session.fetch_record(
        "ingest/loaders/events/value_ranges", staged=staged.rows, unrated=unrated_value
    )
    if value_ranges["min_rating"] is None and is_first_batch:
        raise InputError(f"{staged.source} has no ratings: every row is marked as unrated.")
    if options.implicit:
        value_ranges |= {"min_rating": None, "max_rating": None}
        plausibility.check_kinds(session, staged, options)
    elif (is_first_batch or append) and _is_scale_widened(log_state, value_ranges):
        plausibility.check_ratings(session, staged, options, unrated_value)
    session.run("ingest/loaders/strip_float_suffixes", spellings=staged.id_mapping)
    id_counts = session.fetch_record(
        "ingest/loaders/id_counts", staged=staged.rows, spellings=staged.id_mapping
    )

    incoming = _build_keyed_query(session, staged, options, unrated_value)
    duplicate_count = 0
    if not is_first_batch:
        duplicate_count = overlaps.delete_duplicates(
            session, staged, incoming, options, value_ranges
        )
        if not (append or _is_repeated_source(staged, duplicate_count, log_state, is_only_source)):
            raise InputError(
                f"The database already holds other {options.row_noun}s than {staged.source}. "
                "Add to them with `append=True`, or give `path` a new path."
            )
        if options.implicit and not staged.is_timed:
            load_warnings.warn_untimed_overlap(session, staged, duplicate_count)
    counts["n_already_stored"] = duplicate_count

    if duplicate_count == staged.n_valid:
        load_warnings.warn_already_stored(staged, options, summary.order)
    else:
        batch = keys.allocate_batch(session)
        counts, tied_count = _write_batch(
            session, staged, profile, incoming, batch, unrated_value, counts
        )
        load_warnings.warn_event_order(session, staged, options, summary.order, tied_count)
        _warn_rating_scale(session, options, unrated_value, log_state, value_ranges)
        if not staged.is_live:
            load_warnings.warn_suspicious_ids(session, staged)
        if options.implicit and is_first_batch:
            load_warnings.warn_unweighted_events(staged, options)
    if staged.skipped:
        staged.skipped.store_rejects(session, batch)
    return replace(summary, **value_ranges, **counts, **id_counts)


def _is_repeated_source(
    staged: StagedEvents, duplicate_count: int, log_state: dict[str, Any], is_only_source: bool
) -> bool:
    """Return whether `staged` repeats an earlier source or the entire event log."""
    if duplicate_count != staged.n_valid:
        return False
    if not is_only_source:
        return True
    stored_sizes = (*log_state["batch_sizes"], log_state["n_current"], log_state["n_pairs"])
    # After an erasure, the filtered source is smaller than its original batch.
    source_sizes = {staged.n_valid, staged.n_valid + staged.n_erased}
    return not source_sizes.isdisjoint(stored_sizes)


def _build_keyed_query(
    session: Session, staged: StagedEvents, options: ReadOptions, unrated_value: float | None
) -> SqlQuery:
    """Return a query of the staged rows as events. It omits rows whose ids have no keys yet."""
    is_file_order = _get_event_order(staged, options) == "file"
    first_timestamp_us = session.fetch_value(
        "ingest/loaders/events/first_untimed_timestamp", is_file_order=is_file_order
    )
    weight_columns = {
        f"{name}_column": name if staged.is_weighted else _ABSENT_COLUMN for name in WEIGHT_COLUMNS
    }
    return SqlQuery(
        "ingest/loaders/events/keyed_events",
        staged=staged.rows,
        id_mapping=staged.id_mapping,
        unrated=unrated_value,
        is_implicit=options.implicit,
        is_file_order=is_file_order,
        first_timestamp_us=first_timestamp_us,
        price_column="price" if "price" in staged.columns else _ABSENT_COLUMN,
        **weight_columns,
    )


def _write_batch(
    session: Session,
    staged: StagedEvents,
    profile: SourceProfile,
    incoming: SqlQuery,
    batch: int,
    unrated_value: float | None,
    staged_counts: dict[str, Any],
) -> tuple[dict[str, Any], int]:
    """Insert `incoming` and record it as `batch`.

    Return all row counts of the batch, and the number of ratings that lost a tie.
    """
    is_implicit = profile.options.implicit
    _insert_events(session, staged, incoming, batch)
    replaced_count = 0
    tied_count = 0
    if not is_implicit:
        replaced_count, tied_count = _supersede_ratings(session, batch)
    batch_counts = session.fetch_record(
        "ingest/loaders/events/record_batch",
        batch=batch,
        source=staged.source,
        is_implicit=is_implicit,
        unrated=unrated_value,
        reading=None if staged.is_live else profile.to_json(),
        is_live=staged.is_live,
        **staged_counts,
    )
    if is_implicit:
        _apply_negative_events(session, batch)
    return staged_counts | batch_counts | {"n_replaced": replaced_count}, tied_count


def _insert_events(session: Session, staged: StagedEvents, incoming: SqlQuery, batch: int) -> None:
    keys.insert_new_ids(session, "user", staged.select_ids("user"), batch=batch)
    keys.insert_new_ids(session, "item", staged.select_ids("item"), joined_after=None)
    query = "select * exclude (staged_row), $batch as batch from $incoming"
    # With events sorted by user, a query for one user skips most row groups.
    if not session.fetch_value("ingest/loaders/events/is_in_user_order", incoming=incoming):
        query += " order by user_key, item_key"
    session.run(f"insert into _store.events by name {query}", incoming=incoming, batch=batch)


def _apply_negative_events(session: Session, batch: int) -> None:
    """Apply dislikes and returns, and update each item's user count."""
    negative_events.update_cancellations(session, batch)
    repeat_candidates = session.create_temp_table("ingest/loaders/events/repeat_candidates")
    session.run("store/count_raters", events=Relation("_store.events"), suspects=repeat_candidates)


def _supersede_ratings(session: Session, batch: int) -> tuple[int, int]:
    """Mark all but each pair's latest rating as superseded, and update each item's user count.

    Return the number of superseded ratings of earlier batches, and the number that lost a tie.
    """
    repeat_candidates = session.create_temp_table("ingest/loaders/events/repeat_candidates")
    counts = {"n_replaced": 0, "n_tied": 0}
    if session.fetch_value("select count(*) from $users", users=repeat_candidates):
        superseded_ratings = session.create_temp_table(
            "ingest/loaders/events/superseded_ratings", repeat_candidates=repeat_candidates
        )
        counts = session.fetch_record(
            "ingest/loaders/events/mark_superseded", superseded=superseded_ratings, batch=batch
        )
    # Each pair now has one current rating, so no user's rows need deduplication.
    current_ratings = SqlQuery("select * from _store.events where superseded_in is null")
    no_users = SqlQuery("select user_key from _store.users where false")
    session.run("store/count_raters", events=current_ratings, suspects=no_users)
    return counts["n_replaced"], counts["n_tied"]


def _warn_rating_scale(
    session: Session,
    options: ReadOptions,
    unrated_value: float | None,
    log_state: dict[str, Any],
    value_ranges: dict[str, Any],
) -> None:
    if log_state["min_rating"] is not None and _is_scale_widened(log_state, value_ranges):
        stored_scale = f"{log_state['min_rating']:g} to {log_state['max_rating']:g}"
        log_warning(f"Some new ratings lie outside the earlier scale, {stored_scale}.")
    if unrated_value != options.unrated:
        message = f"As in an earlier ingest, {unrated_value:g} means seen but not rated."
        load_warnings.warn_once(session, "unrated", message)


def _get_event_order(staged: StagedEvents, options: ReadOptions) -> EventOrder:
    if staged.is_timed:
        return "time"
    return "file" if options.time_column == FILE_ORDER else "unknown"


def _is_scale_widened(log_state: dict[str, Any], value_ranges: dict[str, Any]) -> bool:
    """Return whether a staged rating is outside the range of the stored ratings."""
    if value_ranges["min_rating"] is None:
        return False
    if log_state["min_rating"] is None:
        return True
    return bool(
        value_ranges["min_rating"] < log_state["min_rating"]
        or value_ranges["max_rating"] > log_state["max_rating"]
    )
