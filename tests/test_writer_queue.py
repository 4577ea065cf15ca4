"""A waiting writer has priority over readers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import build_frame, fetch_rows

# Each query holds its read lock long enough that four readers always overlap.
READER_SCRIPT = """
import os, sys, recsql
db = recsql.Database(sys.argv[1])
db.sql("from ratings")
print(flush=True)
while not os.path.exists("stop"):
    db.sql("select count(*), sleep_ms(200) from ratings")
"""


@pytest.mark.slow
def test_concurrent_readers_do_not_starve_writer(db):
    command = [sys.executable, "-c", READER_SCRIPT, db.path]
    readers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    try:
        for reader in readers:
            reader.stdout.readline()
        for user in (101, 102):
            db.ingest(build_frame((user, 1, 4.0, 1_700_000_000)), append=True)
        db.erase(101)
    finally:
        Path("stop").touch()
        for reader in readers:
            reader.communicate()
    assert [reader.returncode for reader in readers] == [0] * 4
    assert fetch_rows(db, "select user_id from ratings where user_id in ('101', '102')") == [
        ("102",)
    ]
    assert not list(Path().glob("*.duckdb.*"))


def test_reader_removes_stale_writer_marker(db):
    marker_path = Path(f"{db.path}.waiting")
    marker_path.touch()
    os.utime(marker_path, (0, 0))
    assert len(db.stats()) == 1
    assert not marker_path.exists()
