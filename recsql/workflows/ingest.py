"""Ingests event sources, an item file and a user file in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from recsql.common.errors import InputError, OptionError
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.common.resource_limits import ResourceLimits
from recsql.ingest.loaders import (
    consistency,
    detail_checks,
    detail_history,
    events,
    goal,
    item_file,
    load_warnings,
    outliers,
    user_file,
)
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import scales, staging
from recsql.ingest.parsing.dates import AmbiguousDatesError
from recsql.ingest.parsing.staging import StagedEvents
from recsql.ingest.readers import databases, locate, tables
from recsql.ingest.readers.databases import RemoteTable
from recsql.ingest.readers.tables import RowTable, Table, TypedTable
from recsql.ingest.source_profiles import ProfileHistory, SourceProfile
from recsql.ingest.summary import IngestSummary, merge_summaries
from recsql.production import deployments, scenario_sizes, scenarios
from recsql.splitting import split_writer
from recsql.splitting.split_writer import SplitPlan
from recsql.store import schema
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.connection import create_foreign_file_error
from recsql.store.engine.session import Session


@dataclass(frozen=True)
class _LocalSources:
    """The sources of one ingest, after downloading and unpacking."""

    events: list[Any]
    items: Any
    users: Any


@dataclass(frozen=True)
class _StagedSource:
    table: Table
    profile: SourceProfile
    staged: StagedEvents


@dataclass(frozen=True)
class _DetailTables:
    """The opened item and user files, each with its read options."""

    item_table: Table | None
    user_table: Table | None
    item_options: ReadOptions
    user_options: ReadOptions

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.item_table, self.user_table) if table]


def resolve_sources(
    file: DatabaseFile,
    source: Any,
    table: str | None,
    query: str | None,
    items: tuple[Any, str | None],
    users: tuple[Any, str | None],
) -> tuple[list[Any], Any, Any]:
    """Return the event sources, the item source and the user source that the arguments select.

    Tables and queries are read from the database that `source` names, or else from `file`.

    Args:
        source: One event source, a list or tuple of them, or None.
        items: The `items` and `items_query` arguments. At most one may be set.
        users: The `users` and `users_query` arguments. At most one may be set.
    """
    if isinstance(source, list | tuple):
        sources = list(source)
    else:
        sources = [] if source is None else [source]
    item_source, item_query = items
    user_source, user_query = users
    if item_source is not None and item_query is not None:
        raise OptionError("Give `items` or `items_query`, not both.")
    if user_source is not None and user_query is not None:
        raise OptionError("Give `users` or `users_query`, not both.")
    database = next(filter(None, map(databases.resolve_database, sources)), None)
    if database:
        if len(sources) > 1:
            raise OptionError("A database must be the only `source`.")
        if all(selector is None for selector in (table, query, item_query, user_query)):
            raise OptionError(
                f"{database.name} is a database. Select the data with `table`, `query`, "
                "`items_query` or `users_query`."
            )
        sources = []
    _reject_conflicting_sources(sources, table, query)
    if isinstance(database, Path) and file.exists and database.samefile(file.path):
        database = None

    def bind_database(typed_table: TypedTable) -> TypedTable | RemoteTable:
        return RemoteTable(database, typed_table) if database else typed_table

    if table is not None:
        sources = [bind_database(TypedTable(f"the table {table}", "table", table))]
    if query is not None:
        sources = [bind_database(TypedTable("the query", "query", query))]
    if item_query is not None:
        item_source = bind_database(TypedTable("the items query", "query", item_query))
    if user_query is not None:
        user_source = bind_database(TypedTable("the users query", "query", user_query))
    return sources, item_source, user_source


def ingest_sources(
    file: DatabaseFile,
    sources: Sequence[Any],
    items: Any,
    users: Any,
    append: bool,
    read_options: dict[str, Any],
    split_plan: SplitPlan | None = None,
) -> IngestSummary:
    """Load all sources into `file` in one transaction.

    Args:
        sources: The event sources. Each is a path, a DataFrame, a TypedTable or a RemoteTable.
        items: The item source, of the same types, or None.
        users: The user source, of the same types, or None.
        append: Whether the events may be added to a database that has other events.
        read_options: The keyword arguments of ReadOptions.
        split_plan: A split to create in the same transaction. If it fails, nothing is ingested.
    """
    options = ReadOptions(**read_options)
    has_other_changes = items is not None or users is not None or options.changes_settings
    if not sources and (split_plan or not has_other_changes):
        raise _create_source_count_error()
    has_internal_source = any(map(_is_internal_source, (*sources, items, users)))
    with tables.create_temp_directory() as temp_directory, track_progress("Ingesting"):
        local_sources = _fetch_sources(sources, items, users, temp_directory, file.limits)
        _validate_detail_options(options, local_sources)
        with file.write_or_create() as session:
            has_tables = schema.load_version(session, file.path) is not None
            if not (has_tables or has_internal_source or schema.is_blank(session)):
                raise create_foreign_file_error(file.path)
            history = ProfileHistory.load(session) if has_tables else ProfileHistory()
            bounds = scales.compute_bounds(session, options, append, has_tables)
            # Staging retries after errors, which would abort a transaction.
            staged_sources = _stage_sources(
                session, local_sources.events, options, history, bounds, append, temp_directory
            )
            details = _open_detail_tables(session, local_sources, options, history, temp_directory)
            with session.transaction():
                schema.upgrade_schema(session, file.path, adopt=has_internal_source)
                summary = _write_sources(session, staged_sources, details, options, history, append)
                if summary.n_loaded or summary.n_negative:
                    deployments.update_live_runs(session, file.limits.thread_count)
                if split_plan:
                    split_writer.create_split(session, split_plan)
                _validate_scenarios(session, details, options.accept_changes)
    opened_tables = [*(source.table for source in staged_sources), *details.tables]
    return replace(summary, encoding=_describe_encodings(opened_tables))


def _reject_conflicting_sources(sources: list[Any], table: str | None, query: str | None) -> None:
    """Raise if more than one of `sources`, `table` and `query` is set."""
    if sum([bool(sources), table is not None, query is not None]) <= 1:
        return
    # A mistyped database path also gets here, and its error is the more useful one.
    if sources and isinstance(sources[0], str | Path):
        locate.require_existing_path(Path(sources[0]).expanduser())
    raise _create_source_count_error()


def _create_source_count_error() -> OptionError:
    return OptionError("Give one source of ratings or events: `source`, `table` or `query`.")


def _is_internal_source(source: Any) -> bool:
    """Return whether `source` is a table or query of the target database itself."""
    return isinstance(source, TypedTable) and source.kind in ("table", "query")


def _create_subdirectory(temp_directory: Path) -> Path:
    return Path(mkdtemp(dir=temp_directory))


def _fetch_sources(
    sources: Sequence[Any], items: Any, users: Any, temp_directory: Path, limits: ResourceLimits
) -> _LocalSources:
    """Download and unpack the sources. This runs before the database is locked."""
    event_sources = []
    bundled_items = None
    for source in sources:
        local_source, item_path = _fetch_source(source, temp_directory, limits)
        event_sources.append(local_source)
        bundled_items = item_path or bundled_items
    if isinstance(items, RemoteTable):
        items, _ = _fetch_source(items, temp_directory, limits)
    if isinstance(users, RemoteTable):
        users, _ = _fetch_source(users, temp_directory, limits)
    return _LocalSources(event_sources, bundled_items if items is None else items, users)


def _fetch_source(
    source: Any, temp_directory: Path, limits: ResourceLimits
) -> tuple[Any, Path | None]:
    """Return `source` in a locally readable form, and the item file bundled with it, if any."""
    if isinstance(source, RemoteTable):
        return source.copy_to_parquet(_create_subdirectory(temp_directory), limits), None
    if not isinstance(source, str | Path):
        return source, None
    return locate.find_source_files(source, _create_subdirectory(temp_directory))


def _validate_detail_options(options: ReadOptions, sources: _LocalSources) -> None:
    requires_items = options.complete or (options.column_types and sources.users is None)
    if requires_items and sources.items is None:
        raise OptionError("`complete` and `column_types` are for an item file. Give `items`.")


def _stage_sources(
    session: Session,
    sources: Sequence[Any],
    options: ReadOptions,
    history: ProfileHistory,
    bounds: scales.RatingBounds,
    append: bool,
    temp_directory: Path,
) -> list[_StagedSource]:
    """Parse each event source into temporary tables, and add its profile to `history`."""

    def stage_source(source: Any) -> _StagedSource:
        source_directory = _create_subdirectory(temp_directory)
        table, profile = history.open_source(session, source, options, source_directory)
        staged = staging.stage_ratings(
            session,
            table,
            profile.options,
            bounds.apply_scale(profile.options.scale),
            date_order=profile.date_order,
            allow_empty=append or len(sources) > 1,
        )
        profile = replace(profile, date_order=staged.time_format.proven_order or profile.date_order)
        history.add_profile(profile)
        return _StagedSource(table, profile, staged)

    def try_stage_source(source: Any) -> _StagedSource | None:
        try:
            return stage_source(source)
        except AmbiguousDatesError:
            return None

    # A later source may disambiguate the date order of an earlier one, so those are retried.
    first_attempts = [try_stage_source(source) for source in sources]
    return [
        staged_source or stage_source(source)
        for staged_source, source in zip(first_attempts, sources, strict=True)
    ]


def _open_detail_tables(
    session: Session,
    sources: _LocalSources,
    options: ReadOptions,
    history: ProfileHistory,
    temp_directory: Path,
) -> _DetailTables:
    if history.profiles:
        options = replace(options, item_column=history.profiles[0].options.item_column)
    # `sheet` applies to the first source that is present: events, else items, else users.
    sheet = None if sources.events else options.sheet
    item_table = None
    if sources.items is not None:
        item_table = item_file.open_items(sources.items, options, temp_directory, sheet)
        sheet = None
    user_table = None
    if sources.users is not None:
        user_directory = _create_subdirectory(temp_directory)
        user_table = user_file.open_users(sources.users, options, user_directory, sheet)
    item_options, user_options = user_file.split_column_types(
        session, options, item_table, user_table
    )
    return _DetailTables(item_table, user_table, item_options, user_options)


def _write_sources(
    session: Session,
    sources: Sequence[_StagedSource],
    details: _DetailTables,
    options: ReadOptions,
    history: ProfileHistory,
    append: bool,
) -> IngestSummary:
    """Write the events, the settings, the items and the users, in that order."""
    is_new_file = not _get_latest_batch(session)
    if sources:
        # A published copy that ingests events diverges from its original.
        session.run("update _store.settings set is_copy = false where is_copy")
        summary = _load_event_sources(session, sources, append)
    else:
        source_names = ", ".join(table.name for table in details.tables)
        summary = IngestSummary(source_names, is_implicit=history.is_implicit)
    summary = goal.update_settings(
        session, options, summary, is_new_file, has_sources=bool(sources)
    )
    _set_repeats(session, options.repeats, summary)
    return _load_details(session, details, summary)


def _load_event_sources(
    session: Session, sources: Sequence[_StagedSource], append: bool
) -> IngestSummary:
    """Load each source as a separate batch, and return the merged summary."""
    previous_batch = _get_latest_batch(session)
    can_append = append or not previous_batch
    summaries = []
    for source in sources:
        # An empty database has nothing to compare with, and comparing id formats is slow.
        if can_append and session.run("select 1 from _store.items limit 1"):
            consistency.check_source(session, source.staged, source.profile)
        source_summary = events.load_events(
            session, source.staged, source.profile, can_append, is_only_source=len(sources) == 1
        )
        summaries.append(source_summary)
    summary = merge_summaries(summaries)
    if not (append or summary.n_users):
        row_noun = sources[0].profile.options.row_noun
        raise InputError(f"There are no {row_noun}s in {summary.source}.")
    summary = replace(summary, **_count_distinct_ids(session, sources))
    for source in sources:
        source.staged.drop_tables(session)
    new_batches = range(previous_batch + 1, _get_latest_batch(session) + 1)
    summary = replace(summary, batch=max(new_batches, default=None))
    if not summary.n_loaded:
        return summary
    return replace(summary, outliers=outliers.describe_outliers(session, new_batches))


def _count_distinct_ids(session: Session, sources: Sequence[_StagedSource]) -> dict[str, Any]:
    """Return `n_users` and `n_items` over all `sources`. Extends the first one's id mapping."""
    id_mapping = sources[0].staged.id_mapping
    for source in sources[1:]:
        session.run(
            "insert into $id_mapping from $source_ids",
            id_mapping=id_mapping,
            source_ids=source.staged.id_mapping,
        )
    return session.fetch_record("ingest/loaders/distinct_id_counts", id_mapping=id_mapping)


def _set_repeats(session: Session, repeats: bool | None, summary: IngestSummary) -> None:
    """Store the `repeats` setting. If it is None, warn about frequent repeats instead."""
    if repeats is None:
        if summary.is_implicit and summary.n_loaded:
            load_warnings.warn_frequent_repeats(session)
        return
    if repeats and not summary.is_implicit:
        raise OptionError(
            "`repeats` is for a file of clicks or purchases, which are read with `implicit=True`."
        )
    session.run(
        "update _store.settings set repeats = $repeats, is_repeats_chosen = true", repeats=repeats
    )
    if not summary.source:
        effect = "may include" if repeats else "exclude"
        log_warning(
            f"From now on, lists {effect} a user's seen items. Stored splits and runs are "
            "unchanged."
        )


def _load_details(
    session: Session, details: _DetailTables, summary: IngestSummary
) -> IngestSummary:
    """Load the item and user files, under the batch of this ingest's events if there is one."""
    loads = []
    if details.item_table is not None:
        event_batch = _get_latest_batch(session)
        summary, item_load = item_file.load_items(
            session, details.item_table, details.item_options, event_batch, summary
        )
        loads.append(item_load)
    if details.user_table is not None:
        summary, user_load = user_file.load_users(
            session, details.user_table, details.user_options, summary
        )
        if user_load:
            loads.append(user_load)
    return replace(summary, batch=detail_history.record_loads(session, loads, summary.batch))


def _validate_scenarios(session: Session, details: _DetailTables, accept_changes: bool) -> None:
    """Raise if the item or user file breaks a stored scenario or removes nearly all its items."""
    if details.tables:
        scenarios.validate_scenarios(session)
    if details.item_table is None or accept_changes:
        return
    for size in scenario_sizes.compare_sizes(session):
        removed_count = size.committed_count - size.pending_count
        threshold = detail_checks.NEARLY_ALL_FRACTION * size.committed_count
        if removed_count >= max(detail_checks.MIN_ROW_COUNT, threshold):
            raise detail_checks.create_error(
                details.item_table.name,
                f"leave the scenario {size.name} with {size.pending_count:,} of its "
                f"{size.committed_count:,} items",
            )


def _get_latest_batch(session: Session) -> int:
    """Return the highest event batch that is not dropped, or 0 if there is none."""
    query = "select max(batch) from _store.batches where dropped_in is null"
    return session.fetch_value(query) or 0


def _describe_encodings(opened_tables: Sequence[Table]) -> str | None:
    descriptions = [
        table.encoding_description
        for table in opened_tables
        if isinstance(table, RowTable) and table.encoding_description
    ]
    return "; ".join(descriptions) or None
