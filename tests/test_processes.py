"""Subprocesses that are killed, interrupted, out of disk space, or contending for the lock."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import duckdb
import pytest
from helpers import (
    RECSQL_COMMAND,
    create_split_database,
    digest_tables,
    fetch_rows,
    generate_ratings,
    run_cli,
    run_cli_json,
    start_cli,
)

import recsql

pytestmark = pytest.mark.slow

# Runs the CLI, and sends itself a signal after a given number of writes.
SIGNAL_AFTER_WRITE_SCRIPT = """
import os, sys
from recsql.cli import main
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import load_sql
signal_number = int(sys.argv[1])
remaining_writes = int(sys.argv[2])
execute = Session._execute
def execute_and_signal(session, query, *arguments):
    global remaining_writes
    result = execute(session, query, *arguments)
    if any(keyword in load_sql(query.name) for keyword in ("insert into", "delete from _store")):
        remaining_writes -= 1
        if remaining_writes == 0:
            os.kill(os.getpid(), signal_number)
    return result
Session._execute = execute_and_signal
main(sys.argv[3:])
"""
COMMANDS = {
    "ingest": ["ingest", "more.csv", "--append"],
    "split": ["split", "--method", "kfold", "--folds", "2"],
    "train": ["train", "biased-mf"],
    "drop": ["drop", "--split", "default"],
    "upgrade": ["upgrade"],
}


@pytest.fixture(scope="module")
def _populated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("populated")
    create_split_database(directory / "populated.duckdb", generate_ratings()).train("mf")
    new_ratings = generate_ratings(3000, seed=1).assign(time=1_700_000_000)
    new_ratings.to_csv(directory / "more.csv", index=False)
    return directory


@pytest.fixture
def populated_db(_populated_directory, tmp_path):
    """A database that each of `COMMANDS` modifies."""
    shutil.copytree(_populated_directory, tmp_path, dirs_exist_ok=True)
    return recsql.Database(tmp_path / "populated.duckdb")


def wait_for_exit(process):
    process.communicate()
    return process.returncode


def mark_views_outdated(db):
    with duckdb.connect(db.path) as connection:
        connection.execute("update _store.catalog set digest = 'older'")


def count_table_rows(db):
    return {table: digest[0][0] for table, digest in digest_tables(db).items()}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
@pytest.mark.parametrize("command_name", COMMANDS)
def test_signal_between_writes_rolls_back(command_name, signal_number, populated_db):
    if command_name == "upgrade":
        mark_views_outdated(populated_db)
    before = digest_tables(populated_db)
    for write_count in {"upgrade": [1], "drop": [1, 2], "split": [1, 3, 4]}.get(
        command_name, [1, 3, 5]
    ):
        command = [
            sys.executable,
            "-c",
            SIGNAL_AFTER_WRITE_SCRIPT,
            str(int(signal_number)),
            str(write_count),
        ]
        process = subprocess.run(
            [*command, *COMMANDS[command_name], "--db", populated_db.path],
            capture_output=True,
            text=True,
        )
        assert process.returncode != 0
        assert "Traceback" not in process.stderr
        assert digest_tables(populated_db) == before
    assert run_cli(populated_db, *COMMANDS[command_name]).exit_code == 0


@pytest.mark.parametrize("command_name", ["ingest", "split", "train", "drop"])
def test_commit_is_atomic_under_sigkill(command_name, populated_db):
    completed_path = shutil.copy(populated_db.path, "finished.duckdb")
    assert run_cli(completed_path, *COMMANDS[command_name]).exit_code == 0
    valid_row_counts = (count_table_rows(populated_db), count_table_rows(completed_path))
    exit_codes = []
    for attempt, delay_seconds in enumerate([0, 0.002, 0.01]):
        path = populated_db.path.with_name(f"{attempt}.duckdb")
        shutil.copy(populated_db.path, path)
        process = start_cli(path, *COMMANDS[command_name])
        wal_path = path.with_suffix(".duckdb.wal")
        while not wal_path.exists() and process.poll() is None:
            pass
        time.sleep(delay_seconds)
        process.kill()
        process.communicate()
        exit_codes.append(process.returncode)
        assert count_table_rows(path) in valid_row_counts
        assert run_cli(path, "split", "--no-filter").exit_code == 0
    assert -signal.SIGKILL in exit_codes


def test_sigint_stops_query_without_traceback(db):
    process = start_cli(db, "sql", "select sum(hash(i)) from range(1000000000000) t(i)")
    while process.poll() is None:
        try:
            duckdb.connect(db.path).close()
            time.sleep(0.05)
        except duckdb.IOException:
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            break
    assert process.communicate(timeout=60)[1].strip().endswith("Aborted!")


@pytest.mark.parametrize("limited_file", ["wal", "database"])
@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_is_atomic_on_full_disk(command_name, limited_file, populated_db):
    if command_name == "upgrade":
        mark_views_outdated(populated_db)
    before = digest_tables(populated_db)
    completed_path = shutil.copy(populated_db.path, "finished.duckdb")
    run_cli(completed_path, *COMMANDS[command_name])
    max_file_bytes = 2_000 if limited_file == "wal" else populated_db.path.stat().st_size
    process = start_cli(
        populated_db,
        *COMMANDS[command_name],
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)
        ),
    )
    stderr = process.communicate()[1]
    assert "Traceback" not in stderr
    if process.returncode:
        assert digest_tables(populated_db) == before, stderr
    else:
        assert count_table_rows(populated_db) == count_table_rows(completed_path), stderr
    assert run_cli(populated_db, "split", "--no-filter").exit_code == 0


@pytest.mark.parametrize("max_file_bytes", [2_000, 20_000])
def test_failed_first_ingest_on_full_disk_leaves_no_file(max_file_bytes, missing):
    generate_ratings().to_csv("r.csv")
    process = start_cli(
        missing,
        "ingest",
        "r.csv",
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)
        ),
    )
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode
    assert not missing.path.exists()


@contextmanager
def hold_read_lock(db):
    script = (
        f"import duckdb; c = duckdb.connect({str(db.path)!r}, True); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as lock_holder:
        lock_holder.stdout.readline()
        try:
            yield lock_holder
        finally:
            lock_holder.kill()


def test_command_times_out_on_locked_file_but_finished_fit_waits(db):
    with hold_read_lock(db) as lock_holder:
        train_process = start_cli(db, "train", "baseline")
        assert any("finished fit is kept" in line for line in train_process.stderr)
        split_process = start_cli(db, "split", "--no-filter")
        stderr = split_process.communicate()[1]
        assert split_process.returncode == 1
        assert f"PID {lock_holder.pid}" in stderr
        assert "Close" in stderr
        assert train_process.poll() is None
    train_process.communicate()
    assert train_process.returncode == 0
    assert fetch_rows(db, "select model from runs") == [("baseline",)]


def test_fit_times_out_if_parent_process_holds_lock(db):
    script = (
        "from recsql.store.engine import connection; "
        "connection.ANCESTOR_LOCK_TIMEOUT_SECONDS = 1; "
        f"import recsql; recsql.Database({str(db.path)!r}).train('baseline')"
    )
    with duckdb.connect(db.path, read_only=True):
        process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert b"which started this command" in process.stderr


def test_concurrent_train_commands_all_succeed(db):
    processes = [start_cli(db, "train", "mf", "--seed", seed) for seed in range(3)]
    assert [wait_for_exit(process) for process in processes] == [0, 0, 0]
    assert sorted(run["run_id"] for run in run_cli_json(db, "runs") if run["mae"]) == [1, 2, 3]


def test_concurrent_first_ingests_both_succeed(missing):
    for seed in (0, 1):
        ratings = generate_ratings()
        ratings.assign(user=ratings.user + 1000 * seed).to_csv(f"{seed}.csv")
    processes = [start_cli(missing, "ingest", f"{seed}.csv", "--append") for seed in (0, 1)]
    assert [wait_for_exit(process) for process in processes] == [0, 0]
    assert fetch_rows(missing, "select n_users from dataset_stats") == [(120,)]


def test_file_is_unlocked_during_fit(db):
    class SplitDroppingBaseline(recsql.Baseline):
        def fit(self, ratings, context):
            assert start_cli(db, "drop", "--split", "default").wait() == 0
            return super().fit(ratings, context)

    with pytest.raises(recsql.RecsqlError, match="dropped while"):
        db.train(SplitDroppingBaseline())
    assert fetch_rows(db, "from runs") == []


def test_progress_bar_is_shown_on_terminal(db):
    master_fd, slave_fd = os.openpty()
    command = [*RECSQL_COMMAND, "train", "mf", "--epochs=1000000", "--tolerance=0", "--db", db.path]
    with subprocess.Popen(command, stderr=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        while not re.search(rb"Fitting mf +\d+%\|", output):
            output += os.read(master_fd, 1000)
        process.kill()
    os.close(master_fd)
    assert b"after" not in output
