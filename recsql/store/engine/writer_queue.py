"""Gives a waiting writer priority. DuckDB's lock has no queue, so readers could starve writers.

A waiting writer repeatedly touches a marker file next to the database. If the writer is killed, the
marker becomes stale. The protocol is advisory, so a read-only directory is not an error.
"""

import time
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.02
_STALE_SECONDS = 1.0
# Readers back off only this long, since an open DuckDB shell may be what blocks the writer.
_YIELD_TIMEOUT_SECONDS = 2.0


def _get_marker_path(path: Path) -> Path:
    return Path(f"{path.resolve()}.waiting")


def announce_writer(path: Path) -> None:
    with suppress(OSError):
        _get_marker_path(path).touch()


def withdraw_writer(path: Path) -> None:
    """Remove the marker file. Any other waiting writer recreates it."""
    with suppress(OSError):
        _get_marker_path(path).unlink()


def yield_to_writer(path: Path) -> None:
    """Wait while a writer is queued for `path`, and remove its marker file if it is stale."""
    marker_path = _get_marker_path(path)
    deadline = time.monotonic() + _YIELD_TIMEOUT_SECONDS
    with suppress(OSError):
        while abs(marker_path.stat().st_mtime - time.time()) < _STALE_SECONDS:
            if time.monotonic() > deadline:
                return
            time.sleep(POLL_SECONDS)
        marker_path.unlink()
