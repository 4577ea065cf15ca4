"""Runs user-supplied SQL on a connection that is restricted to reading the database."""

import re
from typing import Any

import duckdb

from recsql.common.errors import BusyError, OptionError, RecsqlError
from recsql.store.engine.connection import is_recsql_instance
from recsql.store.engine.session import Session

# PIVOT and temporary tables need CREATE. DuckDB itself rejects it on a read-only database.
_ALLOWED_STATEMENT_TYPES = (duckdb.StatementType.SELECT, duckdb.StatementType.CREATE)
_READ_ONLY_MESSAGE = (
    "Only queries that read this database are allowed here. "
    "To read or write other files, or to create tables, use the DuckDB shell."
)


def is_sandboxed(connection: duckdb.DuckDBPyConnection) -> bool:
    [(is_locked,)] = connection.execute("select current_setting('lock_configuration')").fetchall()
    return bool(is_locked)


def enable_sandbox(session: Session) -> None:
    """Disable external file access and lock the settings, until recsql's last connection closes."""
    if not is_recsql_instance(session.connection):
        raise BusyError(
            "This program has another connection to the database open. "
            "Run the query on that connection, or close it and try again."
        )
    if not is_sandboxed(session.connection):
        session.run("store/engine/sandbox")


def register_frames(session: Session, frames: dict[str, Any]) -> None:
    for name, frame in frames.items():
        try:
            session.connection.register(name, frame)
        except duckdb.InvalidInputException:
            raise OptionError(
                f"sql takes DataFrames as keywords, and `{name}` is a {type(frame).__name__}. "
                "Pass scalar values in `parameters`."
            ) from None


def execute_query(
    session: Session, query: str, parameters: Any = None
) -> duckdb.DuckDBPyConnection:
    enable_sandbox(session)
    # The sandbox settings do not stop a statement such as ATTACH from accessing the database's WAL.
    inner_query = re.sub(r"^\s*explain(\s+analy[sz]e)?\s", "", query, flags=re.IGNORECASE)
    statements = session.connection.extract_statements(inner_query)
    if not statements or not all(map(_is_read_only, statements)):
        raise RecsqlError(_READ_ONLY_MESSAGE)
    try:
        return session.connection.execute(query, parameters)
    except duckdb.Error as error:
        if isinstance(error, duckdb.PermissionException) or "has been locked" in str(error):
            raise RecsqlError(_READ_ONLY_MESSAGE) from error
        raise


def _is_read_only(statement: duckdb.Statement) -> bool:
    if statement.type != duckdb.StatementType.MULTI:
        return statement.type in _ALLOWED_STATEMENT_TYPES
    # In DuckDB 2, any statement with a PIVOT has this type. Only a query parses as a subquery.
    subquery = re.sub(r";[;\s]*(--.*)?\s*$", "", statement.query)
    try:
        return bool(duckdb.extract_statements(f"from ({subquery}\n)"))
    except duckdb.ParserException:
        return False
