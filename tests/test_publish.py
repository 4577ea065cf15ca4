"""`publish`: consistent copies, replacement checks, and cleanup of temporary directories."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from helpers import build_frame, digest_tables, expect_cli_error, fetch_rows, run_cli

import recsql
from recsql.common.atomic_files import replace_atomically


@pytest.mark.slow
def test_copy_is_complete_and_can_be_replaced_while_reader_is_open(trained, tmp_path):
    copy = trained.publish(tmp_path / "copy.duckdb")
    differing_tables = {
        name
        for name, digest in digest_tables(trained).items()
        if digest_tables(copy)[name] != digest
    }
    assert differing_tables == {"settings", "copies", "publication"}
    reader_script = (
        "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); "
        "input(); print(c.sql('select count(*) from ratings').fetchall())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", reader_script, copy], **pipes) as reader:
        reader.stdout.readline()
        [(before,)] = fetch_rows(copy, "select count(*) from ratings")
        trained.ingest(build_frame((999, 1, 4, 1_700_000_000)), append=True)
        assert run_cli(trained, "publish", copy).exit_code == 0
        assert reader.communicate("\n")[0].strip() == str([(before,)])
    assert fetch_rows(copy, "select count(*) from ratings") == [(before + 1,)]
    assert str(copy) in run_cli(trained, "erase", "--user", 999).stderr


@pytest.mark.slow
def test_live_only_copy_returns_same_results(trained, run_ids, tmp_path):
    trained.train("biased-mf", all=True)
    trained.scenario("other", run=run_ids["ease"])
    copy = recsql.Database(trained.publish(tmp_path / "live.duckdb", live_only=True))
    for options in ({}, {"scenario": "other"}):
        assert copy.recommend(1, **options).equals(trained.recommend(1, **options))
    for query in ("from recommend(2)", "from similar_items(2)", "from predict(2, 3)"):
        assert fetch_rows(copy, query) == fetch_rows(trained, query)
    assert len(copy.runs()) <= 3 and fetch_rows(copy, "from predictions") == []
    assert copy.path.stat().st_size < trained.path.stat().st_size


@pytest.mark.parametrize("name", ["split.duckdb", "trained.duckdb", "notes.txt"])
def test_publish_replaces_only_published_copy(db, trained, name, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / name).read_bytes()
    assert "not a published copy" in expect_cli_error(db, "publish", name)
    assert (tmp_path / name).read_bytes() == before


def execute_sql(path, statement):
    with duckdb.connect(path) as connection:
        connection.execute(statement)


def replace_by_hard_link(db, path):
    path.unlink()
    path.hardlink_to(db.path)


TARGET_CHANGES = {
    "text": lambda db, path: path.write_text("mine"),
    "hard link": replace_by_hard_link,
    "events": lambda db, path: recsql.Database(path).ingest(
        build_frame((99, 1, 4, 5e8)), append=True
    ),
    "split": lambda db, path: recsql.Database(path).split("other", seed=5),
    "table": lambda db, path: execute_sql(path, "create table notes as select 1"),
    "view": lambda db, path: execute_sql(path, "create view notes as select 1"),
    "update": lambda db, path: execute_sql(path, "update _store.items set title = 'x'"),
}


@pytest.mark.parametrize("change", TARGET_CHANGES)
def test_modified_copy_is_not_replaced(db, change):
    path = db.publish("copy.duckdb")
    TARGET_CHANGES[change](db, path)
    before = path.read_bytes()
    assert "not a published copy" in expect_cli_error(db, "publish", path)
    assert path.read_bytes() == before


def test_database_and_sidecar_files_are_never_replaced(db):
    copy = recsql.Database(db.publish("copy.duckdb"))
    copy.path.unlink()
    db.path.rename(copy.path)
    Path("link.duckdb").symlink_to(copy.path)
    for target in ("copy.duckdb", "link.duckdb", "copy.duckdb.wal", "copy.duckdb.spool"):
        assert "not a published copy" in expect_cli_error(copy, "publish", target)


@pytest.mark.slow
def test_write_locked_copy_is_checked_for_modifications(db):
    path = db.publish("copy.duckdb", live_only=True)
    with duckdb.connect(path):
        assert db.publish(path) == path
    with duckdb.connect(path) as connection:
        connection.execute("create table notes as select 1")
        assert "not a published copy" in expect_cli_error(db, "publish", path)


KILLED_WRITE_SCRIPT = """
import os, pathlib, sys, recsql
replace = pathlib.Path.replace
def kill_before_replace(source, target):
    if target.parent.name == "output":
        os.kill(os.getpid(), 9)
    return replace(source, target)
pathlib.Path.replace = kill_before_replace
db = recsql.Database(sys.argv[1])
"""


@pytest.mark.parametrize(
    "call",
    [
        "db.publish('output/copy.duckdb')",
        pytest.param("db.report('output/r.html', show_ids=True)", marks=pytest.mark.slow),
        pytest.param("db.recommend(all_users=True, output='output/l.csv')", marks=pytest.mark.slow),
    ],
)
def test_erase_removes_temp_directory_of_killed_command(trained, call):
    Path("output").mkdir()
    process = subprocess.run(
        [sys.executable, "-c", KILLED_WRITE_SCRIPT + call, trained.path], check=False
    )
    assert process.returncode == -signal.SIGKILL
    assert len(list(Path("output").iterdir())) == 1
    trained.erase(7)
    assert list(Path("output").iterdir()) == []
    assert list(Path().glob("*.draft-*")) == []


@pytest.mark.slow
def test_erase_reports_locked_temp_directory_and_removes_legacy_one(db):
    db.publish("copy.duckdb")
    abandoned_directory = Path(".copy.duckdb.k3_x9abc")
    unrelated_directory = Path(".copy.duckdb.settings")
    for path in (abandoned_directory / "copy.duckdb", unrelated_directory / "notes.txt"):
        path.parent.mkdir()
        path.write_text("7")
    with replace_atomically(Path("lists.csv").resolve(), db.path) as temp_path:
        temp_path.write_text("7")
        assert str(temp_path.parent) in run_cli(db, "erase", "--user", 7).stderr
    assert (abandoned_directory.exists(), unrelated_directory.exists()) == (False, True)
    assert Path("lists.csv").read_text() == "7"


@pytest.mark.slow
def test_directories_are_not_created_with_owner_only_mode(missing, monkeypatch):
    modes = {}
    mkdir = os.mkdir

    def record_mode(path, mode=0o777):
        modes[Path(path)] = mode
        mkdir(path, mode)

    monkeypatch.setattr(os, "mkdir", record_mode)
    missing.ingest(build_frame((1, 1, 4), (2, 1, 3), (2, 2, 5)))
    missing.publish("copy.duckdb")
    missing.erase(1)
    assert {mode for path, mode in modes.items() if path.parent == Path.cwd()} == {0o777}
    with replace_atomically(Path("lists.csv"), missing.path) as temp_path:
        temp_path.touch()
        assert temp_path.parent.stat().st_mode & 0o077 == 0
