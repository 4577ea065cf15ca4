"""Stores the selected test events as a split, or reuses an identical stored split."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from recsql.common.errors import OptionError, RecsqlError
from recsql.common.messages import log_warning
from recsql.splitting import test_file_split
from recsql.splitting.methods import EventTable, Fold, SplitOptions, SplitSelection, Splitter
from recsql.splitting.test_file_split import TestFile
from recsql.store import event_log, negative_events, splits, views
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery
from recsql.store.event_log import EventLog
from recsql.store.splits import Split

_INSERT_HIDDEN_QUERY = (
    "insert into _store.held_out by name "
    "select *, 'hidden' as role, $split_id as split_id from $events"
)


@dataclass(frozen=True)
class SplitPlan:
    name: str | None = None
    options: SplitOptions = field(default_factory=SplitOptions)
    # None means True for a per-user split of ratings, and False otherwise.
    is_filtered: bool | None = None
    test_files: Sequence[TestFile] = ()


def create_split(session: Session, plan: SplitPlan) -> list[Split]:
    """Store one split per fold, or reuse identical ones, and make the first current."""
    log = event_log.load_event_log(session)
    events = _select_source_events(session, log, None)
    splitter = _create_splitter(session, log, events)
    if plan.test_files:
        selection = test_file_split.split_by_files(splitter, log, plan.test_files)
    else:
        selection = splitter.split_by_options(plan.options)
    method = selection.method
    is_filtered = plan.is_filtered
    if is_filtered is None:
        is_filtered = method == "per-user" and not log.is_implicit
    definition = (method, selection.settings, is_filtered, log.repeats, log.funnel, log.batch)
    stored_splits = [split for split in splits.list_splits(session) if split.parent_id is None]
    for split in stored_splits:
        if split.definition == definition and plan.name in (None, split.family):
            log_warning(f"The split {split.family!r} is identical, so it is reused.")
            return splits.set_current_split(session, split.family)
    is_default = method == "per-user" or not (plan.options.method or plan.test_files)
    family = _resolve_name(plan.name, "default" if is_default else method, stored_splits)
    for fold_number, fold in enumerate(selection.folds, 1):
        name = family if len(selection.folds) == 1 else f"{family}/{fold_number}"
        split_id = _insert_split(session, log, selection, name, family, is_filtered, parent_id=None)
        _hold_out_events(session, split_id, log, events, fold, is_filtered)
    views.sync_splits(session)
    return splits.set_current_split(session, family)


def get_or_create_validation_split(session: Session, parent: Split) -> Split:
    """Return a split of the training set of `parent`, made with its `validation_settings`."""
    name = f"{parent.name}/validation"
    if not any(split.name == name for split in splits.list_splits(session)):
        is_implicit = event_log.load_event_log(session).is_implicit
        log = EventLog(parent.batch, is_implicit, parent.repeats, parent.funnel)
        settings = parent.validation_settings
        events = _select_source_events(session, log, parent.split_id)
        splitter = _create_splitter(session, log, events)
        selection = splitter.split_by_method(settings.pop("method"), settings)
        split_id = _insert_split(
            session, log, selection, name, parent.family, parent.is_filtered, parent.split_id
        )
        [fold] = selection.folds
        _hold_out_events(session, split_id, log, events, fold, parent.is_filtered)
    return next(split for split in splits.list_splits(session) if split.name == name)


def _select_source_events(session: Session, log: EventLog, parent_id: int | None) -> EventTable:
    events = SqlQuery("splitting/source_events", batch=log.batch, parent_id=parent_id)
    if log.is_implicit:
        return session.create_temp_table(
            "splitting/merge_simultaneous_events", events=events, funnel=log.funnel
        )
    return SqlQuery("select * exclude (kind) from $events", events=events)


def _create_splitter(session: Session, log: EventLog, events: EventTable) -> Splitter:
    if log.funnel:
        return Splitter.from_funnel_events(session, events)
    return Splitter(session, events, log.is_implicit)


def _resolve_name(name: str | None, default_stem: str, stored_splits: Sequence[Split]) -> str:
    """Validate `name` or, if it is None, generate an unused one from `default_stem`."""
    if name is None:
        return splits.generate_unique_name(default_stem, stored_splits)
    if not name.strip() or "/" in name:
        raise OptionError("`name` can't be empty or contain '/', which precedes a fold number.")
    if any(split.family == name for split in stored_splits):
        raise RecsqlError(
            f"The split {name!r} exists, with other settings or data, and splits never change. "
            f"Choose another `name`, or select it with `use_split({name!r})`."
        )
    return name


def _insert_split(
    session: Session,
    log: EventLog,
    selection: SplitSelection,
    name: str,
    family: str,
    is_filtered: bool,
    parent_id: int | None,
) -> int:
    """Insert a row into `_store.splits`, and return its `split_id`."""
    split_id: int = session.fetch_value(
        "splitting/insert_split",
        name=name,
        family=family,
        parent_id=parent_id,
        method=selection.method,
        settings=json.dumps(selection.settings),
        is_filtered=is_filtered,
        repeats=log.repeats,
        funnel=log.funnel,
        batch=log.batch,
    )
    return split_id


def _hold_out_events(
    session: Session,
    split_id: int,
    log: EventLog,
    events: EventTable,
    fold: Fold,
    is_filtered: bool,
) -> None:
    """Store the test events and the hidden events of `fold`, and the counts per item."""
    test_events = fold.test_events
    if log.funnel:
        test_events = session.create_temp_table("from $events", events=test_events)
        hidden_events = fold.build_hidden_events_query(events, test_events)
        session.run(_INSERT_HIDDEN_QUERY, split_id=split_id, events=hidden_events)
        events = SqlQuery("splitting/visible_goal_events", events=events, split_id=split_id)
    elif (end_us := fold.test_end_us) is not None:
        later_events = SqlQuery("from $events where moment > $end_us", events=events, end_us=end_us)
        session.run(_INSERT_HIDDEN_QUERY, split_id=split_id, events=later_events)
        events = SqlQuery("from $events where moment <= $end_us", events=events, end_us=end_us)
    pairs = events
    if log.is_implicit:
        test_events = SqlQuery("splitting/mark_repeats", events=events, test_events=test_events)
        pairs = SqlQuery("splitting/distinct_pairs", split_id=split_id, batch=log.batch)
    counts = session.fetch_record(
        "splitting/insert_test_set",
        split_id=split_id,
        test_events=test_events,
        pairs=pairs,
        is_filtered=is_filtered,
    )
    _validate_counts(counts, log)
    negative_events.exclude_from_split(session, split_id, log, is_filtered)


def _validate_counts(counts: dict[str, Any], log: EventLog) -> None:
    if not (counts["n_train"] and counts["n_test"]):
        empty_partition = "test" if counts["n_train"] else "training"
        row_noun = "events" if log.is_implicit else "ratings"
        raise RecsqlError(
            f"This split would have no {empty_partition} {row_noun}. "
            "After `ingest()`, try `split()` with another `method`, or fit on all the data with "
            "`train(MODEL, all=True)`."
        )
    if counts["n_repeats"] == counts["n_test"] and not log.repeats:
        log_warning(
            "Every test event is a repeat, so no list of new items can be measured. "
            "To count repeats, ingest with `repeats=True`."
        )
    if not counts["n_kept_items"]:
        raise RecsqlError(
            "No item is in both the training and the test set, so nothing is left after "
            "filtering. Use `no_filter=True`, or more data."
        )
