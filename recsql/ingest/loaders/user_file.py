"""Loads a user file: the attributes of users, with or without events."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest import column_roles
from recsql.ingest.column_roles import Role
from recsql.ingest.loaders import detail_checks, detail_history, details, erasure_filter
from recsql.ingest.loaders.detail_history import DetailLoad
from recsql.ingest.loaders.details import StagedDetails
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import bad_rows
from recsql.ingest.readers import fields, open_source
from recsql.ingest.readers.tables import RowTable, Table
from recsql.ingest.summary import IngestSummary
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

# Names such as customer_id take precedence, then id. A column named member or account may be an
# attribute.
_ID_ROLE = Role(
    "user",
    (
        f"(?=.+(id|code|no|nr|number|key)$)({column_roles.USER.patterns[0]})",
        f"(?=.+(id|code|no|nr|number|key)$)({column_roles.USER.patterns[2]})",
        "id",
        *column_roles.USER.patterns,
    ),
    option_prefix="users_id",
)


def open_users(source: Any, options: ReadOptions, temp_directory: Path, sheet: str | None) -> Table:
    roles = [_get_id_role(options)]
    table = open_source.open_source(source, roles, temp_directory, options.encoding, sheet)
    return replace(table, allows_short_rows=True) if isinstance(table, RowTable) else table


def load_users(
    session: Session, table: Table, options: ReadOptions, summary: IngestSummary
) -> tuple[IngestSummary, DetailLoad | None]:
    """Store a user file. Return `summary` with the user counts, and the load for the undo log.

    The load is None if the file contains only erased users.
    """
    staged, rejects, erased_count = _stage_users(session, table, options)
    skipped = bad_rows.handle_rejects(session, rejects, table, options)
    if skipped:
        log_warning(f"{table.name}: {skipped.n_rows:,} unreadable rows are kept in rejected_rows.")
    if erased_count:
        log_warning(f"{table.name}: {erased_count:,} rows of erased users are left out.")
    user_keys = session.create_temp_table(
        "ingest/loaders/users/keys", file_rows=staged.file_rows, rejects=rejects
    )
    id_matches = session.fetch_record("ingest/loaders/users/id_matches", keys=user_keys)
    if id_matches["n_listed"]:
        _validate_ids(table, staged.source_fields.columns_by_role["user"], id_matches, options)
    elif not erased_count:
        cause = ": every row is unreadable" if skipped else ""
        raise InputError(f"{table.name} has no users{cause}.")
    elif not skipped:
        return summary, None
    update = details.update_details(session, staged, user_keys, rejects)
    if not options.accept_changes:
        detail_checks.check_columns(session, table.name, update)
    summary = replace(
        summary,
        n_described_users=id_matches["n_listed"],
        n_users_without_events=id_matches["n_listed"] - id_matches["n_matched"],
        new_user_columns=update.new_columns,
        changed_user_columns=update.changed_columns,
    )
    return summary, detail_history.build_load(session, update, table.name, skipped)


def split_column_types(
    session: Session, options: ReadOptions, item_table: Table | None, user_table: Table | None
) -> tuple[ReadOptions, ReadOptions]:
    """Return options for the item file and the user file, each with its subset of `column_types`.

    A column that is in neither file goes to the item file, whose load reports it as an error.
    """
    if item_table is None or user_table is None:
        return options, options
    item_columns = _get_normalized_names(session, item_table)
    user_columns = _get_normalized_names(session, user_table)
    item_types = {}
    user_types = {}
    for name, kind in options.types_by_column.items():
        if name in user_columns:
            user_types[name] = kind
        if name in item_columns or name not in user_columns:
            item_types[name] = kind
    return replace(options, column_types=item_types), replace(options, column_types=user_types)


def _get_normalized_names(session: Session, table: Table) -> set[str]:
    return {" ".join(name.lower().split()) for name in fields.get_column_names(session, table)}


def _get_id_role(options: ReadOptions) -> Role:
    """Return the id role. By default it prefers the name in `user_column`."""
    if options.users_id_column is not None:
        return replace(_ID_ROLE, selector=str(options.users_id_column))
    if options.user_column is None:
        return _ID_ROLE
    preferred_name = column_roles.normalize_name(str(options.user_column))
    return replace(_ID_ROLE, patterns=(preferred_name, *_ID_ROLE.patterns))


def _stage_users(
    session: Session, table: Table, options: ReadOptions
) -> tuple[StagedDetails, Relation, int]:
    """Parse `table` into temporary tables, without the rows of erased users.

    Return the staged details, the rejected rows and the number of erased users' rows.
    """
    fields.define_parsing_macros(session)
    source = fields.materialize_table(session, table, [_get_id_role(options)])
    if len(source.fields.column_names) < 2:
        raise InputError(f"{table.name} has only ids, and no column that describes the users.")
    file_rows = session.create_temp_table(
        "ingest/loaders/users/rows", role_fields=source.fields.role_query
    )
    erased_count = session.fetch_value(
        "ingest/loaders/users/normalize_ids",
        file_rows=file_rows,
        erased=SqlQuery("ingest/loaders/erasure_filter/erased_ids", ids=file_rows),
    )
    field_values = details.unpivot_fields(session, source, file_rows)
    rejects = session.create_temp_table(
        "ingest/loaders/details/malformed_rows",
        file_rows=file_rows,
        id_column=source.fields.columns_by_role["user"],
    )
    erased_count += erasure_filter.delete_erased_rejects(session, rejects, profile=None)
    staged = details.stage_details(
        session, details.USERS, table, source.fields, file_rows, field_values, options
    )
    details.reject_invalid_values(session, staged, rejects)
    return staged, rejects, erased_count


def _validate_ids(
    table: Table, id_column: str, id_matches: dict[str, Any], options: ReadOptions
) -> None:
    """Raise InputError if the first user file matches no stored user: `id_column` may be wrong."""
    if id_matches["n_matched"] or id_matches["n_described"] or id_matches["stored_id"] is None:
        return
    if options.users_id_column is None and not options.accept_changes:
        raise InputError(
            f"None of the {id_matches['n_listed']:,} ids in {table.name} is a stored user: its "
            f"column {id_column!r} has {id_matches['listed_id']!r}, and the database has "
            f"{id_matches['stored_id']!r}. Name the column that holds the same ids with "
            "`users_id_column`. If they are all new users, give `accept_changes=True`."
        )
