"""`restore` from a published copy over an intact, missing or corrupt database."""

import lzma
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from helpers import (
    ROOT,
    build_frame,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    run_cli,
    run_server,
)

import recsql
from recsql.store import spool
from recsql.store.spool import Event, Spool

USER_ID = "ann.q7@example.org"
FIRST_BLOCK_OFFSET = 12_288


def spool_events(db, *users):
    """Spool one rating per user with a fixed event id, and return whether each was accepted."""
    events = [(f"id-{user}", Event(user, "1", spool.get_current_time_us(), 4.0)) for user in users]
    with closing(Spool.from_database(db.path)) as event_spool:
        return [sequence_number is not None for sequence_number in event_spool.append_rows(events)]


def fetch_non_numeric_user_ids(db):
    query = "select user_id from ratings where try_cast(user_id as int) is null order by all"
    return [user_id for (user_id,) in fetch_rows(db, query)]


def corrupt_blocks(path):
    content = path.read_bytes()
    path.write_bytes(content[:FIRST_BLOCK_OFFSET] + bytes(len(content) - FIRST_BLOCK_OFFSET))
    Path(f"{path}.wal").write_text("of the damaged file")


FAILURES = {
    "intact": lambda path: None,
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_text("garbage"),
    "damaged blocks": corrupt_blocks,
}


@pytest.mark.slow
@pytest.mark.parametrize("failure", FAILURES)
def test_restore_preserves_erasures_copies_and_spool_and_accepts_replays(db, failure):
    spool_events(db, USER_ID, "saved")
    backup = db.publish("backup.duckdb")
    spool_events(db, "lost", "erased-later")
    db.erase([USER_ID, "erased-later"])
    report_copy = db.publish("reports.duckdb")
    report_copy.unlink()
    spool_events(db, "waiting")
    FAILURES[failure](db.path)
    assert run_cli(db, "restore", backup).exit_code == 0
    assert USER_ID.encode() not in db.path.read_bytes()
    is_accepted = spool_events(db, USER_ID, "erased-later", "saved", "waiting", "lost", "new")
    assert is_accepted == [False, False, False, False, True, True]
    assert db.ingest(build_frame((USER_ID, 2, 4, 1_600_000_000)), append=True).n_erased == 1
    assert fetch_non_numeric_user_ids(db) == ["lost", "new", "saved", "waiting"]
    assert Path(f"{db.path}.damaged").exists() == (failure not in ("intact", "missing"))
    assert db.erase(7).copies == [str(backup), str(report_copy)]
    assert list(Path().glob("*.damaged*")) == []
    assert db.publish(backup) == backup


@pytest.mark.slow
def test_ledger_next_to_copy_survives_loss_of_database_directory(db, tmp_path):
    Path("backups").mkdir()
    backup = db.publish("backups/backup.duckdb")
    db.erase(7)
    for path in tmp_path.glob(f"{db.path.name}*"):
        path.unlink()
    restored_db = recsql.Database("elsewhere.duckdb")
    restored_db.restore(backup)
    assert fetch_rows(restored_db, "from ratings where user_id = '7'") == []


@pytest.mark.slow
def test_user_with_new_events_before_publish_is_not_erased_again(db):
    db.erase(7)
    db.ingest(build_frame((7, 1, 4, int(time.time()) + 60)), append=True)
    before = digest_tables(db)
    db.restore(db.publish("backup.duckdb"))
    assert {name for name, digest in digest_tables(db).items() if digest != before[name]} == {
        "copies"
    }


@pytest.mark.slow
def test_live_only_copy_restores_to_working_database(db):
    db.train("baseline", all=True)
    expected = db.recommend(1)
    db.restore(db.publish("replica.duckdb", live_only=True))
    assert db.recommend(1).equals(expected)
    spool_events(db, "new")
    db.refresh()
    assert fetch_non_numeric_user_ids(db) == ["new"]


@pytest.mark.slow
def test_restore_rejects_invalid_source_and_foreign_target(db, events):
    backup = db.publish("backup.duckdb")
    Path("notes.txt").write_text("mine")
    before = digest_tables(db)
    assert "no file at" in expect_cli_error(db, "restore", "absent.duckdb")
    assert "as a published copy" in expect_cli_error(db, "restore", "notes.txt")
    assert "not a published copy" in expect_cli_error(db, "restore", events.path)
    assert digest_tables(db) == before
    with duckdb.connect("own.duckdb") as connection:
        connection.execute("create table notes as select 1")
    assert "not a recsql database" in expect_cli_error("own.duckdb", "restore", backup)
    assert fetch_rows("own.duckdb", "from notes") == [(1,)]


@pytest.fixture
def released_copy(tmp_path):
    """A copy that release 0.3 published after erasing user `gone`, who had an event in 2072."""
    path = tmp_path / "released.duckdb"
    path.write_bytes(lzma.decompress((ROOT / "tests/released/copy.duckdb.xz").read_bytes()))
    return path


@pytest.mark.slow
def test_released_copy_is_restored_with_erasures(missing, released_copy):
    before = released_copy.read_bytes()
    missing.restore(released_copy)
    assert released_copy.read_bytes() == before
    timestamps = (1_700_000_000, 3_230_000_000, int(time.time()) + 60)
    export = build_frame(*(("gone", item, 4, row_time) for item, row_time in enumerate(timestamps)))
    assert missing.ingest(export, append=True).n_erased == 2
    assert fetch_rows(missing, "select item_id from ratings where user_id = 'gone'") == [("2",)]


@pytest.mark.slow
def test_publish_replaces_released_copy_unless_modified(db, released_copy):
    upgraded_path = shutil.copy(released_copy, "upgraded.duckdb")
    edited_path = shutil.copy(released_copy, "edited.duckdb")
    assert recsql.Database(upgraded_path).upgrade()
    with duckdb.connect(edited_path) as connection:
        connection.execute("create table notes as select 1")
    for path in (released_copy, upgraded_path):
        assert run_cli(db, "publish", path).exit_code == 0
    assert "not a published copy" in expect_cli_error(db, "publish", edited_path)
    assert recsql.Database(edited_path).upgrade()
    assert "not a published copy" in expect_cli_error(db, "publish", edited_path)


@pytest.mark.slow
def test_running_server_reloads_restored_file(db):
    db.train("baseline", all=True)
    backup = db.publish("backup.duckdb")
    headers = {"Content-Type": "application/json"}
    body = '[{"user": "new1", "item": "1", "rating": 4, "id": "e1"}]'

    def post_event():
        return server.ask("/events", body, **headers)[1]["n_new"]

    with run_server(db, named_filter="all=true", flags=["--record"]) as server:
        expected = server.answer("/recommend?user=new1")
        assert post_event() == 1
        db.take_in_spool()
        server.caught_up()
        db.restore(backup)
        server.caught_up()
        assert server.answer("/recommend?user=new1") == expected
        assert [post_event(), post_event()] == [1, 0]
        server.stop(signal.SIGTERM)
    assert fetch_non_numeric_user_ids(db) == ["new1"]


@pytest.mark.slow
def test_snapshot_discards_cached_histories_when_batch_id_is_reused(db):
    db.train("baseline", all=True)
    backup = db.publish("backup.duckdb")
    db.ingest(build_frame(("new1", 1, 4, 1_700_000_000)), append=True)
    previous_snapshot = db.load_snapshot()
    db.restore(backup)
    db.ingest(build_frame(("new1", 2, 4, 1_700_000_000)), append=True)
    snapshot = db.load_snapshot({}, previous_snapshot)
    previous_loader = previous_snapshot.get_recommender("recommend").history_loader
    loader = snapshot.get_recommender("recommend").history_loader
    assert loader._segments is not previous_loader._segments


KILLED_RESTORE_SCRIPT = """
import os, pathlib, sys, recsql
replace = pathlib.Path.replace
def kill_at_replace(*paths):
    if sys.argv[2] == "after":
        replace(*paths)
    os.kill(os.getpid(), 9)
pathlib.Path.replace = kill_at_replace
recsql.Database(sys.argv[1]).restore("backup.duckdb")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kill_timing", "expected"), [("before", ["lost"]), ("after", [])])
def test_killed_restore_leaves_old_or_new_file(db, kill_timing, expected):
    db.publish("backup.duckdb")
    spool_events(db, "lost")
    db.erase(7)
    process = subprocess.run(
        [sys.executable, "-c", KILLED_RESTORE_SCRIPT, db.path, kill_timing], check=False
    )
    assert process.returncode == -signal.SIGKILL
    assert fetch_non_numeric_user_ids(db) == expected
    assert fetch_rows(db, "from ratings where user_id = '7'") == []
    db.restore("backup.duckdb")
    assert spool_events(db, "lost") == [True]
    assert list(Path().glob(".*.duckdb.*")) == []


RETIRED_ITEMS_QUERY = "select item_id from items where is_retired order by item_id"


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["intact", "missing", "missing with its ledger"])
def test_restore_preserves_withdrawals_and_relistings(db, failure):
    db.drop(item=[1, 2])
    backup = db.publish("backup.duckdb")
    new_rating = build_frame((1, "new", 4, 1_700_000_000))
    db.ingest(new_rating, append=True)
    db.drop(item=[3, 4, "new"])
    db.drop(item=[2, 4], undo=True)
    if failure != "intact":
        db.path.unlink()
    if failure == "missing with its ledger":
        Path(f"{db.path}.ledger").unlink()
    assert "experiments) are not in the restored file" in run_cli(db, "restore", backup).stderr
    assert fetch_rows(db, RETIRED_ITEMS_QUERY) == [("1",), ("3",)]
    db.ingest(new_rating, append=True)
    assert fetch_rows(db, RETIRED_ITEMS_QUERY) == [("1",), ("3",), ("new",)]
    assert fetch_rows(db, "select count(*) from _store.withdrawn_items") == [(3,)]
