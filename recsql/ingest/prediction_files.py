"""Reads an external tool's predictions or ranked lists, and validates them against stored ids."""

import reprlib
from dataclasses import dataclass
from typing import Any

from recsql.common.errors import InputError
from recsql.ingest.prediction_options import VALUE_ROLES, PredictionFileOptions
from recsql.ingest.readers import fields, open_source, tables
from recsql.ingest.readers.tables import Table
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation


@dataclass(frozen=True)
class PredictionFile:
    name: str
    # A key of VALUE_ROLES, and the name of the column with that role.
    value_role: str
    column: str
    # The rows of sql/ingest/prediction_files/keyed_rows.sql.
    rows: Relation


def read_prediction_file(
    session: Session, source: Any, options: PredictionFileOptions
) -> PredictionFile:
    """Read `source` into a temporary table. Raise InputError for its first invalid row."""
    roles = options.get_roles()
    with tables.create_temp_directory() as temp_directory:
        table = open_source.open_source(
            source, roles, temp_directory, options.encoding, options.sheet
        )
        fields.define_parsing_macros(session)
        source_fields = fields.select_fields(session, table, roles)
        matched_roles = [name for name in VALUE_ROLES if name in source_fields.positions]
        if not (options.value_role or (matched_roles and tables.has_header(table))):
            raise InputError(
                f"{table.name} has no column called prediction, rank or score. Select the value "
                "column with `prediction_column`, `rank_column` or `score_column`."
            )
        value_role = matched_roles[0]
        raw_rows = session.create_temp_table(
            "ingest/prediction_files/raw_rows",
            role_fields=source_fields.role_query,
            value_role=value_role,
        )
    id_mapping = session.create_temp_table("ingest/parsing/ids", staged=raw_rows)
    session.run("ingest/loaders/strip_float_suffixes", spellings=id_mapping)
    keyed_rows = session.create_temp_table(
        "ingest/prediction_files/keyed_rows", raw_rows=raw_rows, id_mapping=id_mapping
    )
    session.drop_temp_table(raw_rows)
    _validate_rows(session, table, keyed_rows, value_role)
    value_column = source_fields.columns_by_role[value_role]
    return PredictionFile(table.name, value_role, value_column, keyed_rows)


def _validate_rows(session: Session, table: Table, keyed_rows: Relation, value_role: str) -> None:
    errors = session.run(
        "ingest/prediction_files/first_error", keyed_rows=keyed_rows, is_rank=value_role == "rank"
    )
    if not errors:
        return
    error = errors.to_records()[0]
    row_label = table.row_label
    cause = _describe_error(error, value_role, row_label)
    message = f"{table.name}, {row_label} {error['line']}: {cause}."
    if error["error_count"] > 1:
        message += f" {error['error_count']:,} {row_label}s are invalid in total."
    raise InputError(f"{message} Nothing was changed.")


def _describe_error(error: dict[str, Any], value_role: str, row_label: str) -> str:
    """Return the cause of `error`, a row of first_error.sql, as a clause."""
    user_id = reprlib.repr(error["user_text"] or "")
    item_id = reprlib.repr(error["item_text"] or "")
    value = reprlib.repr(error["value_text"] or "")
    causes = {
        "malformed_row": f"it {error['problem']}",
        "unknown_user": f"the database has no user {user_id}",
        "unknown_item": f"the database has no item {item_id}",
        "invalid_number": f"the {value_role} {value} is not a number",
        "invalid_rank": f"the rank {value} is not a whole number from 0 to a billion",
        "duplicate_item": (
            f"user {user_id} already has the item {item_id}, in {row_label} {error['item_line']}"
        ),
        "duplicate_rank": (
            f"user {user_id} already has the rank {value}, in {row_label} {error['rank_line']}"
        ),
    }
    return causes[error["error_type"]]
