"""A torn write loses no data, and other corruption is still rejected."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest
from helpers import (
    create_split_database,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
)

import recsql

pytestmark = pytest.mark.slow

FIRST_BLOCK_OFFSET = 12_288
BLOCK_SIZE = 2**18
JOURNAL_ENTRY_HEADER_SIZE = 16
# Runs a command on copies of a file. On copy n, write n is torn, until the command completes.
# Forking avoids repeating the imports for each copy.
TORN_WRITE_SCRIPT = """
import itertools, os, shutil, sys
import recsql.workflows.ingest, recsql.training.trainer, recsql.workflows.drop
from recsql.cli import main
for n in itertools.count(1):
    if os.path.exists(sys.argv[1]):
        shutil.copy(sys.argv[1], f"{n}.duckdb")
    if not os.fork():
        os.environ.update(TEAR_FILE=f"{n}.duckdb", TEAR_N=str(n))
        main([*sys.argv[2:], "--db", f"{n}.duckdb"])
    if os.waitstatus_to_exitcode(os.wait()[1]) != -9:
        break
print(n)
"""
COMMANDS = {
    "ingest": ["ingest", "more.csv", "--append"],
    "train": ["train", "popular"],
    "drop": ["drop", "--split", "default"],
}


@pytest.fixture(scope="module")
def shim_library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("tearing a write needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("tear") / "tear.so"
    source = Path(__file__).with_name("torn_write.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def create_torn_copies(shim_library, path, arguments, n_bytes=4096):
    """Return the paths of the copies with a torn write, and of the one that completed."""
    environment = os.environ | {"LD_PRELOAD": str(shim_library), "TEAR_BYTES": str(n_bytes)}
    process = subprocess.run(
        [sys.executable, "-c", TORN_WRITE_SCRIPT, path, *arguments],
        env=environment,
        capture_output=True,
    )
    copy_count = int(process.stdout.split()[-1])
    *torn_paths, completed_path = (Path(f"{index + 1}.duckdb") for index in range(copy_count))
    return torn_paths, completed_path


def count_table_rows(path):
    return {table: digest[0][0] for table, digest in digest_tables(path).items()}


@pytest.fixture
def small_db(tmp_path):
    generate_ratings(seed=1).assign(time=1_700_000_000).to_csv("more.csv", index=False)
    return create_split_database(tmp_path / "small.duckdb", generate_ratings())


@pytest.mark.parametrize(
    ("command", "n_bytes"), [("ingest", 4096), ("train", 70_000), ("drop", 12)]
)
def test_step_is_atomic_after_any_torn_write(command, n_bytes, small_db, shim_library):
    torn_paths, completed_path = create_torn_copies(
        shim_library, small_db.path, COMMANDS[command], n_bytes
    )
    valid_row_counts = (count_table_rows(small_db), count_table_rows(completed_path))
    n_repaired = 0
    assert valid_row_counts[0] != valid_row_counts[1]
    for index, path in enumerate(torn_paths):
        corrupt_bytes = path.read_bytes()
        result = run_cli(path, "stats" if index % 2 else "upgrade")
        assert result.exit_code == 0, result.stderr
        assert count_table_rows(path) in valid_row_counts
        if "repaired" in result.stderr:
            n_repaired += 1
            assert Path(f"{path}.damaged").read_bytes()[JOURNAL_ENTRY_HEADER_SIZE:] in corrupt_bytes
    assert n_repaired
    assert not list(Path().glob(f"{completed_path}.*"))


def test_first_ingest_can_be_retried_after_torn_write(small_db, shim_library):
    torn_paths, completed_path = create_torn_copies(
        shim_library, "none.duckdb", ["ingest", "more.csv"]
    )
    assert torn_paths
    for path in torn_paths:
        assert run_cli(path, "ingest", "more.csv").exit_code == 0
        assert fetch_rows(path, "from ratings order by all") == fetch_rows(
            completed_path, "from ratings order by all"
        )


def can_open(path):
    try:
        return bool(digest_tables(path))
    except duckdb.Error:
        return False


def test_recovery_requires_journal_and_erase_removes_damaged_blocks(small_db, shim_library):
    small_db.path.chmod(0o600)
    torn_paths, _ = create_torn_copies(shim_library, small_db.path, COMMANDS["drop"])
    path = next(torn_path for torn_path in torn_paths if not can_open(torn_path))
    journal_path = Path(f"{path}.journal")
    corrupt_bytes = path.read_bytes()
    assert stat.S_IMODE(journal_path.stat().st_mode) == 0o600
    journal_path.rename("hidden.journal")
    assert "checksum" in expect_cli_error(path, "stats")
    assert path.read_bytes() == corrupt_bytes
    Path("hidden.journal").rename(journal_path)
    recsql.Database(path).erase(1)
    assert not list(Path().glob(f"{path}.*"))


def test_random_corruption_is_rejected_despite_stale_journal(small_db):
    with small_db._file.write() as session, session.transaction():
        stale_journal = Path(f"{small_db.path}.journal").read_bytes()
        session.run_raw("create table mine as select 1")
    Path(f"{small_db.path}.journal").write_bytes(stale_journal)
    [(block_id,), *_] = fetch_rows(small_db, "select block_id from pragma_metadata_info()")
    corrupt_bytes = bytearray(small_db.path.read_bytes())
    for offset in np.random.default_rng(0).integers(8, BLOCK_SIZE, 5):
        corrupt_bytes[FIRST_BLOCK_OFFSET + block_id * BLOCK_SIZE + offset] ^= 0xFF
    small_db.path.write_bytes(corrupt_bytes)
    assert "checksum" in expect_cli_error(small_db, "runs")
    assert small_db.path.read_bytes() == corrupt_bytes
