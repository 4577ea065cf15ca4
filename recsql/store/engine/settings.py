"""The DuckDB settings that recsql applies to its connections."""

from pathlib import Path

import duckdb


def configure_connection(
    connection: duckdb.DuckDBPyConnection,
    memory_bytes: int,
    thread_count: int | None,
    temp_directory: Path,
) -> None:
    """Apply limits to the DuckDB instance of `connection`, which must belong to recsql.

    A `thread_count` of None keeps DuckDB's default, which is all cores.
    """
    disable_progress_bar(connection)
    connection.execute(f"set memory_limit = '{memory_bytes:d}B'")
    connection.execute("set temp_directory = ?", [str(temp_directory)])
    if thread_count:
        connection.execute(f"set threads = {thread_count:d}")


def disable_progress_bar(connection: duckdb.DuckDBPyConnection) -> None:
    [(is_enabled,)] = connection.execute("select current_setting('enable_progress_bar')").fetchall()
    # In Jupyter without ipywidgets, DuckDB refuses to set this even to its current value.
    if is_enabled:
        connection.execute("set enable_progress_bar = false")
