"""A DuckDB connection that runs the files in `sql/` and manages transactions."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from recsql.common import interrupts
from recsql.common.messages import log_warning
from recsql.common.rows import Rows
from recsql.store.engine.checkpoint_journal import Journal, has_wal
from recsql.store.engine.sql_template import ExpandedQuery, Relation, SqlQuery

_STATEMENT_CACHE: dict[str, list[duckdb.Statement]] = {}


class Session:
    """Runs queries. An argument is a scalar, or a table: a `SqlQuery`, `Relation` or `Frame`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, working_bytes: int) -> None:
        self.connection = connection
        self.working_bytes = working_bytes
        self._is_in_transaction = False
        self._temp_table_ids = itertools.count(1)
        self._journal: Journal | None = None

    def run(self, name: str, /, **arguments: Any) -> Rows:
        """Run a SQL file or inline SQL, and return the rows of its last statement.

        Args:
            name: A path relative to `sql/`, without the extension, or inline SQL.
            **arguments: A value for each `$parameter` in the SQL.
        """
        return self._execute(SqlQuery(name, **arguments), _fetch_rows)

    def fetch_record(self, name: str, /, **arguments: Any) -> dict[str, Any]:
        return self.run(name, **arguments).to_records()[0]

    def fetch_value(self, name: str, /, **arguments: Any) -> Any:
        return self.run(name, **arguments).values[0][0]

    def fetch_arrays(self, name: str, /, **arguments: Any) -> dict[str, Any]:
        return self._execute(SqlQuery(name, **arguments), lambda result: dict(result.fetchnumpy()))

    def create_temp_table(self, name: str, /, **arguments: Any) -> Relation:
        """Materialize a query as a temporary table, which exists until the session ends."""
        table = Relation(f"_temp_table_{next(self._temp_table_ids)}")
        self._execute(
            SqlQuery(name, **arguments), _fetch_rows, f"create temp table {table.name} as\n"
        )
        return table

    def drop_temp_table(self, table: Relation) -> None:
        """Drop a large temporary table before the session ends, to free its memory."""
        self.run_raw(f"drop table temp.{table.name}")

    def run_raw(self, text: str) -> Rows:
        """Run `text` without parameter expansion or statement caching."""
        return _fetch_rows(self.connection.execute(text))

    def parse_statements(self, text: str) -> list[duckdb.Statement]:
        """Parse and cache `text`. The cache is unbounded, so never pass user-supplied SQL."""
        if text not in _STATEMENT_CACHE:
            _STATEMENT_CACHE[text] = self.connection.extract_statements(text)
        return _STATEMENT_CACHE[text]

    def _execute[Result](
        self,
        query: SqlQuery,
        fetch: Callable[[duckdb.DuckDBPyConnection], Result],
        sql_prefix: str = "",
    ) -> Result:
        expanded_query = ExpandedQuery(query)
        for name, frame in expanded_query.frames.items():
            self.connection.register(name, frame)
        *leading_statements, last_statement = self.parse_statements(
            sql_prefix + expanded_query.text
        )

        def execute_statement(statement: duckdb.Statement) -> duckdb.DuckDBPyConnection:
            values = {name: expanded_query.values[name] for name in statement.named_parameters}
            return self.connection.execute(statement, values)

        for statement in leading_statements:
            execute_statement(statement).fetchall()
        result = fetch(execute_statement(last_statement))
        for name in expanded_query.frames:
            self.connection.unregister(name)
        return result

    @contextmanager
    def transaction(self, subject: str | None = "The change") -> Iterator[None]:
        """Run the block in a transaction, then commit and checkpoint.

        After an exception, closing the session rolls back. A nested transaction joins the outer.

        Args:
            subject: Describes the change in the warning that is logged if only the checkpoint
                fails. With None, that error is raised: use it for a temporary copy, whose WAL is
                discarded.
        """
        if self._is_in_transaction:
            yield
            return
        interrupts.resume_signals()
        # A large commit triggers an automatic checkpoint.
        self._save_journal()
        self.connection.begin()
        self._is_in_transaction = True
        try:
            yield
        finally:
            self._is_in_transaction = False
        interrupts.defer_signals()
        self.connection.commit()
        if subject is None:
            self.checkpoint()
        else:
            self._try_checkpoint(subject)

    def start_journal(self, path: Path) -> None:
        """Journal every checkpoint from now on, and merge any WAL left by a killed process."""
        self._journal = Journal(path, self.connection)
        if has_wal(path):
            self._try_checkpoint("An earlier step")

    def checkpoint(self) -> None:
        self._save_journal()
        self.connection.execute("checkpoint")

    def interrupt(self) -> None:
        with suppress(duckdb.Error):
            self.connection.interrupt()

    def close(self) -> None:
        journal = self._journal
        self._journal = None
        if journal:
            journal.remove_file()
        self.connection.close()
        if journal:
            journal.close()

    def _save_journal(self) -> None:
        if self._journal:
            self._journal.save_blocks()

    def _try_checkpoint(self, subject: str) -> None:
        try:
            # Closing the connection also checkpoints, but does not report a failure.
            self.checkpoint()
        except (duckdb.Error, OSError) as error:
            log_warning(
                f"{subject} is saved, but only in the .wal file next to the database. Keep both "
                f"files together; the next write merges them. Cause: {error}"
            )


def _fetch_rows(result: duckdb.DuckDBPyConnection) -> Rows:
    return Rows([column[0] for column in result.description or []], result.fetchall())
