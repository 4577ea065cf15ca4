"""Detects whether a published copy has been modified since it was published."""

import hashlib
from pathlib import Path

import duckdb

from recsql.store.engine import checkpoint_journal, file_locks
from recsql.store.engine.session import Session

# Earlier releases stored no digest. Their `publish` wrote at most this many checkpoints.
_MAX_PUBLISH_CHECKPOINTS = 2


def is_copy(session: Session) -> bool:
    """Return whether the database is a published copy. It may have any schema."""
    has_is_copy_column = has_column(session, "settings", "is_copy")
    return has_is_copy_column and bool(session.fetch_value("select is_copy from _store.settings"))


def has_column(session: Session, table: str, column: str) -> bool:
    return bool(session.run("store/publication/find_column", table_name=table, column_name=column))


def is_unmodified_copy(session: Session, path: Path) -> bool:
    if not is_copy(session):
        return False
    if not has_column(session, "publication", "content_digest"):
        with file_locks.preserve_lock(path):
            checkpoint_count = checkpoint_journal.read_checkpoint_count(path)
        return checkpoint_count <= _MAX_PUBLISH_CHECKPOINTS and not checkpoint_journal.has_wal(path)
    records = session.run("from _store.publication").to_records()
    if not records:
        return False
    shape_digest, content_digest = _compute_digests(session)
    if records[0]["duckdb_version"] != duckdb.__version__:
        # DuckDB's hash function may differ between versions.
        return bool(records[0]["shape_digest"] == shape_digest)
    return bool(records[0]["content_digest"] == content_digest)


def store_digests(session: Session, other_copies: list[str] | None = None) -> None:
    """Store digests of the current contents. With `other_copies=None`, keep the stored paths."""
    if other_copies is None:
        other_copies = get_other_copies(session)
    shape_digest, content_digest = _compute_digests(session)
    session.run(
        "store/publication/save_digests",
        duckdb_version=duckdb.__version__,
        shape_digest=shape_digest,
        content_digest=content_digest,
        other_copies=other_copies,
    )


def get_other_copies(session: Session) -> list[str]:
    """Return the paths of all copies that the source database knew when it published this one."""
    return session.run("select unnest(other_copies) as path from _store.publication").get_column(
        "path"
    )


def _compute_digests(session: Session) -> tuple[str, str]:
    """Return a digest of object names and row counts, and a digest of all definitions and rows."""
    shape_rows = []
    content_rows = []
    for name, is_table, definition in session.run("store/publication/objects").values:
        row_count = None
        row_hash = None
        if is_table:
            query = f"select count(*), sum(hash(_recsql_row)) from {name} as _recsql_row"
            row_count, row_hash = session.run_raw(query).values[0]
        shape_rows.append((name, row_count))
        content_rows.append((name, definition, row_count, row_hash))
    return _hash_rows(shape_rows), _hash_rows(content_rows)


def _hash_rows(rows: object) -> str:
    return hashlib.sha256(repr(rows).encode()).hexdigest()
