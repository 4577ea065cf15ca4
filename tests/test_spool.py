"""Spools with an incomplete or legacy schema, and flushing when the disk is full."""

import hashlib
import signal
import sqlite3
from contextlib import closing

import duckdb
import pytest
from helpers import build_frame, expect_cli_error, fetch_rows, run_cli, run_server

from recsql.store import spool
from recsql.store.engine.session import Session
from recsql.store.spool import Event, Spool

# The statements by which an earlier release created a spool, each in its own transaction.
LEGACY_SCHEMA_STATEMENTS = [
    "pragma journal_mode = wal",
    "create table identity as select 'released' as spool_id",
    """create table events (number integer primary key autoincrement, user_id, item_id, moment,
        rating, kind, quantity, weight, price)""",
    """create table lists (number integer primary key autoincrement, request_id, moment, user_id,
        scenario, experiment, run_id, first_rank, item_ids)""",
    "create table ids (digest blob not null unique, moment integer not null)",
]


def create_spool(db, statements):
    path = spool.get_spool_path(db.path)
    for spool_file in path.parent.glob(f"{path.name}*"):
        spool_file.unlink()
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.slow
@pytest.mark.parametrize("statement_count", range(len(LEGACY_SCHEMA_STATEMENTS)))
def test_commands_succeed_with_incomplete_spool(db, statement_count):
    db.train("baseline", all=True)
    build_frame((99, 1, 4, 1_700_000_000)).to_csv("new.csv", index=False)
    for arguments in (["ingest", "new.csv", "--append"], ["refresh"], ["erase", "--user", 7]):
        create_spool(db, LEGACY_SCHEMA_STATEMENTS[:statement_count])
        result = run_cli(db, *arguments)
        assert result.exit_code == 0, result.stderr
        assert "spool" not in result.stderr


@pytest.mark.slow
def test_server_records_to_empty_spool_file(db):
    db.train("baseline", all=True)
    create_spool(db, [])
    with run_server(db, named_filter="all=true", flags=["--record"]) as server:
        body = '[{"user": "new1", "item": "1", "rating": 4}]'
        assert server.ask("/events", body, **{"Content-Type": "application/json"})[0] == 200
        server.stop(signal.SIGTERM)
    assert fetch_rows(db, "select rating from ratings where user_id = 'new1'") == [(4,)]


@pytest.mark.slow
def test_restore_deletes_only_lost_event_ids_from_legacy_spool(db):
    backup = db.publish("backup.duckdb")
    statements = [*LEGACY_SCHEMA_STATEMENTS]
    for event_id in ("lost", "waiting"):
        digest = hashlib.sha256(event_id.encode()).hexdigest()[:32]
        statements.append(f"insert into ids values (x'{digest}', {spool.get_current_time_us()})")
    statements.append(
        "insert into events (user_id, item_id, moment, rating) values ('a', '1', 5, 4)"
    )
    create_spool(db, statements)
    db.restore(backup)
    with closing(Spool.from_database(db.path)) as event_spool:
        sequence_numbers = event_spool.append_rows(
            (event_id, Event("b", "1", 5, 4.0)) for event_id in ("lost", "waiting")
        )
    assert sequence_numbers == [2, None]


@pytest.mark.slow
def test_failed_ingest_reports_only_spool_as_saved(db, monkeypatch):
    def fail_checkpoint(session):
        raise duckdb.IOException("No space left on device")

    with closing(Spool.from_database(db.path)) as event_spool:
        event_spool.append_rows([(None, Event("new1", "1", spool.get_current_time_us(), 4.0))])
    monkeypatch.setattr(Session, "checkpoint", fail_checkpoint)
    build_frame((99, 1, 4, 1_700_000_000)).to_csv("new.csv", index=False)
    message = expect_cli_error(db, "ingest", "new.csv")
    assert f"The content of {db.path.name}.spool is saved" in message
    assert "The change is saved" not in message
    assert "The change is saved" in run_cli(db, "ingest", "new.csv", "--append").stderr
