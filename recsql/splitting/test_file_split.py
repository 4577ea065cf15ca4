"""Selects the test events that test files list."""

from collections.abc import Sequence
from typing import NamedTuple

from recsql.common.errors import InputError
from recsql.splitting.methods import Fold, SplitSelection, SplitSettings, Splitter
from recsql.store.engine.sql_template import Relation, SqlQuery
from recsql.store.event_log import EventLog


class TestFile(NamedTuple):
    name: str
    digest: str
    # user_id, item_id, rating and moment. The last two are NULL if the file has none.
    rows: Relation
    # True if the file has no timestamps, and `time_column="none"` was not passed.
    lacks_timestamps: bool = False


def split_by_files(splitter: Splitter, log: EventLog, files: Sequence[TestFile]) -> SplitSelection:
    """Return a selection with one fold per file."""
    session = splitter.session
    folds = []
    is_last_per_user = True
    for file in files:
        _require_stored_events(splitter, file)
        test_events = session.create_temp_table(
            "splitting/test_file_events", file_rows=file.rows, events=splitter.events
        )
        if file.lacks_timestamps and log.repeats:
            _require_unambiguous_pairs(splitter, file, test_events)
        auxiliary_events = _select_auxiliary_events(splitter, file)
        time_range = session.fetch_record(
            "splitting/test_file_time_range",
            events=splitter.events,
            test_events=test_events,
            auxiliary_events=auxiliary_events,
            file_rows=file.rows,
        )
        train_end_us = time_range["train_end_us"]
        test_end_us = None if train_end_us is None else time_range["test_end_us"]
        folds.append(Fold(test_events, train_end_us, test_end_us, auxiliary_events))
        if not time_range["is_last_per_user"]:
            is_last_per_user = False
    settings: SplitSettings = {
        "files": [file.name for file in files],
        "digests": [file.digest for file in files],
        "folds": len(files),
    }
    if all(fold.train_end_us is not None for fold in folds):
        settings["validation"] = "global-time"
    elif is_last_per_user:
        settings["validation"] = "leave-last"
    return SplitSelection("file", settings, folds)


def _select_auxiliary_events(splitter: Splitter, file: TestFile) -> SqlQuery:
    """Return the auxiliary events that `file` lists. Only a row with a timestamp can match one."""
    if splitter.auxiliary_events is None:
        return SqlQuery("from $events where false", events=splitter.events)
    return SqlQuery(
        "splitting/test_file_events",
        file_rows=SqlQuery("from $file_rows where moment is not null", file_rows=file.rows),
        events=SqlQuery("from $events where is_timed", events=splitter.auxiliary_events),
    )


def _require_stored_events(splitter: Splitter, file: TestFile) -> None:
    unknown_rows = splitter.session.run(
        "splitting/test_file_unknown_row", file_rows=file.rows, source_events=splitter.events
    )
    if not unknown_rows:
        return
    [(user_id, item_id, timestamp, row_count)] = unknown_rows.values
    time_suffix = f" at {timestamp} UTC" if timestamp else ""
    raise InputError(
        f"{file.name} lists {row_count:,} rows that are not in the database, such as user "
        f"{user_id!r} on item {item_id!r}{time_suffix}. Add them with `ingest(append=True)`, "
        "with the same read options."
    )


def _require_unambiguous_pairs(splitter: Splitter, file: TestFile, test_events: Relation) -> None:
    """Raise InputError if a pair without a timestamp matches events at several timestamps."""
    pair_count = splitter.session.fetch_value("splitting/ambiguous_pairs", test_events=test_events)
    if pair_count:
        raise InputError(
            f"{file.name} has no times, and {pair_count:,} of its user-item pairs have events at "
            "several times. Add a time column, or name it with `time_column`. To hold out every "
            "event of each pair, which leaves no repeat to predict, use `time_column='none'`."
        )
