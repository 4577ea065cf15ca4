"""Removes the orphan rows that DuckDB 1 leaves when a process is killed during a commit.

recsql needs DuckDB 2, but a 1.x shell may open the file first and replay large inserts from a WAL
that has no commit record. Such rows have the id of a batch, split or run that was never recorded.
The next batch, split or run could reuse that id and inherit the rows.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from recsql.common.messages import log_warning
from recsql.store import tables
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery


class _ParentTable(NamedTuple):
    name: str
    id_column: str
    # The name of the entity in messages.
    label: str


_BATCHES = _ParentTable("_store.batches", "batch", "ingest")
# In dependency order.
_PARENT_TABLES = (
    _BATCHES,
    _ParentTable("_store.splits", "split_id", "split"),
    _ParentTable("_store.runs", "run_id", "run"),
)
# An ingest also writes its batch id to these columns of existing rows.
_BATCH_REFERENCE_COLUMNS = ("superseded_in", "last_batch")
# Its rows outlive their runs. It only gets small inserts, which are never partially replayed.
_DEPLOYMENTS_TABLE = "_store.deployments"
# Records the batches that load only items or users. Older schema versions lack this table.
_DETAIL_LOADS_TABLE = "_store.detail_loads"

# A table name and a column name.
TableColumn = tuple[str, str]


def remove_orphan_rows(session: Session, path: Path) -> None:
    """Delete the rows of unrecorded ingests, splits and runs, in any schema version."""
    id_columns = _find_id_columns(session)
    for parent in _PARENT_TABLES:
        child_columns = _filter_child_columns(id_columns, parent)
        checked_columns = list(child_columns)
        if parent is _BATCHES:
            checked_columns += [
                (table, column)
                for table, column in id_columns
                if column in _BATCH_REFERENCE_COLUMNS
            ]
        parent_ids_query = _build_parent_ids_query(id_columns, parent)
        if not _has_orphans(session, checked_columns, parent_ids_query):
            continue
        with session.transaction():
            if parent is _BATCHES:
                _revert_unrecorded_ingests(session)
            n_deleted = _delete_orphans(session, child_columns, parent_ids_query)
            if parent is _BATCHES:
                _recount_item_users(session)
        log_warning(
            f"An earlier {parent.label} in {path.name} was cut short. Its orphan rows are deleted "
            f"({n_deleted:,} rows). Repeat that {parent.label} if you still need it."
        )
    for batch, source, n_stored, n_read in session.run("store/orphan_rows/mixed_ingests").values:
        log_warning(
            f"Ingest {batch} ({source}) is mixed with rows of an interrupted ingest: it has "
            f"{n_stored:,} rows, but its source had {n_read:,}. Some ratings are assigned to the "
            f"wrong users, so ingest the sources of {path.name} into a new file."
        )


def _revert_unrecorded_ingests(session: Session) -> None:
    """Revert the side effects of each ingest that has no row in `_store.batches`."""
    events = tables.get_events_table(session)
    recorded_events = SqlQuery(
        "select * from $events where batch in (select batches.batch from _store.batches)",
        events=events,
    )
    item_details: Relation | SqlQuery = Relation("_store.item_details")
    if events.name != "_store.events":
        # The first schema version has no item details.
        item_details = SqlQuery("select 0 as _item_key limit 0")
    session.run(
        "store/orphan_rows/revert_ingest",
        events=events,
        recorded_events=recorded_events,
        item_details=item_details,
    )


def _recount_item_users(session: Session) -> None:
    events = tables.get_events_table(session)
    session.run("store/count_raters", events=events, suspects=Relation("_store.users"))


def _find_id_columns(session: Session) -> list[TableColumn]:
    column_names = [*(parent.id_column for parent in _PARENT_TABLES), *_BATCH_REFERENCE_COLUMNS]
    matches = tables.find_columns(session, column_names)
    return [(table, column) for table, column in matches if table != _DEPLOYMENTS_TABLE]


def _filter_child_columns(
    id_columns: Iterable[TableColumn], parent: _ParentTable
) -> list[TableColumn]:
    return [
        (table, column)
        for table, column in id_columns
        if column == parent.id_column and table != parent.name
    ]


def _build_parent_ids_query(id_columns: list[TableColumn], parent: _ParentTable) -> str:
    """Return a query for the recorded values of `parent.id_column`."""
    table_names = [parent.name]
    if (_DETAIL_LOADS_TABLE, parent.id_column) in id_columns:
        table_names.append(_DETAIL_LOADS_TABLE)
    return " union all ".join(f"select {parent.id_column} from {table}" for table in table_names)


def _has_orphans(session: Session, columns: Iterable[TableColumn], parent_ids_query: str) -> bool:
    """Return whether any of `columns` contains an id that `parent_ids_query` does not return."""
    parent_ids = {parent_id for (parent_id,) in session.run_raw(parent_ids_query).values}
    max_id = max(parent_ids, default=0)
    # Unlike an anti join, constant predicates let DuckDB skip row groups.
    conditions = [f"> {max_id:d}"]
    if missing_ids := set(range(1, max_id)) - parent_ids:
        conditions.append(f"in ({', '.join(map(str, missing_ids))})")
    query = " union all ".join(
        f"select 1 from {table} where {column} {condition}"
        for table, column in columns
        for condition in conditions
    )
    return bool(session.run_raw(f"{query} limit 1").values)


def _delete_orphans(session: Session, columns: Iterable[TableColumn], parent_ids_query: str) -> int:
    """Delete the rows whose id `parent_ids_query` does not return, and return their count."""
    n_deleted = 0
    for table, column in columns:
        condition = f"{column} > 0 and {column} not in ({parent_ids_query})"
        n_deleted += int(session.run_raw(f"delete from {table} where {condition}").values[0][0])
    return n_deleted
