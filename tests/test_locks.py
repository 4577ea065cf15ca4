"""recsql preserves the calling program's lock on the database file."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import fetch_rows

import recsql
from recsql.store.engine import file_locks

ACQUIRE_LOCK_SCRIPT = (
    "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
)


def is_locked(path):
    command = [sys.executable, "-S", "-c", ACQUIRE_LOCK_SCRIPT, path]
    return bool(subprocess.run(command, capture_output=True).returncode)


def attach_database(path, options=""):
    return duckdb.connect().execute(f"attach '{path}' as shop {options}")


CONNECTION_FACTORIES = {
    "attach": attach_database,
    "attach to read": lambda path: attach_database(path, "(read_only)"),
    "connect": duckdb.connect,
    "connect to read": lambda path: duckdb.connect(path, read_only=True),
}


@pytest.mark.parametrize("connection_type", CONNECTION_FACTORIES)
def test_api_calls_preserve_lock_of_calling_program(connection_type, trained):
    calls = [
        lambda: trained.recommend(1),
        lambda: trained.sql("from runs"),
        lambda: pd.read_sql("from runs", trained.engine),
        lambda: trained.split(no_filter=True),
    ]
    with CONNECTION_FACTORIES[connection_type](trained.path):
        for call in calls:
            with suppress(recsql.RecsqlError):
                call()
            assert is_locked(trained.path)
        if connection_type != "attach":
            assert len(trained.recommend(2)) == 10
    assert not is_locked(trained.path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has open file description locks")
@pytest.mark.parametrize("connection_type", ["attach", "attach to read"])
def test_lock_is_held_while_another_descriptor_is_closed(connection_type, db):
    with CONNECTION_FACTORIES[connection_type](db.path), file_locks.preserve_lock(db.path):
        db.path.open("rb").close()
        assert is_locked(db.path)


def test_plain_file_descriptor_is_not_locked(db):
    with db.path.open("rb"):
        db.stats()
        assert not is_locked(db.path)


def test_read_acquires_lock_before_reading_header(db, monkeypatch):
    addresses = []
    connect = duckdb.connect

    def record_connect(address, **options):
        addresses.append(address)
        return connect(address, **options)

    monkeypatch.setattr(duckdb, "connect", record_connect)
    db.stats()
    assert addresses == [f"duckdb:{db.path}"]


def test_erase_works_when_open_file_cannot_be_replaced(db, monkeypatch):
    replace = os.replace

    def replace_like_windows(source, target):
        if any(file_locks.find_open_descriptors(Path(path)) for path in (source, target)):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_like_windows)
    db.erase(1)
    assert fetch_rows(db, "select count(*) from ratings where user_id = '1'") == [(0,)]


@pytest.mark.parametrize("command", ["erase", "export"])
def test_rename_is_followed_by_directory_fsync(command, trained, monkeypatch, tmp_path):
    system_calls = []
    replace = os.replace
    fsync = os.fsync

    def record_replace(source, target):
        system_calls.append("rename")
        replace(source, target)

    def record_fsync(descriptor):
        system_calls.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "replace", record_replace)
    monkeypatch.setattr(os, "fsync", record_fsync)
    if command == "erase":
        trained.erase(1)
    else:
        trained.recommend(1, output="list.csv")
    assert system_calls[-2:] == ["rename", tmp_path.stat().st_ino]
