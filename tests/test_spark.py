"""spark-als with a real Spark, on loopback. Each start takes many seconds, so tests are few."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    build_frame,
    create_split_database,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    start_cli,
)

import recsql
from recsql.training.spark import backend

pytestmark = [pytest.mark.spark, pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")]
pytest.importorskip("pyspark")
TWO_EXECUTORS = "local-cluster[2,1,1024]"


@pytest.fixture
def staging(tmp_path, monkeypatch):
    # On so little data, Java's optimizing compiler costs more than it saves.
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    directory = tmp_path / "staging [1]"
    directory.mkdir()
    yield directory
    assert list(directory.iterdir()) == []


@pytest.fixture
def db(tmp_path):
    return create_split_database(
        tmp_path / "ratings.duckdb", generate_ratings(300, 80), no_filter=True
    )


def list_descendants(pid):
    """Return the command line of each descendant process of `pid`, by process id."""
    command_by_pid = {}
    for children_file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, children_file.read_text().split()):
                command_by_pid |= {
                    child: Path(f"/proc/{child}/cmdline").read_bytes()
                } | list_descendants(child)
    return command_by_pid


def find_descendants(pid, name):
    with suppress(OSError):
        return [child for child, command in list_descendants(pid).items() if name in command]
    return []


def has_ended(pid):
    with suppress(OSError):
        return not Path(f"/proc/{pid}/cmdline").read_bytes()
    return True


def wait_until(condition, process=None):
    deadline = time.monotonic() + 600
    while not (result := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def has_checkpoint(staging):
    return any(Path(directory).name.startswith("rdd-") for directory, _, _ in os.walk(staging))


def assert_lists_match_macro(db, run_id):
    """Compare stored lists with `recommend`, which also excludes the user's test items."""
    query = """
        select item_id from recommendations anti join test_filtered using (user_id, item_id)
        where run_id = ? and user_id = ? order by rank
    """
    for user in ("1", "30", "60"):
        stored_items = [item for (item,) in fetch_rows(db, query, [run_id, user])]
        assert stored_items == list(db.recommend(user, n=len(stored_items), run=run_id)["item_id"])


def test_run_completes_after_executor_is_killed(db, staging):
    baseline = db.train("baseline")
    process = start_cli(db, "train", "spark-als", "--master", TWO_EXECUTORS, "--staging", staging)
    wait_until(
        lambda: len(find_descendants(process.pid, b"CoarseGrainedExecutorBackend")) == 2, process
    )
    wait_until(lambda: has_checkpoint(staging), process)
    os.kill(find_descendants(process.pid, b"CoarseGrainedExecutorBackend")[0], signal.SIGKILL)
    assert not list(staging.glob("*/items/_SUCCESS"))
    assert fetch_rows(db, "select count(*) from runs") == [(1,)], "The database must be unlocked."
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert "spark-als" in stdout and "WARN" not in stdout + stderr

    metrics = dict(fetch_rows(db, "select metric, value from metrics where run_id = 2"))
    assert metrics["rmse"] < 0.95 * baseline.metrics["rmse"]
    assert metrics["n_test"] == baseline.metrics["n_test"]
    assert metrics["n_users"] == baseline.metrics["n_users"]
    for table, key in (("run_users", "user_key"), ("run_items", "item_key")):
        query = f"select baseline_bias from _store.{table} where run_id = ? order by {key}"
        np.testing.assert_allclose(
            fetch_rows(db, query, [2]), fetch_rows(db, query, [1]), atol=1e-5
        )
    query = "select user_id, item_id, prediction from predictions where run_id = 2 order by 1, 2"
    for user, item, stored_prediction in fetch_rows(db, query)[::300]:
        [(macro_prediction,)] = fetch_rows(
            db, "select prediction from predict(?, ?, run := 2)", [user, item]
        )
        assert stored_prediction == pytest.approx(macro_prediction, abs=1e-4)
    assert_lists_match_macro(db, 2)
    db.ingest(build_frame((999, 1, 5.0, 1_700_000_000), (999, 2, 1.0, 1_700_000_000)), append=True)
    assert not db.recommend("999", run=2)["is_fallback"].any()


def test_implicit_events_are_ranked_in_blocks_and_refreshed(tmp_path, staging, monkeypatch):
    monkeypatch.setattr(backend, "_PAIRS_PER_RANKING_BLOCK", 200)
    # Odd users choose odd items, and even users even ones.
    rng = np.random.default_rng(0)
    event_rows = [
        (user, 2 * item + user % 2, 1_600_000_000 + 86_400 * day)
        for user in range(1, 101)
        for day, item in enumerate(rng.permutation(25)[:10])
    ]
    db = recsql.Database(tmp_path / "events.duckdb")
    db.ingest(build_frame(*event_rows).rename(columns={"rating": "time"}), implicit=True)
    db.split()
    run = db.train(recsql.SparkALS(factors=2, epochs=3, staging=staging))
    assert run.metrics["ndcg_at_10"] > db.train("popular").metrics["ndcg_at_10"]
    assert "rmse" not in run.metrics
    assert_lists_match_macro(db, run.run_id)

    db.deploy(run.run_id)
    new_events = build_frame(*((999, item, 1_700_000_000) for item in (1, 3, 5, 7)))
    db.ingest(new_events.rename(columns={"rating": "time"}), append=True)
    assert all(int(item) % 2 for item in db.recommend("999")["item_id"])
    db.refresh()
    assert fetch_rows(db, "select model from runs where run_id = 3") == [("spark-als",)]
    assert all(int(item) % 2 for item in db.recommend("999", run=3)["item_id"])


def test_staging_directory_inaccessible_to_workers_is_reported(db, staging):
    original_digest = digest_tables(db)
    # Each executor has its own working directory, so this path does not exist for it.
    inaccessible_path = f"/proc/self/cwd/{staging.name}"
    message = expect_cli_error(
        db, "train", "spark-als", "--master", TWO_EXECUTORS, "--staging", inaccessible_path
    )
    assert "workers can't use the staging directory" in message
    assert digest_tables(db) == original_digest


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_command_leaves_no_process_or_change(db, staging, signal_number):
    original_digest = digest_tables(db)
    # A test run in the background inherits SIG_IGN for SIGINT.
    popen_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = start_cli(db, "train", "spark-als", "--staging", staging, **popen_options)
    java_pids = wait_until(lambda: find_descendants(process.pid, b"-XX:+UseParallelGC"), process)
    process.send_signal(signal_number)
    process.communicate()
    assert process.returncode != 0
    wait_until(lambda: all(map(has_ended, java_pids)))
    assert digest_tables(db) == original_digest


def test_invalid_setup_is_rejected_before_spark_starts(db, staging, monkeypatch):
    original_digest = digest_tables(db)
    arguments = ("train", "spark-als", "--staging", staging)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        master = f"spark://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        assert "No Spark master answers" in expect_cli_error(db, *arguments, "--master", master)
        assert "needs --staging" in expect_cli_error(db, *arguments[:2], "--master", master)
    assert "spark://HOST:PORT" in expect_cli_error(db, *arguments, "--master", "nonsense")
    assert "does not exist" in expect_cli_error(db, *arguments[:3], staging / "missing")
    assert "recsql train spark-als" in expect_cli_error(db, "tune", "spark-als")
    assert "recsql train spark-als" in expect_cli_error(db, "run", "--models", "spark-als")
    oversized_arguments = (
        "train",
        "mf",
        "--factors",
        4096,
        "--top-n",
        80,
        "--memory-limit",
        "100MB",
    )
    large_db = create_split_database("large.duckdb", generate_ratings(4000, 80, max_ratings=8))
    assert "recsql train spark-als" in expect_cli_error(large_db, *oversized_arguments)
    monkeypatch.setenv("JAVA_HOME", str(staging))
    assert "needs Java" in expect_cli_error(db, *arguments)
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert "needs pyspark" in expect_cli_error(db, *arguments)
    assert digest_tables(db) == original_digest
