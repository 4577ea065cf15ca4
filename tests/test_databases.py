"""Other databases as ingest sources and as export targets."""

import logging
import os
import sqlite3
import sys
import threading
import traceback
import uuid
from contextlib import closing
from datetime import datetime
from pathlib import Path

import duckdb
import numpy as np
import pytest
import sqlalchemy as sa
from helpers import (
    digest_tables,
    expect_cli_error,
    fetch_ratings,
    fetch_rows,
    find_code_blocks,
    generate_events,
    run_cli,
    run_doc_command,
)

import recsql
from recsql.common.remote_database import RemoteDatabase
from recsql.export import table_export
from recsql.ingest.readers import databases

RATINGS_QUERY = (
    "select 'a' as user_id, '007' as item_id, 4.5 as rating union all select 'b', '7', 2"
)
EXPECTED_RATINGS = [("a", "007", 4.5), ("b", "7", 2.0)]


class ExternalDatabase:
    def __init__(self, url):
        self.url = url
        driver_url = url.replace("postgresql:", "postgresql+psycopg:")
        self.engine = sa.create_engine(driver_url, poolclass=sa.NullPool)

    def execute_sql(self, statement):
        options = {"isolation_level": "AUTOCOMMIT", "no_parameters": True}
        with self.engine.connect().execution_options(**options) as connection:
            result = connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else None


@pytest.fixture
def postgres():
    """A new, empty PostgreSQL database that is dropped after the test."""
    if not (url := os.environ.get("RECSQL_TEST_POSTGRES")):
        pytest.skip("RECSQL_TEST_POSTGRES does not name a PostgreSQL server")
    name = f"recsql_{uuid.uuid4().hex}"
    ExternalDatabase(url).execute_sql(f"create database {name}")
    yield ExternalDatabase(f"{url.rpartition('/')[0]}/{name}")
    ExternalDatabase(url).execute_sql(f"drop database {name} with (force)")


@pytest.fixture(params=["postgres", "sqlite"])
def server(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return ExternalDatabase(f"sqlite:///{tmp_path / 'shop.db'}")


def build_block(*users):
    return {"user_id": np.array(users, object), "rank": np.arange(len(users))}


@pytest.mark.slow
def test_ingest_reads_table_query_and_items_query(server, empty):
    server.execute_sql(f'create table "My %Orders; --" as {RATINGS_QUERY}')
    items_query = "select '007' as item_id, '50% :off, \"é\"' as title; -- all"
    result = run_cli(
        empty, "ingest", server.url, "--table", "My %Orders; --", "--items-query", items_query
    )
    assert result.exit_code == 0, result.stderr
    assert fetch_ratings(empty) == EXPECTED_RATINGS
    assert fetch_rows(empty, "select title from items where item_id = '007'") == [
        ('50% :off, "é"',)
    ]
    assert empty.ingest(server.url, query=f"{RATINGS_QUERY};", append=True).n_loaded == 0


def test_source_database_is_opened_read_only(server, missing):
    server.execute_sql(f"create table orders as {RATINGS_QUERY}")
    for query in ("delete from orders returning *", "select 1; commit; delete from orders"):
        assert "Can't read the query" in expect_cli_error(
            missing, "ingest", server.url, "--query", query
        )
    assert "Can't read the table no" in expect_cli_error(
        missing, "ingest", server.url, "--table", "no"
    )
    assert "--table, --query" in expect_cli_error(missing, "ingest", server.url)
    assert server.execute_sql("select count(*) from orders") == [(2,)]
    assert not missing.path.exists()


@pytest.mark.slow
def test_postgresql_types_are_converted(postgres, empty):
    user = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    item = "123456789012345678901234567890"
    postgres.execute_sql(
        f"""create schema sales; create table sales."a.b" as select '{user}'::uuid as user_id,
        {item}::numeric as item_id, 1.200::numeric as quantity,
        timestamptz '2024-03-04 12:00:00.5+05:30' as time
        union all select null, 1, null, now()"""
    )
    items_query = f"""select {item} as item_id, 'A' as title, array['x, y', 'z'] as genres,
        12.50 as price, true as in_stock union all select 1, 'B', null, null, false"""
    url = f"{postgres.url}?options=-cdatestyle%3DGerman"
    summary = empty.ingest(url, table='sales."a.b"', items_query=items_query, implicit=True)
    assert summary.n_anonymous == 1
    assert fetch_rows(empty, "select user_id, item_id, weight, happened_at from event_history") == [
        (user, item, pytest.approx(1.2), datetime(2024, 3, 4, 6, 30, 0, 500_000))
    ]
    assert fetch_rows(empty, "select genres from items where title = 'A'") == [(["x, y", "z"],)]
    details = fetch_rows(empty, "select price, in_stock from item_details order by title")
    assert details == [(12.5, True), (None, False)]


def test_lost_connection_leaves_database_unchanged(postgres, db):
    original_state = digest_tables(db)
    query = """select n as user_id, 1 as item_id, case when n < 20000 then 3
        else pg_terminate_backend(pg_backend_pid())::int end as rating
        from generate_series(1, 40000) as n"""
    message = expect_cli_error(db, "ingest", postgres.url, "--query", query, "--append")
    assert message.startswith("Error: Can't read the query") and message.count("\n") == 1
    assert digest_tables(db) == original_state


@pytest.mark.slow
def test_database_file_is_unlocked_during_remote_query(db, monkeypatch):
    sqlite3.connect("shop.db").execute("create table t (x)").connection.close()
    download_csv = databases._download_csv
    observed_ratings = []

    def read_ratings_then_download(*arguments):
        observed_ratings.append(fetch_ratings(db))
        return download_csv(*arguments)

    monkeypatch.setattr(databases, "_download_csv", read_ratings_then_download)
    db.ingest("shop.db", query=RATINGS_QUERY, append=True, accept_changes=True)
    assert len(fetch_ratings(db)) == len(observed_ratings[0]) + 2


@pytest.mark.slow
def test_ingest_reads_other_duckdb_file_and_target_file(empty):
    hugeint_id = 2**100 + 1
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(
            f"create table orders as select 1 as user, {hugeint_id} as item, 4 as rating"
        )
    original_state = Path("shop.duckdb").read_bytes()
    empty.ingest("shop.duckdb", table="orders", items_query="select item, 'A' as title from orders")
    assert fetch_ratings(empty) == [("1", str(hugeint_id), 4.0)]
    assert "Can't read" in expect_cli_error(
        empty, "ingest", "shop.duckdb", "--query", "drop table orders"
    )
    assert Path("shop.duckdb").read_bytes() == original_state
    for source, title in ((None, "AB"), (empty.path, "ABB")):
        empty.ingest(source, items_query="select item_id, title || 'B' as title from items")
        assert fetch_rows(empty, "select title from items") == [(title,)]


def test_missing_file_or_driver_is_reported(missing, monkeypatch):
    assert "does not exist" in expect_cli_error(
        missing, "ingest", "sqlite:///no.db", "--table", "t"
    )
    assert "does not exist" in expect_cli_error(missing, "ingest", "no.duckdb", "--table", "t")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert ".[postgres]" in expect_cli_error(
        missing, "ingest", "postgres://127.0.0.1/x", "--table", "t"
    )
    assert not list(Path().glob("*db"))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://recsql:hunter@{}",
        "postgres://recsql:hunter%40sesame@{}",
        "postgresql://recsql:hunter@sesame/sesame@{}",
        "postgresql://{}?user=recsql&password=hunter@sesame",
        "postgresql://{}?user=recsql&password=hunter&sesame=1",
        "postgresql://recsql@{}&password=hunter",
        "postgresql://recsql:hunter{}",
        "postgresql:/recsql:hunter@{}",
        "postgresql:///recsql:hunter@{}",
        "postgresql//recsql:hunter@{}",
        "postgersql://recsql:hunter@{}",
        "jdbc:postgresql://{}?password=hunter",
        "recsql:hunter@{}",
        "host={} password=hunter",
    ],
)
def test_password_is_redacted_from_errors_and_logs(postgres, db, url, caplog):
    caplog.set_level(logging.DEBUG)
    url = url.format(postgres.url.rpartition("@")[2])
    outputs = []
    for call in (
        lambda: db.ingest(url, table="orders"),
        lambda: db.ingest(url),
        lambda: db.recommend(all_users=True, output=url),
        lambda: table_export.write_table(RemoteDatabase(url), "lists", [build_block("a")]),
    ):
        with pytest.raises(recsql.RecsqlError) as exception_info:
            call()
        outputs += traceback.format_exception(exception_info.value)
    if "@" in url or "=" in url:
        outputs += [
            expect_cli_error(db, "stats", url),
            expect_cli_error(db, "ingest", "--items", url),
        ]
        outputs += [expect_cli_error(url, "stats")]
    assert not [text for text in (*outputs, caplog.text) if "hunter" in text or "sesame" in text]


def test_password_is_not_stored(postgres, empty):
    empty.ingest(postgres.url, query=RATINGS_QUERY)
    [(source,)] = fetch_rows(empty, "select source from _store.batches")
    assert source == f"the query of postgresql://{postgres.url.rpartition('@')[2]}"
    assert sa.make_url(postgres.url).password.encode() not in empty.path.read_bytes()


@pytest.mark.slow
def test_export_replaces_table_rows(server, trained, run_ids):
    run_id = run_ids["biased-mf"]
    name = 'My "lists"; --'
    for list_length in (3, 2):
        export_summary = trained.recommend(
            all_users=True, n=list_length, run=run_id, output=server.url, table=name
        )
    expected = trained.recommend(all_users=True, n=2, run=run_id)
    select_all_query = 'select * from "My ""lists""; --"'
    assert export_summary.n_rows[0] == len(expected)
    assert sorted(server.execute_sql(select_all_query)) == sorted(
        expected.itertuples(index=False, name=None)
    )
    output_arguments = ("--run", run_id, "-o", server.url, "--table", name)
    assert "it has the columns" in expect_cli_error(
        trained, "similar", "--all-items", *output_arguments
    )
    assert "Nothing is left" in expect_cli_error(
        trained, "recommend", 1, "--where", "false", *output_arguments
    )
    assert "--table" in expect_cli_error(trained, "recommend", 1, *output_arguments[:-2])
    assert len(server.execute_sql(select_all_query)) == len(expected)


def test_export_is_invisible_to_readers_until_commit(server):
    database = RemoteDatabase(server.url)

    def generate_checked_blocks(error=None):
        yield build_block("b")
        assert server.execute_sql("select user_id from lists") == [("a",)]
        if error:
            raise error
        yield build_block("c")

    table_export.write_table(database, "lists", [build_block("a")])
    with pytest.raises(KeyboardInterrupt):
        table_export.write_table(database, "lists", generate_checked_blocks(KeyboardInterrupt))
    assert table_export.write_table(database, "lists", generate_checked_blocks()) == 2
    assert server.execute_sql("select user_id from lists order by 1") == [("b",), ("c",)]


def test_concurrent_exports_serialize_and_preserve_reader_snapshot(postgres):
    database = RemoteDatabase(postgres.url)
    table_export.write_table(database, "lists", [build_block("a")])
    second_export = threading.Thread(
        target=table_export.write_table, args=(database, "lists", [build_block("c")])
    )

    def generate_blocks_during_second_export():
        yield build_block("b")
        second_export.start()
        second_export.join(0.3)

    with closing(postgres.engine.connect()) as reader:
        reader.exec_driver_sql("set transaction isolation level repeatable read; select 1")
        table_export.write_table(database, "lists", generate_blocks_during_second_export())
        second_export.join()
        assert reader.exec_driver_sql("select user_id from lists").all() == [("a",)]
    assert postgres.execute_sql("select user_id from lists") == [("c",)]


def test_export_with_lost_connection_keeps_previous_rows(postgres):
    database = RemoteDatabase(postgres.url)
    table_export.write_table(database, "lists", [build_block("a")])

    def generate_blocks_with_disconnect():
        yield build_block("b")
        postgres.execute_sql(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity "
            "where datname = current_database() and application_name = 'recsql'"
        )
        yield build_block("c")

    with pytest.raises(recsql.RecsqlError, match="Can't write the table lists"):
        table_export.write_table(database, "lists", generate_blocks_with_disconnect())
    assert postgres.execute_sql("select user_id from lists") == [("a",)]


@pytest.mark.slow
def test_databases_doc_examples_run(postgres):
    orders = generate_events().set_axis(["customer_id", "product_id", "ordered_at"], axis=1)
    orders.to_sql("orders", postgres.engine, index=False)
    postgres.execute_sql(
        """alter table orders alter ordered_at type timestamptz
        using now() - (ordered_at::bigint % 1000) * interval '1 hour';
        create table products as select distinct product_id, 'P' || product_id as title from orders
        """
    )
    for language, code in find_code_blocks("databases.md", "sh", "python"):
        code = code.replace("postgresql://shop@localhost/shop", postgres.url)
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                run_doc_command(line)
    assert fetch_rows("recsql.duckdb", "select count(*) from event_history") == [(len(orders),)]
    n_users = orders.customer_id.nunique()
    assert postgres.execute_sql("select count(distinct user_id), max(rank) from lists") == [
        (n_users, 10)
    ]
    assert postgres.execute_sql("select count(*) > 0 from similar_items") == [(True,)]
