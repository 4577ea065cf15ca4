"""Reverts a load of items or users from its undo log, as if it had never been applied.

A field that a later load has set keeps its value, and that load inherits the previous value.
"""

import json

from recsql.ingest.loaders import detail_history, details
from recsql.ingest.loaders.detail_history import COLUMN_PREFIX, ROW_FIELD, quote_literal
from recsql.ingest.loaders.details import EntityType
from recsql.ingest.parsing.detail_types import TEXT
from recsql.store import views
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, quote_identifier

_ENTITIES_BY_ROLE = {entity.role: entity for entity in (details.ITEMS, details.USERS)}
# A cast to these types would round or truncate a value of the wider type.
_WIDER_TYPES = {"BIGINT": "DOUBLE", "DATE": "TIMESTAMP"}


def revert_loads(session: Session, batch: int) -> list[str]:
    """Revert the item and user loads of `batch`, and return their source names."""
    loads = session.run(
        "select subject, source, previous_types from _store.detail_loads "
        "where batch = $batch order by subject",
        batch=batch,
    )
    for role, _, previous_types in loads.values:
        _revert_load(session, _ENTITIES_BY_ROLE[role], batch, json.loads(previous_types))
    if loads:
        detail_history.delete_load(session, batch)
        session.run("delete from _store.rejected_rows where batch = $batch", batch=batch)
        views.recreate_detail_views(session)
    return loads.get_column("source")


def _revert_load(
    session: Session, entity: EntityType, batch: int, previous_types: dict[str, str | None]
) -> None:
    load_key = {"batch": batch, "subject": entity.role}
    reverted_fields = session.create_temp_table(
        "ingest/loaders/detail_history/reverted_fields", **load_key
    )
    session.run(
        "ingest/loaders/detail_history/transfer_changes", reverted=reverted_fields, **load_key
    )
    restored_fields = session.create_temp_table(
        "select _key, field, previous_value from $reverted join $key_mapping using (detail_key) "
        "where next_batch is null",
        reverted=reverted_fields,
        key_mapping=detail_history.get_key_mapping(entity),
    )
    _restore_details(session, entity, batch, restored_fields, previous_types)
    if entity == details.ITEMS:
        session.run("ingest/loaders/detail_history/restore_items", restored=restored_fields)
    else:
        session.run("ingest/loaders/detail_history/release_user_keys")


def _restore_details(
    session: Session,
    entity: EntityType,
    batch: int,
    restored_fields: Relation,
    previous_types: dict[str, str | None],
) -> None:
    """Rewrite the details table with the previous values in `restored_fields`."""
    stored_types = details.load_stored_types(session, entity)
    fields = session.run(
        "select distinct field from $restored", restored=restored_fields
    ).get_column("field")
    affected_columns = [
        column_name
        for column_name in stored_types
        if COLUMN_PREFIX + column_name in fields or column_name in previous_types
    ]
    rows = _stage_text_rows(session, entity, restored_fields, affected_columns)
    expressions = [entity.key_column]
    for column_name, stored_type in stored_types.items():
        column_type: str | None = stored_type
        if column_name in previous_types:
            column_type = _revert_type(
                session, entity, batch, rows, column_name, previous_types[column_name]
            )
        elif column_name in affected_columns:
            column_type = _widen_type(session, rows, column_name, stored_type)
        if column_type:
            column = quote_identifier(column_name)
            expressions.append(f"try_cast({column} as {column_type}) as {column}")
    session.run_raw(
        f"create or replace table {entity.table_name} as "
        f"select {', '.join(expressions)} from {rows.name} order by 1"
    )


def _stage_text_rows(
    session: Session, entity: EntityType, restored_fields: Relation, columns: list[str]
) -> Relation:
    """Create a table of the rows that remain after the revert, with `columns` restored as text."""
    values_by_key = session.create_temp_table(
        "select _key, map(list(field), list(previous_value)) as previous_values "
        "from $restored group by _key",
        restored=restored_fields,
    )
    replacements = [f"stored.{entity.key_column} as {entity.key_column}"]
    for column_name in columns:
        column = quote_identifier(column_name)
        field = quote_literal(COLUMN_PREFIX + column_name)
        replacements.append(
            f"case when map_contains(restored.previous_values, {field}) "
            f"then restored.previous_values[{field}] "
            f"else stored.{column}::varchar end as {column}"
        )
    # `create_temp_table` would parse a `$` in a column name as a parameter.
    rows = Relation(f"_restored_{entity.role}_details")
    session.run_raw(
        f"create or replace temp table {rows.name} as "
        f"select stored.* replace ({', '.join(replacements)}) from {entity.table_name} as stored "
        f"left join {values_by_key.name} as restored on stored.{entity.key_column} = restored._key "
        f"where map_contains(restored.previous_values, '{ROW_FIELD}') is not true"
    )
    return rows


def _revert_type(
    session: Session,
    entity: EntityType,
    batch: int,
    rows: Relation,
    column_name: str,
    previous_type: str | None,
) -> str | None:
    """Return the type for a column that `batch` added or retyped, or None to drop the column."""
    stored_type = details.load_stored_types(session, entity)[column_name]
    later_loads = session.run(
        "ingest/loaders/detail_history/later_loads",
        batch=batch,
        subject=entity.role,
        field=COLUMN_PREFIX + column_name,
    ).values
    if not later_loads:
        if previous_type is None:
            return None
        return _select_type(session, rows, column_name, [previous_type, stored_type])
    is_retyped_later = any(column_name in json.loads(types_json) for _, types_json in later_loads)
    if previous_type is None or is_retyped_later:
        column_type = _widen_type(session, rows, column_name, stored_type)
    else:
        column_type = _select_type(session, rows, column_name, [previous_type, stored_type])
        if column_type == previous_type:
            return column_type
    next_batch, next_types = later_loads[0]
    session.run(
        "update _store.detail_loads set previous_types = $types "
        "where batch = $batch and subject = $subject",
        types=json.dumps(json.loads(next_types) | {column_name: previous_type}),
        batch=next_batch,
        subject=entity.role,
    )
    return column_type


def _select_type(session: Session, rows: Relation, column_name: str, candidates: list[str]) -> str:
    """Return the first of `candidates` that can represent every value of the column, else text."""
    for column_type in candidates:
        if _can_cast(session, rows, column_name, column_type):
            return column_type
    return TEXT


def _widen_type(session: Session, rows: Relation, column_name: str, column_type: str) -> str:
    """Return `column_type`, or its wider type if a cast would round or truncate a value."""
    if _is_truncated(session, rows, column_name, column_type):
        return _WIDER_TYPES[column_type]
    return column_type


def _can_cast(session: Session, rows: Relation, column_name: str, column_type: str) -> bool:
    column = quote_identifier(column_name)
    is_invalid = f"{column} is not null and try_cast({column} as {column_type}) is null"
    if session.run_raw(f"select 1 from {rows.name} where {is_invalid} limit 1"):
        return False
    return not _is_truncated(session, rows, column_name, column_type)


def _is_truncated(session: Session, rows: Relation, column_name: str, column_type: str) -> bool:
    if column_type not in _WIDER_TYPES:
        return False
    narrow_value = f"try_cast({quote_identifier(column_name)} as {column_type})"
    wide_value = f"try_cast({quote_identifier(column_name)} as {_WIDER_TYPES[column_type]})"
    query = f"select 1 from {rows.name} where {narrow_value} != {wide_value} limit 1"
    return bool(session.run_raw(query))
