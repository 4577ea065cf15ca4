"""Writes the undo log of item and user loads, which `detail_revert.py` applies.

A load stores the previous value of each field that it changed, and the ranges of keys for which it
set each field, changed or not. A field is a details column, `ROW_FIELD`, or an item's
`title`, `genres` or `is_retired`. Loads are not in `_store.batches`, which versions the event log.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from recsql.ingest import redaction
from recsql.ingest.loaders import details, keys
from recsql.ingest.loaders.details import DetailUpdate, EntityType
from recsql.ingest.parsing.bad_rows import SkippedRows
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery, quote_identifier

# A pseudo-field for the existence of a row. A change to it means that the load inserted the row.
ROW_FIELD = "row"
COLUMN_PREFIX = "column:"
_UNDO_LOG_TABLES = ("detail_loads", "detail_coverage", "detail_changes")


@dataclass(frozen=True)
class FieldCoverage:
    """The fields that a load set for each `_key` of `keys`."""

    fields: Sequence[str]
    keys: SqlQuery | Relation


@dataclass(frozen=True)
class DetailLoad:
    """A load of items or users that is applied but not yet recorded under a batch."""

    entity: EntityType
    source: str
    row_count: int
    # Rows of `_key`, `field` and `previous_value`.
    changes: Relation
    coverage: list[FieldCoverage]
    previous_types: dict[str, str | None]
    skipped: SkippedRows | None


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def build_load(
    session: Session, update: DetailUpdate, source: str, skipped: SkippedRows | None
) -> DetailLoad:
    """Build the undo record by comparing the details table with its state before `update`."""
    entity = update.entity
    changes = session.create_temp_table(
        f"select _key, '{ROW_FIELD}' as field, null::varchar as previous_value from $keys "
        f"anti join $previous on keys._key = previous.{entity.key_column}",
        keys=update.keys,
        previous=update.previous_rows,
    )
    # The fields of an inserted row need no entry: their previous values are all NULL.
    for name in (*update.new_columns, *update.changed_columns):
        column = quote_identifier(name)
        previous_value = "null" if name in update.new_columns else f"previous.{column}"
        session.run_raw(
            f"insert into {changes.name} select {entity.key_column}, "
            f"{quote_literal(COLUMN_PREFIX + name)}, {previous_value}::varchar "
            f"from {update.previous_rows.name} as previous "
            f"join {entity.table_name} as stored using ({entity.key_column}) "
            f"where {previous_value}::varchar is distinct from stored.{column}::varchar"
        )
    fields = [ROW_FIELD, *(COLUMN_PREFIX + name for name in update.columns)]
    row_count = session.fetch_value("select count(*) from $keys", keys=update.keys)
    coverage = [FieldCoverage(fields, update.keys)]
    return DetailLoad(entity, source, row_count, changes, coverage, update.previous_types, skipped)


def record_loads(
    session: Session, loads: Sequence[DetailLoad], event_batch: int | None
) -> int | None:
    """Store `loads` under `event_batch`, or else under a new batch if any of them has an effect.

    Return the batch, or None if there is none.
    """
    batch = event_batch
    if batch is None:
        if not any(_has_effect(session, load) for load in loads):
            return None
        batch = keys.allocate_batch(session)
    for load in loads:
        _insert_load(session, load, batch)
    return batch


def get_key_mapping(entity: EntityType) -> SqlQuery:
    """Return a query that maps a details row's `_key` to the undo log's integer `detail_key`."""
    if entity == details.USERS:
        return SqlQuery("select user_id as _key, detail_key from _store.user_detail_keys")
    return SqlQuery("select item_key as _key, item_key as detail_key from _store.items")


def delete_load(session: Session, batch: int) -> None:
    for table_name in _UNDO_LOG_TABLES:
        session.run(f"delete from _store.{table_name} where batch = $batch", batch=batch)


def erase_users(session: Session, user_ids: Sequence[str]) -> None:
    """Delete the undo entries of `user_ids`, and clear previous values that contain those ids."""
    session.run("ingest/loaders/detail_history/erase_users", user_ids=list(user_ids))
    redactor = redaction.Redactor(session, user_ids)
    if redactor.unambiguous_ids:
        session.run(
            "update _store.detail_changes set previous_value = null "
            "where starts_with(field, $prefix) and regexp_matches(previous_value, $pattern)",
            prefix=COLUMN_PREFIX,
            pattern=redaction.build_id_pattern(redactor.unambiguous_ids),
        )


def _has_effect(session: Session, load: DetailLoad) -> bool:
    if load.previous_types or session.run("from $changes limit 1", changes=load.changes):
        return True
    if load.skipped is None:
        return False
    new_rejects = session.run(
        "select $source, * from $rejects except select * exclude (batch) from _store.rejected_rows",
        source=load.skipped.source,
        rejects=load.skipped.rejects,
    )
    return bool(new_rejects)


def _insert_load(session: Session, load: DetailLoad, batch: int) -> None:
    if load.entity == details.USERS:
        session.run("ingest/loaders/detail_history/add_user_keys")
    load_key = {"batch": batch, "subject": load.entity.role}
    key_mapping = get_key_mapping(load.entity)
    session.run(
        "ingest/loaders/detail_history/add_load",
        source=load.source,
        n_described=load.row_count,
        previous_types=json.dumps(load.previous_types),
        changes=load.changes,
        key_mapping=key_mapping,
        **load_key,
    )
    for coverage in load.coverage:
        session.run(
            "ingest/loaders/detail_history/add_coverage",
            fields=list(coverage.fields),
            covered=coverage.keys,
            key_mapping=key_mapping,
            **load_key,
        )
    if load.skipped:
        load.skipped.store_rejects(session, batch)
