"""Parses ratings or events into temporary tables, without modifying the database file."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import duckdb

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest.options import MAX_WEIGHT, ReadOptions
from recsql.ingest.parsing import bad_rows, dates, numbers
from recsql.ingest.parsing.bad_rows import SkippedRows
from recsql.ingest.parsing.scales import RatingBounds
from recsql.ingest.readers import fields
from recsql.ingest.readers.fields import SourceFields
from recsql.ingest.readers.tables import Table, has_header
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

_DEFAULT_BOUNDS = RatingBounds()
# Staged only for a source that has weights or kinds.
WEIGHT_COLUMNS = ("kind", "quantity", "weight")
_NUMERIC_ROLES = ("rating", "weight", "price")


@dataclass(frozen=True)
class StagedEvents:
    """The parsed rows of one source in temporary tables, and counts of the excluded rows."""

    source: str
    # The name of each role's column.
    columns: dict[str, str]
    unused_columns: list[str]
    time_format: dates.TimeFormat
    has_header: bool
    is_weighted: bool
    # The rows of sql/ingest/parsing/stage.sql.
    rows: Relation
    # The rows of sql/ingest/parsing/ids.sql.
    id_mapping: Relation
    # The number of rows in `rows`.
    n_valid: int
    # Whether `rows` still contains invalid rows.
    has_bad_rows: bool
    skipped: SkippedRows | None = None
    # Counts of events that were excluded from `rows`.
    n_anonymous: int = 0
    n_no_item: int = 0
    n_no_purchase: int = 0
    n_erased: int = 0
    # Warnings about prices that could not be parsed.
    warnings: tuple[str, ...] = ()
    # Whether the rows came from a server's spool.
    is_live: bool = False
    # The source's unparsed fields, by role. None for a spool.
    raw_fields: SqlQuery | None = None

    @property
    def n_rows(self) -> int:
        n_excluded = self.n_anonymous + self.n_no_item + self.n_no_purchase + self.n_erased
        return self.n_valid + self.n_rejected + n_excluded

    @property
    def n_rejected(self) -> int:
        return self.skipped.n_rows if self.skipped else 0

    @property
    def is_timed(self) -> bool:
        return self.time_format.kind != "none"

    def select_ids(self, role: str) -> SqlQuery:
        return SqlQuery(
            "select id from $id_mapping where role = $role", id_mapping=self.id_mapping, role=role
        )

    def drop_tables(self, session: Session) -> None:
        session.drop_temp_table(self.rows)
        session.drop_temp_table(self.id_mapping)


@dataclass(frozen=True)
class _EventParser:
    """A source's fields, with the settings needed to parse them."""

    table: Table
    source_fields: SourceFields
    options: ReadOptions
    bounds: RatingBounds
    time_format: dates.TimeFormat
    # By numeric role. While this is None, only numbers that need no separator setting are parsed.
    decimal_separators: dict[str, str] | None = None

    @property
    def has_price(self) -> bool:
        if self.decimal_separators is None:
            return "price" in self.source_fields.columns_by_role
        return "price" in self.decimal_separators

    def build_query(self) -> SqlQuery:
        options = self.options
        columns_by_role = self.source_fields.columns_by_role
        separators = self.decimal_separators or {}
        requires_valid_price = self.decimal_separators is None or bool(options.price_column)
        return SqlQuery(
            "ingest/parsing/parse",
            role_fields=self.source_fields.role_query,
            is_implicit=options.implicit,
            time_kind=self.time_format.kind,
            time_patterns=list(self.time_format.patterns),
            min_rating=self.bounds.low,
            max_rating=self.bounds.high,
            unrated=self.bounds.unrated,
            has_weight="weight" in columns_by_role,
            has_kind="kind" in columns_by_role,
            has_price=self.has_price,
            requires_valid_price=self.has_price and requires_valid_price,
            max_weight=MAX_WEIGHT,
            kinds=list(options.weights_by_kind),
            kind_weights=list(options.weights_by_kind.values()),
            rating_separator=separators.get("rating"),
            weight_separator=separators.get("weight"),
            price_separator=separators.get("price"),
        )


def stage_ratings(
    session: Session,
    table: Table,
    options: ReadOptions,
    bounds: RatingBounds = _DEFAULT_BOUNDS,
    *,
    date_order: str | None = None,
    allow_empty: bool = False,
) -> StagedEvents:
    """Parse `table` into temporary tables. An invalid row raises, unless `skip_bad_rows` is set.

    Args:
        session: The session that owns the temporary tables.
        table: The source, with one row per rating or event.
        options: The column, format and error handling options.
        bounds: The range of valid ratings.
        date_order: The date order of an earlier source, used if this one's dates are ambiguous.
        allow_empty: Whether to accept a source that has neither valid nor rejected rows.
    """

    def parse_fields(source_fields: SourceFields) -> tuple[StagedEvents, _EventParser]:
        time_format = _detect_time_format(session, table, source_fields, options, date_order)
        parser = _EventParser(table, source_fields, options, bounds, time_format)
        staged = _stage_rows(session, parser)
        if staged.has_bad_rows:
            # The rows may be valid, but contain formatted numbers such as 1.200 or $5.
            staged.drop_tables(session)
            separators, warnings = _detect_decimal_separators(session, parser)
            parser = replace(parser, decimal_separators=separators)
            staged = replace(_stage_rows(session, parser), warnings=warnings)
        return staged, parser

    fields.define_parsing_macros(session)
    staged = _try_native_reader(session, table, parse_fields)
    if staged is None:
        staged, parser = parse_fields(fields.select_fields(session, table, options.get_roles()))
        if staged.has_bad_rows:
            rejects = _collect_rejects(session, parser)
            skipped = bad_rows.handle_rejects(session, rejects, table, options)
            staged = _delete_bad_rows(session, replace(staged, skipped=skipped))
    if not staged.n_valid and (staged.n_rejected or not allow_empty):
        raise _create_empty_source_error(staged, options)
    for warning in staged.warnings:
        log_warning(warning)
    return staged


def _create_empty_source_error(staged: StagedEvents, options: ReadOptions) -> InputError:
    counts_by_reason = {
        "unreadable": staged.n_rejected,
        "anonymous": staged.n_anonymous,
        "without an item": staged.n_no_item,
        "no purchase": staged.n_no_purchase,
    }
    message = f"{staged.source} has no {options.row_noun}s"
    if reasons := [reason for reason, count in counts_by_reason.items() if count]:
        message += f": every row is {' or '.join(reasons)}"
    return InputError(f"{message}.")


def _try_native_reader(
    session: Session,
    table: Table,
    parse_fields: Callable[[SourceFields], tuple[StagedEvents, _EventParser]],
) -> StagedEvents | None:
    """Stage a well-formed file with DuckDB's CSV reader. Return None if any row is invalid."""
    source_fields = fields.select_fields_natively(table)
    if source_fields is None:
        return None
    try:
        staged, _ = parse_fields(source_fields)
    except duckdb.InvalidInputException, duckdb.ConversionException:
        return None
    # Concatenated files repeat the header among the data rows.
    if staged.has_bad_rows or session.run(
        "select 1 from $id_mapping where role = 'user' and id = $user_column",
        id_mapping=staged.id_mapping,
        user_column=source_fields.columns_by_role["user"],
    ):
        staged.drop_tables(session)
        return None
    return staged


def _detect_time_format(
    session: Session,
    table: Table,
    source_fields: SourceFields,
    options: ReadOptions,
    date_order: str | None,
) -> dates.TimeFormat:
    if "time" not in source_fields.columns_by_role:
        return dates.UNTIMED
    may_be_counts = options.implicit and not (
        has_header(table) or options.time_column or options.weight_column not in (None, "none")
    )
    return dates.detect_time_format(
        session,
        source_fields.role_query,
        table.name,
        date_format=options.date_format,
        may_be_counts=may_be_counts,
        previous_date_order=date_order,
    )


def _profile_numeric_roles(
    session: Session, source_fields: SourceFields
) -> dict[str, numbers.NumberProfile]:
    text_columns = ", ".join(f"{role}_text" for role in _NUMERIC_ROLES)
    distinct_rows = SqlQuery(
        f"select distinct {text_columns} from $role_fields", role_fields=source_fields.role_query
    )
    field_rows = SqlQuery(
        f"select unnest([0, 1, 2]) as place, unnest([{text_columns}]) as cell from $distinct_rows",
        distinct_rows=distinct_rows,
    )
    profiles = numbers.profile_columns(session, field_rows)
    if not profiles:
        return {}
    return {
        role: profiles[index]
        for index, role in enumerate(_NUMERIC_ROLES)
        if role in source_fields.columns_by_role
    }


def _detect_decimal_separators(
    session: Session, parser: _EventParser
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return each numeric role's decimal separator, and warnings about optional prices."""
    table = parser.table
    options = parser.options
    profiles = _profile_numeric_roles(session, parser.source_fields)
    file_separator = numbers.infer_file_separator(profiles.values(), table)
    if any(
        profile.ambiguous_example and not profile.decimal_separators
        for profile in profiles.values()
    ):
        sample_profiles = numbers.profile_sample_rows(session, table)
        file_separator = numbers.infer_file_separator(sample_profiles, table) or file_separator
    separators = {}
    warnings = []
    for role, profile in profiles.items():
        is_optional = role == "price" and not options.price_column
        column_name = parser.source_fields.columns_by_role[role]
        try:
            separators[role] = numbers.resolve_decimal_separator(
                column_name, profile, file_separator, options.decimal
            )
        except InputError as error:
            if not is_optional:
                raise InputError(f"{table.name}: {error}") from None
            warnings.append(f"The prices in {table.name} are not loaded. {error}")
        if is_optional and profile.non_numeric_example:
            warnings.append(
                f"In {table.name}, prices such as {profile.non_numeric_example!r} are stored "
                "as NULL."
            )
    return separators, tuple(warnings)


def _stage_rows(session: Session, parser: _EventParser) -> StagedEvents:
    table = parser.table
    options = parser.options
    columns_by_role = dict(parser.source_fields.columns_by_role)
    if options.kind_weights and "kind" not in columns_by_role:
        raise InputError(
            f"{table.name} has no kind column for `kind_weights`. Specify it with `kind_column`."
        )
    is_weighted = "weight" in columns_by_role or "kind" in columns_by_role
    excluded_columns = [] if is_weighted else list(WEIGHT_COLUMNS)
    if not options.implicit:
        excluded_columns.append("missing_id")
    if not parser.has_price:
        excluded_columns.append("price")
        columns_by_role.pop("price", None)
    rows = session.create_temp_table(
        "ingest/parsing/stage",
        parsed=parser.build_query(),
        time_kind=parser.time_format.kind,
        excluded_columns=excluded_columns,
    )
    n_anonymous = 0
    n_no_item = 0
    n_no_purchase = 0
    if options.implicit:
        n_anonymous = _delete_missing_ids(session, rows, "user")
        n_no_item = _delete_missing_ids(session, rows, "item")
    if is_weighted:
        n_no_purchase = int(session.fetch_value("ingest/parsing/delete_zero_weights", staged=rows))
    id_mapping = session.create_temp_table("ingest/parsing/ids", staged=rows)
    return StagedEvents(
        source=table.name,
        columns=columns_by_role,
        unused_columns=parser.source_fields.unused_columns,
        time_format=parser.time_format,
        has_header=has_header(table),
        is_weighted=is_weighted,
        rows=rows,
        id_mapping=id_mapping,
        n_anonymous=n_anonymous,
        n_no_item=n_no_item,
        n_no_purchase=n_no_purchase,
        raw_fields=parser.source_fields.role_query,
        **session.fetch_record("ingest/parsing/staged_counts", staged=rows, id_mapping=id_mapping),
    )


def _delete_missing_ids(session: Session, rows: Relation, role: str) -> int:
    """Delete the `rows` that have no id for `role`, and return their count."""
    statement = "delete from $staged where missing_id = $role"
    return int(session.fetch_value(statement, staged=rows, role=role))


def _collect_rejects(session: Session, parser: _EventParser) -> Relation:
    columns_by_role = parser.source_fields.columns_by_role
    return session.create_temp_table(
        "ingest/parsing/rejects",
        parsed=parser.build_query(),
        time_kind=parser.time_format.kind,
        out_of_bounds_reason=parser.bounds.error_reason,
        roles=list(columns_by_role),
        column_names=list(columns_by_role.values()),
    )


def _delete_bad_rows(session: Session, staged: StagedEvents) -> StagedEvents:
    session.run(
        "delete from $staged where rating is null or _id(user_text) || _id(item_text) is null",
        staged=staged.rows,
    )
    session.drop_temp_table(staged.id_mapping)
    id_mapping = session.create_temp_table("ingest/parsing/ids", staged=staged.rows)
    counts = session.fetch_record(
        "ingest/parsing/staged_counts", staged=staged.rows, id_mapping=id_mapping
    )
    return replace(staged, id_mapping=id_mapping, **counts)
