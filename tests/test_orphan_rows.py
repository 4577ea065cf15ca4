"""Interrupted commits: atomic WAL replay in DuckDB 2, and the orphan rows of DuckDB 1."""

import lzma
import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, build_frame, digest_tables, fetch_rows, run_cli

from recsql.store import orphan_rows
from recsql.store.engine.session import Session

# DuckDB writes inserts of at least one row group to the WAL differently from smaller ones.
ROW_GROUP_SIZE = 122_880
SHELLS = [path for path in os.environ.get("RECSQL_TEST_SHELLS", "").split(os.pathsep) if path]
NEW_USER_RATING = build_frame(("newcomer", 1, 4.0, 1_700_000_000))
INSERT_ORPHAN_EVENTS = """
    insert into _store.events by name
    select * replace (61 + rowid % 2 as user_key, 2 as batch) from _store.events limit 40
"""


def execute_sql(db, statements):
    with duckdb.connect(db.path) as connection:
        connection.execute(statements)


def generate_large_ratings():
    row_indices = np.arange(5 * ROW_GROUP_SIZE // 2)
    columns = (
        row_indices // 100,
        row_indices * 7 % 1009,
        1 + row_indices % 5,
        1_700_000_000 + row_indices,
    )
    return pd.DataFrame(dict(zip(["user", "item", "rating", "time"], columns, strict=True)))


STEPS = {
    "ingest": lambda db: db.ingest(generate_large_ratings(), append=True),
    "split": lambda db: db.split(method="random", test_fraction=0.5),
    "train": lambda db: db.train("baseline"),
}


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_truncated_wal_replays_step_atomically(step, db, monkeypatch):
    for previous_step in list(STEPS)[: list(STEPS).index(step)]:
        STEPS[previous_step](db)
    before = digest_tables(db)
    wal_path = Path(f"{db.path}.wal")

    def copy_files(session, subject):
        # Copy in a subprocess, since closing the file in this process would release the lock.
        subprocess.run(["cp", db.path, wal_path, "killed"], check=True)

    Path("killed").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(Session, "_try_checkpoint", copy_files)
        STEPS[step](db)
    after = digest_tables(db)
    wal_bytes = Path("killed", wal_path.name).read_bytes()
    assert max(after[table][0][0] - before[table][0][0] for table in after) > ROW_GROUP_SIZE
    lengths = {
        *np.linspace(0, len(wal_bytes), 12, dtype=int),
        *(len(wal_bytes) - 4**n for n in range(5)),
    }
    n_partial_replays = 0
    for length in sorted(lengths):
        shutil.copy(Path("killed", db.path.name), db.path)
        wal_path.write_bytes(wal_bytes[:length])
        expected = after if length == len(wal_bytes) else before
        assert digest_tables(db) == expected, length
        # The first shell is DuckDB 1, which replays part of the step and leaves orphan rows.
        for shell in SHELLS[:1]:
            statements = "create table mine (n integer); drop table mine; checkpoint"
            subprocess.run([shell, db.path, statements], check=True, capture_output=True)
            n_partial_replays += digest_tables(db) != expected
        db.upgrade()
        assert digest_tables(db) == expected, length
    assert n_partial_replays or not SHELLS


@pytest.mark.slow
@pytest.mark.parametrize(
    "corruption_sql",
    [
        INSERT_ORPHAN_EVENTS,
        "update _store.events set superseded_in = 2 where user_key = 1",
        f"""{INSERT_ORPHAN_EVENTS};
        insert into _store.users by name select 61 as user_key, 'x' as user_id, 2 as last_batch;
        insert into _store.items by name
        select 46 as item_key, 'x' as item_id, [] as genres, 1 as n_ratings;
        update _store.users set last_batch = 2 where user_key < 9;
        update _store.items set n_ratings = n_ratings + 1""",
        "insert into _store.held_out select * replace (2 as split_id) from _store.held_out",
        "insert into _store.run_items select * replace (4 as run_id) from _store.run_items",
        "insert into _store.predictions select * replace (2 as run_id) from _store.predictions",
    ],
    ids=["history", "superseded", "ids and counts", "split", "next run", "earlier run"],
)
def test_write_removes_orphan_rows(corruption_sql, db):
    run_ids = [db.train("baseline").run_id for _ in range(3)]
    db.drop(run=run_ids[1])
    execute_sql(db, "create table mine as select 9 as run_id, 9 as batch")
    before = digest_tables(db)
    execute_sql(db, corruption_sql)
    assert "cut short" in run_cli(db, "upgrade").stderr
    assert digest_tables(db) == before
    assert "cut short" not in run_cli(db, "upgrade").stderr


@pytest.mark.slow
def test_next_ingest_does_not_inherit_orphan_rows(db):
    execute_sql(db, f"{INSERT_ORPHAN_EVENTS}; update _store.catalog set digest = 'older'")
    db.ingest(NEW_USER_RATING, append=True)
    assert fetch_rows(db, "select item_id from ratings where user_id = 'newcomer'") == [("1",)]


def test_ingest_mixed_with_orphan_rows_is_reported(db, monkeypatch):
    execute_sql(db, INSERT_ORPHAN_EVENTS)
    NEW_USER_RATING.to_csv("later.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(orphan_rows, "remove_orphan_rows", lambda *_: None)
        db.ingest("later.csv", append=True)
    stderr = run_cli(db, "upgrade").stderr
    assert "Ingest 2 (later.csv) is mixed" in stderr
    assert "41 rows, but its source had 1." in stderr


def test_item_key_of_interrupted_ingest_is_not_reused(db):
    execute_sql(
        db,
        """insert into _store.items by name
        select 46 as item_key, 'x' as item_id, 'X' as title, [] as genres, 0 as n_ratings""",
    )
    db.ingest(build_frame((1, "y", 4, 1), (1, "z", 4, 1)), append=True)
    new_items = fetch_rows(
        db, "select item_key, item_id from _store.items where item_key > 45 order by all"
    )
    assert new_items == [(46, "x"), (47, "y"), (48, "z")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ratings", "implicit"])
def test_released_file_is_repaired_before_append(kind, empty, caplog):
    archive_path = ROOT / "tests" / "released" / f"{kind}.duckdb.xz"
    empty.path.write_bytes(lzma.decompress(archive_path.read_bytes()))
    before = fetch_rows(empty, "from rating_history order by all")
    items = fetch_rows(empty, "from items order by all")
    [(user, item, rating)] = fetch_rows(
        empty, "select user_id, item_id, rating from ratings limit 1"
    )
    execute_sql(
        empty,
        """insert into _store.history select * replace (99 as batch) from _store.history limit 40;
        update _store.items set n_ratings = n_ratings + 1""",
    )
    repeated_rating = build_frame((user, item, rating, "2090-01-01"))
    summary = empty.ingest(repeated_rating, append=True, implicit=kind == "implicit")
    assert "(40 rows)" in caplog.text
    assert (summary.n_loaded, summary.n_replaced) == (1, kind == "ratings")
    empty.drop(ingest=fetch_rows(empty, "select max(batch) from ingests")[0][0])
    assert fetch_rows(empty, "from rating_history order by all") == before
    assert fetch_rows(empty, "select * exclude (is_retired) from items order by all") == items
