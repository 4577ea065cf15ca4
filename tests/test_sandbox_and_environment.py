"""The SQL sandbox, and how recsql coexists with the host program and the operating system."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import expect_cli_error, start_cli
from sqlalchemy.exc import DBAPIError

import recsql

EXTERNAL_ACCESS_QUERIES = [
    "from enable_profiling(save_location := 'other.csv'); select 1",
    "from enable_logging(storage = 'file', storage_path = 'other.csv'); select 1",
    "create persistent secret mine (type http)",
    "with c as (copy (select 1) to 'other.csv') select 1",
    "from 'other.csv'",
    "from read_text('other.csv')",
    "set enable_external_access = true",
]


def read_all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("query", EXTERNAL_ACCESS_QUERIES)
def test_query_cannot_access_other_files(query, db, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("other.csv").write_text("mine\n1\n")
    original_files = read_all_files()
    assert "DuckDB shell" in expect_cli_error(db, "sql", query)
    with pytest.raises(recsql.RecsqlError, match="DuckDB shell"):
        db.sql(query)
    with pytest.raises(DBAPIError), db.engine.connect() as connection:
        connection.exec_driver_sql(query).fetchall()
    assert read_all_files() == original_files


@pytest.mark.parametrize("suffix", ["", ".wal", ".wal.checkpoint", ".wal.recovery"])
def test_query_cannot_write_database_or_wal_files(suffix, db):
    original_files = read_all_files()
    target = f"'{db.path}{suffix}'"
    expect_cli_error(
        db, "sql", f"with c as (copy (select 1) to {target} (use_tmp_file false)) select 1"
    )
    expect_cli_error(db, "sql", f"attach {target} as again (read_write)")
    assert read_all_files() == original_files


@pytest.mark.slow
def test_sandboxed_query_spills_to_disk(db):
    low_memory_db = recsql.Database(db.path, threads=1, memory_limit="100MB")
    query = "select count(*) as n from (select distinct hash(i) from range(8000000) t(i))"
    assert low_memory_db.sql(query).n[0] == 8_000_000


def test_sandbox_is_lifted_after_query(db):
    Path("more.csv").write_text("user,item,rating,time\nnew,1,4,1700000000\n")
    db.sql("select 1")
    pd.read_sql("select 1", db.engine)
    with pytest.raises(recsql.RecsqlError) as error_info:
        db.sql("from 'more.csv'")
    with duckdb.connect(db.path, read_only=True) as host_connection:
        assert host_connection.execute("select count(*) from 'more.csv'").fetchall() == [(1,)]
    assert db.ingest(query="from 'more.csv'", append=True).n_loaded == 1
    assert "shell" in str(error_info.value)


def test_queries_succeed_while_engine_connection_is_open(db):
    db.train("popular")
    with db.engine.connect():
        assert len(db.recommend(1, 3)) == len(pd.read_sql("from recommend(1, 3)", db.engine)) == 3
        assert len(db.recommend_for({"2": 5}, 3)) == len(db.sql("from recommend(1, 3)")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [True, False])
def test_host_program_connection_keeps_lock_and_settings(read_only, db):
    db.train("popular")
    settings_query = "select name, value from duckdb_settings()"
    with duckdb.connect(db.path, read_only=read_only) as host_connection:
        original_settings = host_connection.execute(settings_query).fetchall()
        assert len(recsql.Database(db.path, threads=1).recommend(1, 3)) == 3
        queries = [lambda: len(db.sql("select 1")), lambda: len(pd.read_sql("select 1", db.engine))]
        rejected_calls = [db.split]
        if read_only:
            assert [query() for query in queries] == [1, 1]
        else:
            rejected_calls += queries
        for rejected_call in rejected_calls:
            with pytest.raises(recsql.RecsqlError, match="another connection"):
                rejected_call()
        assert host_connection.execute(settings_query).fetchall() == original_settings
        script = "import duckdb, sys; duckdb.connect(sys.argv[1])"
        writer = subprocess.run([sys.executable, "-c", script, db.path], capture_output=True)
        assert f"PID {os.getpid()}".encode() in writer.stderr


@pytest.mark.parametrize(
    "cause", [os.strerror(errno.ENOLCK), "File locks are not supported for this file system"]
)
def test_error_names_file_system_without_locks(cause, db, empty, monkeypatch):
    def raise_lock_error(path, **_):
        raise duckdb.IOException(f'IO Error: Could not set lock on file "{path}": {cause}')

    Path("r.csv").write_text("user,item,rating\n1,1,4\n")
    monkeypatch.setattr(duckdb, "connect", raise_lock_error)
    assert "no file locks" in expect_cli_error(db, "split")
    assert "no file locks" in expect_cli_error(empty, "ingest", "r.csv")


@pytest.mark.parametrize("locale", ["th_TH.UTF-8", "fa_IR.UTF-8"])
def test_dates_ignore_locale_calendar(locale, db):
    query = "select year(to_timestamp(1600000000)) as year"
    process = start_cli(db, "sql", query, "--format", "csv", env=os.environ | {"LC_ALL": locale})
    assert process.communicate()[0].split() == ["year", "2020"]


def test_default_thread_count_respects_cpu_quota():
    """Use a Slurm quota, since a test can't set a container's cgroup quota."""
    script = (
        "from recsql.common.resource_limits import ResourceLimits; "
        "print(ResourceLimits().thread_count)"
    )
    environment = os.environ | {"SLURM_CPUS_ON_NODE": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [
        b"1"
    ]
