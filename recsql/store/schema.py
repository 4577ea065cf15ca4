"""Creates and upgrades the schema: tables with Alembic, views and macros from SQL files."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import duckdb
lazy from alembic import command
lazy from alembic.config import Config
lazy from duckdb_sqlalchemy import ConnectionWrapper
lazy from sqlalchemy import Engine, NullPool, create_engine
lazy from sqlalchemy.exc import DBAPIError

from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.common.version import VERSION
from recsql.store import publication, views
from recsql.store.engine.connection import create_foreign_file_error
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import RESOURCES

# recsql tables that could be mistaken for user objects: `metrics` is public, and `history`, which
# the upgrade renames, has the name of a macro.
_RECSQL_TABLES = {"metrics", "_store.history"}


@dataclass(frozen=True)
class SchemaVersion:
    """Whether a schema is up to date, and the names of the views and macros recsql installed."""

    is_current: bool
    installed_names: set[str]

    @property
    def is_complete(self) -> bool:
        """Whether the schema is current and no view or macro is overridden by the user."""
        return self.is_current and views.get_overridable_names() <= self.installed_names


def _list_revisions() -> list[str]:
    """Return the revision ids, parsed from the file names to avoid importing Alembic."""
    files = (RESOURCES / "migrations" / "versions").glob("[0-9]*.py")
    return sorted(file.name.partition("_")[0] for file in files)


def _list_object_names(session: Session) -> set[str]:
    # Listing the macros is the slowest part of opening a file, so skip it for an empty one.
    database_size = session.fetch_record(
        "from pragma_database_size() where database_name = current_database()"
    )
    if database_size["total_blocks"] == 0 and database_size["wal_size"] == "0 bytes":
        return set()
    return set(session.run("store/schema/file_objects").get_column("name"))


def is_blank(session: Session) -> bool:
    return not _list_object_names(session)


def load_version(session: Session, path: Path) -> SchemaVersion | None:
    """Return the schema version, or None for a non-recsql file. Raise if it is too new."""
    if not session.fetch_value("store/schema/has_version"):
        return None
    revision, catalog_version, names = session.run("store/schema/file_version").values[0]
    # The format is `release+digest`. Release 0.1 stored only the digest.
    release, _, digest = catalog_version.rpartition("+")
    is_same_catalog = digest == views.compute_digest()
    has_newer_catalog = not is_same_catalog and parse_version(release) > parse_version(VERSION)
    if has_newer_catalog or revision not in _list_revisions():
        raise RecsqlError(f"{path} was written by a newer recsql. Upgrade recsql to open it.")
    return SchemaVersion(is_same_catalog and revision == _list_revisions()[-1], set(names))


def parse_version(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)]


def require_current(session: Session, path: Path) -> None:
    version = load_version(session, path)
    if version is None and is_blank(session):
        raise RecsqlError(f"{path} has no ratings yet. Load some with `ingest(SOURCE)`.")
    if version is None:
        raise create_foreign_file_error(path)
    if not version.is_current:
        raise RecsqlError(f"{path} was written by another recsql version. Run `upgrade()`.")


def upgrade_schema(session: Session, path: Path, *, adopt: bool = False) -> bool:
    """Upgrade the schema to the current version, and return whether anything changed.

    The upgrade runs in one transaction, or joins the caller's. With `adopt`, the schema is also
    added to a DuckDB file that contains only the user's tables.
    """
    version = load_version(session, path)
    if version and version.is_complete:
        return False
    user_object_names = _list_object_names(session)
    if version:
        user_object_names -= version.installed_names | _RECSQL_TABLES
    if user_object_names and not version and not adopt:
        raise create_foreign_file_error(path)
    overridden_names = user_object_names & views.get_overridable_names()
    if version and version.is_current:
        missing_names = views.get_overridable_names() - version.installed_names
        if missing_names == overridden_names:
            return False
    required_names = {*views.get_kinds_by_name(), *views.RESERVED_NAMES} - overridden_names
    if conflicting_names := user_object_names & required_names:
        raise RecsqlError(
            f"recsql needs the name {', '.join(sorted(conflicting_names))}, which one of "
            "your tables, views or macros has. Rename that object, and try again."
        )
    # An upgrade does not count as modifying a copy, so `publish` may still replace the copy.
    is_unmodified_copy = version is not None and publication.is_unmodified_copy(session, path)
    with session.transaction("The upgrade"):
        session.run_raw("create schema if not exists _store")
        if version:
            views.drop_all(session)
        _run_migrations(session)
        views.install_all(
            session, f"{VERSION}+{views.compute_digest()}", skipped_names=overridden_names
        )
        if is_unmodified_copy:
            publication.store_digests(session)
    for name in sorted(overridden_names):
        log_warning(
            f"Your own {name} stays as it is, and recsql works without its "
            f"{views.get_kinds_by_name()[name]} of that name. To install it, rename yours and "
            "run `upgrade()`."
        )
    return True


class _ConnectionProxy:
    """A connection proxy for SQLAlchemy that leaves transactions and closing to the session."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        if name in ("begin", "commit", "rollback", "close"):
            return lambda: None
        return getattr(self._connection, name)


def _run_migrations(session: Session) -> None:
    config = Config()
    config.set_main_option("script_location", str(RESOURCES / "migrations").replace("%", "%%"))
    engine = create_unpooled_engine(lambda: _ConnectionProxy(session.connection))
    try:
        with engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise RecsqlError(f"Can't migrate the database schema: {error.orig}") from error


def create_unpooled_engine(connect: Callable[[], Any]) -> Engine:
    """Return an engine without a pool, since a pooled connection would keep the file locked."""
    # The dialect registers with Alembic only if Alembic is already loaded.
    import_module("alembic")

    return create_engine(
        "duckdb://", creator=lambda: ConnectionWrapper(connect()), poolclass=NullPool
    )
