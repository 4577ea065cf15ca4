"""The database file: upgrades, user-defined objects, file size, and the stock DuckDB shell."""

import os
import re
import shutil
import subprocess

import duckdb
import pandas as pd
import pytest
from helpers import (
    ROOT,
    create_split_database,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
)

import recsql
from recsql.common.version import VERSION
from recsql.models import MODELS
from recsql.store import schema, views
from recsql.store.engine import sql_template

PUBLIC_OBJECTS_QUERY = """
    select view_name, comment from duckdb_views() where schema_name = 'main' and not internal
    union all select table_name, comment from duckdb_tables() where schema_name = 'main'
"""
MACRO_CALLS = [
    "recommend(1, genre := 'Western')",
    "predict(1, 5)",
    "similar_items(2)",
    "explain(1, 7)",
]
MACRO_CALLS += ["recommend_for([3, 8], among := [1, 2, 5])"]


def execute_sql(db, statements):
    with duckdb.connect(db.path) as connection:
        connection.execute(statements)


def test_every_public_object_has_comment(db):
    assert all(comment for _, comment in fetch_rows(db, PUBLIC_OBJECTS_QUERY))
    macro_comments_query = (
        "select comment from duckdb_functions() where schema_name = 'main' and not internal"
    )
    assert [bool(comment) for (comment,) in fetch_rows(db, macro_comments_query)] == [True] * len(
        [*MACRO_CALLS, "recommend_many"]
    )


@pytest.mark.slow
def test_stock_duckdb_shells_query_every_public_object(trained, run_ids):
    shells = [path for path in os.environ.get("RECSQL_TEST_SHELLS", "").split(os.pathsep) if path]
    if not shells:
        pytest.skip("RECSQL_TEST_SHELLS lists no DuckDB shells")
    names = [name for name, _ in fetch_rows(trained, PUBLIC_OBJECTS_QUERY)] + MACRO_CALLS
    names += [
        f"{call}, run := {run_ids['item-knn']})" for call in ("predict(1, 5", "similar_items(2")
    ]
    expected = [str(len(fetch_rows(trained, f"from {name}"))) for name in names]
    script = "".join(f"select count(hash(t)) from {name} t;" for name in names)
    for shell in shells:
        command = [shell, "-readonly", "-list", "-noheader", trained.path, script]
        assert subprocess.check_output(command, text=True).split() == expected


@pytest.fixture
def next_version(tmp_path, monkeypatch):
    """A function that simulates the next release, with one more migration, view and macro."""

    def install_next_version(
        migration="op.execute('alter table _store.runs add column remark varchar')",
    ):
        for directory in ("sql", "migrations"):
            shutil.copytree(
                sql_template.RESOURCES / directory,
                tmp_path / "next" / directory,
                dirs_exist_ok=True,
            )
        (tmp_path / "next/sql/store/views/99.sql").write_text(
            "create or replace view novelty as select 1;\n"
            "comment on view novelty is 'New; and ours.';\n"
            "-- A macro.\ncreate or replace macro novel(n) as table select n;\n"
            "comment on macro table novel is 'New.';\n"
        )
        (tmp_path / "next/migrations/versions/9999_next.py").write_text(
            "from alembic import op\nrevision = '9999'\n"
            f"down_revision = '{latest_revision}'\ndef upgrade(): {migration}\n"
        )
        for module in (schema, views):
            monkeypatch.setattr(module, "RESOURCES", tmp_path / "next")
        views.read_definitions.cache_clear()

    latest_revision = schema._list_revisions()[-1]
    yield install_next_version
    views.read_definitions.cache_clear()


@pytest.mark.slow
def test_upgrade_preserves_results_and_user_defined_objects(trained, next_version):
    execute_sql(
        trained, "create table mine as from ratings; create view my_view as from leaderboard"
    )
    before = fetch_rows(trained, "from my_view"), fetch_rows(trained, "from mine")
    next_version()
    assert "recsql upgrade" in expect_cli_error(trained, "stats")
    assert trained.upgrade()
    assert not trained.upgrade()
    assert (fetch_rows(trained, "from my_view"), fetch_rows(trained, "from mine")) == before
    assert fetch_rows(trained, "from novelty") == [(1,)]


@pytest.mark.slow
def test_failed_upgrade_changes_nothing(trained, next_version):
    before = digest_tables(trained)
    next_version("op.execute('delete from metrics'); raise KeyboardInterrupt")
    assert run_cli(trained, "split").exit_code != 0
    assert digest_tables(trained) == before
    assert fetch_rows(trained, "from recommend(1)")


@pytest.mark.slow
def test_user_defined_object_overrides_new_public_name_until_renamed(db, next_version):
    execute_sql(
        db, "create view Novelty as select 'mine'; create macro novel(n) as table select -n"
    )
    next_version()
    stderr = run_cli(db, "upgrade").stderr
    assert "Your own novelty stays" in stderr and "Your own novel stays" in stderr
    assert fetch_rows(db, "from novelty, novel(2)") == [("mine", -2)]
    assert dict(fetch_rows(db, PUBLIC_OBJECTS_QUERY))["Novelty"] is None
    assert not db.upgrade()
    execute_sql(db, "alter view novelty rename to mine")
    assert db.upgrade()
    assert fetch_rows(db, "from mine, novelty, novel(2)") == [("mine", 1, -2)]


@pytest.mark.slow
def test_adopting_file_rejects_only_reserved_names(missing):
    generate_ratings().to_csv("r.csv", index=False)
    execute_sql(
        missing, "create table event_history as from 'r.csv'; create table runs as select 1"
    )
    assert "needs the name runs," in expect_cli_error(missing, "ingest", "--table", "event_history")
    execute_sql(missing, "drop table runs")
    missing.ingest(table="event_history")
    assert fetch_rows(missing, "from event_history") == duckdb.sql("from 'r.csv'").fetchall()
    assert len(fetch_rows(missing, "from ratings")) == len(generate_ratings())


def test_file_with_objects_only_in_wal_is_not_blank(missing):
    execute_sql(missing, "pragma disable_checkpoint_on_shutdown; create macro mine() as 1")
    assert "not a recsql database" in expect_cli_error(missing, "upgrade")


def test_internal_sql_reads_no_overridable_name():
    names = "|".join(views.get_overridable_names())
    assert "deployments" in names
    reference_pattern = re.compile(
        rf"""(?:\b(?:from|join)\s+|\bmain\.)"?(?:{names})\b(?!\s+import)""", re.I
    )
    # Matches a name in a comma-separated table list, or in a macro call.
    list_or_call_pattern = re.compile(
        rf"\bfrom\s[^\n]*,\s*(?:{names})\b|(?<![\w.])(?<!macro )(?:{names})\s*\(", re.I
    )
    for path in sql_template.RESOURCES.glob("sql/**/*.sql"):
        code = re.sub(r"--.*|'[^']*'", "", path.read_text(encoding="utf-8"))
        assert not reference_pattern.search(code) and not list_or_call_pattern.search(code), path
    for path in ROOT.glob("recsql/**/*.py"):
        assert not reference_pattern.search(path.read_text(encoding="utf-8")), path


def test_newer_schema_revision_is_rejected(db):
    execute_sql(db, "update _store.alembic_version set version_num = '9999'")
    assert "newer recsql" in expect_cli_error(db, "stats")
    assert "newer recsql" in expect_cli_error(db, "split")


def test_newer_views_are_not_downgraded(db):
    execute_sql(db, "update _store.catalog set digest = '0.100.0+other'")
    before = digest_tables(db)
    for command in ("stats", "split", "upgrade"):
        assert "newer recsql" in expect_cli_error(db, command)
    assert digest_tables(db) == before


@pytest.mark.parametrize("catalog_version", ["ffffffff", "0.1.9+other", f"{VERSION}+other"])
def test_views_of_older_or_equal_release_are_replaced(catalog_version, db):
    execute_sql(db, f"update _store.catalog set digest = '{catalog_version}'")
    assert db.upgrade()
    assert fetch_rows(db, "select distinct split_part(digest, '+', 1) from _store.catalog") == [
        (VERSION,)
    ]


def test_upgrade_rolls_back_with_enclosing_transaction(missing):
    execute_sql(missing, "create table mine as select 1")
    with pytest.raises(KeyError), missing._file.write_or_create() as session, session.transaction():
        assert schema.upgrade_schema(session, missing.path, adopt=True)
        raise KeyError
    assert list(digest_tables(missing)) == ["mine"]


@pytest.mark.slow
def test_drop_removes_all_rows_and_run_ids_are_not_reused(db):
    before = digest_tables(db)
    run_ids = [db.train(name).run_id for name in ("bayes", "ease", "item-knn")]
    for run_id in run_ids:
        db.drop(run=run_id)
    assert digest_tables(db) == before
    assert db.train("popular").run_id > max(run_ids)


@pytest.mark.slow
def test_repeated_train_and_drop_does_not_grow_file(empty):
    db = create_split_database(empty.path, generate_ratings(1500, 400))
    db.train("baseline")
    file_sizes = []
    for _ in range(20):
        db.drop(run=db.train(recsql.BiasedMF(epochs=1)).run_id)
        file_sizes.append(db.path.stat().st_size)
    assert max(file_sizes[10:]) <= 1.1 * max(file_sizes[:10])


def test_sqlalchemy_engine_is_read_only_and_releases_lock(trained):
    assert len(pd.read_sql("FROM runs", trained.engine)) == len(MODELS)
    with pytest.raises(Exception, match="read-only"), trained.engine.begin() as connection:
        connection.exec_driver_sql("delete from metrics")
    with trained.engine.connect(), pytest.raises(recsql.RecsqlError, match="another connection"):
        trained.train("popular")
    assert trained.train("popular").run_id == len(MODELS) + 1


@pytest.mark.slow
def test_ingest_and_split_spill_to_disk_above_memory_limit(tmp_path):
    duckdb.sql(
        "copy (select i // 100 as user, hash(i) % 5000 as item, i % 5 as rating, i as time "
        "from range(4000000) t(i)) to 'r.csv'"
    )
    db = recsql.Database("spilling.duckdb", threads=1, memory_limit="150MB")
    summary = db.ingest("r.csv")
    db.split()
    stats = db.stats().iloc[0]
    assert stats.n_train + stats.n_test == summary.n_loaded > 3_900_000
    assert {path.name for path in tmp_path.iterdir()} == {"r.csv", "spilling.duckdb"}
