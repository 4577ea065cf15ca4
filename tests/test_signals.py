"""SIGTERM and SIGHUP behave like SIGINT, and the exit status shows whether a change was saved."""

import gzip
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import digest_tables, fetch_rows, generate_ratings, run_cli

from recsql.export import file_export
from recsql.store.engine.session import Session

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@pytest.fixture(autouse=True)
def _enable_sigint():
    """Restore the default SIGINT handler, since a shell ignores SIGINT in background jobs."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def send_signal_on_call(monkeypatch, owner, function_name, signal_number):
    original_function = getattr(owner, function_name)

    def signal_and_call(*arguments, **keywords):
        assert signal.getsignal(signal_number) != signal.SIG_DFL
        os.kill(os.getpid(), signal_number)
        return original_function(*arguments, **keywords)

    monkeypatch.setattr(owner, function_name, signal_and_call)


@pytest.mark.slow
def test_terminated_ingest_removes_decompressed_file(db, tmp_path):
    Path("more.csv.gz").write_bytes(gzip.compress(generate_ratings(seed=1).to_csv().encode()))
    before = digest_tables(db)
    temp_directory = tmp_path / "temp"
    temp_directory.mkdir()
    script = (
        "import os, sys; from recsql.cli import main;"
        "from recsql.store.engine.session import Session;"
        "Session.transaction = lambda *_: [os.kill(os.getpid(), 15), os.kill(os.getpid(), 1)];"
        "main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", script, "ingest", "more.csv.gz", "--append", "--db", db.path]
    process = subprocess.run(
        command, env=os.environ | {"TMPDIR": str(temp_directory)}, capture_output=True
    )
    assert (process.returncode, process.stderr.strip()) == (1, b"Aborted!")
    assert not list(temp_directory.iterdir())
    assert digest_tables(db) == before


@pytest.mark.parametrize("signal_number", SIGNALS)
def test_interrupted_export_keeps_old_file_and_removes_temp_directory(
    signal_number, trained, monkeypatch
):
    Path("out").mkdir()
    Path("out/lists.csv").write_text("old")
    send_signal_on_call(monkeypatch, file_export, "_build_frame", signal_number)
    result = run_cli(trained, "recommend", "--all-users", "-o", "out/lists.csv")
    assert result.exit_code == 1 and result.stderr.endswith("Aborted!\n")
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [
        ("lists.csv", "old")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", SIGNALS)
def test_refresh_completes_if_signal_arrives_during_commit(signal_number, db, monkeypatch):
    db.train("popular", all=True)
    send_signal_on_call(monkeypatch, Session, "checkpoint", signal_number)
    result = run_cli(db, "refresh")
    assert result.exit_code == 0 and "Aborted" not in result.stderr
    assert fetch_rows(db, "select distinct run_id from deployments where is_live") == [(2,)]


def test_multi_step_command_stops_after_committed_step(empty, monkeypatch):
    generate_ratings().to_csv("r.csv")
    send_signal_on_call(monkeypatch, Session, "checkpoint", signal.SIGTERM)
    result = run_cli(empty, "run", "r.csv")
    assert result.exit_code == 1 and "is saved" in result.stderr
    assert fetch_rows(empty, "select (from ingests select count(*)), count(*) from runs") == [
        (1, 0)
    ]


def test_python_api_raises_interrupt_after_commit(db, monkeypatch, caplog):
    send_signal_on_call(monkeypatch, Session, "checkpoint", signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        db.train("popular")
    assert "is saved" in caplog.text
    assert fetch_rows(db, "select model from runs") == [("popular",)]
