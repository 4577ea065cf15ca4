"""Item and user loads have a batch, can be reverted, and are rejected if destructive."""

import lzma
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from alembic import command
from alembic.config import Config
from helpers import ROOT, build_frame, digest_tables, expect_cli_error, fetch_rows, run_cli

import recsql
from recsql.common.errors import InputError
from recsql.store import event_log, schema

ITEM_COUNT = 45
ITEM_IDS = range(1, ITEM_COUNT + 1)
STOCK_FRAME = pd.DataFrame({"item": ITEM_IDS, "stock": [number % 7 for number in ITEM_IDS]})


def load_text(db, text, entity="items", **options):
    Path(f"{entity}.csv").write_text(text, encoding="utf-8")
    return db.ingest(**{entity: f"{entity}.csv"}, **options)


def get_state(db):
    """Return the types and rows of each view that a load changes, with columns sorted by name."""
    state = {}
    for view in ("items", "item_details", "user_details"):
        types = sorted(row[:2] for row in fetch_rows(db, f"describe {view}"))
        columns = ", ".join('"{}"'.format(name.replace('"', '""')) for name, _ in types)
        state[view] = types, fetch_rows(db, f"select {columns} from {view} order by all")
    return state


def get_retired_ids(db):
    return [
        row[0] for row in fetch_rows(db, "select item_id from items where is_retired order by 1")
    ]


@pytest.mark.slow
def test_revert_restores_values_columns_types_items_retirements_and_rejects(db):
    load_text(db, "id,stock,size\n1,5,10+\n2,6,38\n3,7,S\n")
    expected = get_state(db)
    summary = load_text(
        db,
        'id,title,genres,stock,size,"it\'s $new"\n1,X,"A ""b""|C",1.5,40,a\nnew,Y,D,2,41,b\n'
        "2,Z,,x,1,c\n",
        column_types="size=number",
        complete=True,
        skip_bad_rows=True,
        accept_changes=True,
    )
    assert (summary.batch, summary.n_new_items, summary.n_retired) == (3, 1, 43)
    assert fetch_rows(db, "select batch, n_rows, n_described_items from ingests")[1:] == [
        (2, 0, 3),
        (3, 0, 2),
    ]
    assert "cut short" not in run_cli(db, "upgrade").stderr
    assert fetch_rows(db, "select batch, value from rejected_rows") == [(3, "x")]
    assert "items.csv" in run_cli(db, "drop", "--ingest", 3).stderr
    assert get_state(db) == expected
    assert not fetch_rows(db, "from rejected_rows")
    assert "no ingest 3" in expect_cli_error(db, "drop", "--ingest", 3)


def create_random_load(rng, entity):
    ids = rng.choice(np.arange(41, 51), rng.integers(3, 8), replace=False)
    values = {
        "title": ["A", "B", None],
        "genres": ["X|Y", "Z", None],
        "stock": [0, 1],
        "price": [1, 2, 2.5],
    }
    table = pd.DataFrame({"id": ids})
    for name in rng.choice(list(values), 2, replace=False):
        table[str(name)] = [f"{value or ''}" for value in rng.choice(values[name], len(ids))]
    if "stock" in table:
        table["stock"] = table["stock"].replace("", "0")
    is_complete = bool(entity == "items" and rng.random() < 0.4)
    return {entity: table, "complete": is_complete, "accept_changes": True}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "entity"), [(0, "items"), (1, "items"), (2, "users")])
def test_reverts_in_any_order_equal_never_loading(seed, entity, db):
    rng = np.random.default_rng(seed)
    reference = recsql.Database(shutil.copy(db.path, "reference.duckdb"))
    initial_state = get_state(db)
    loads = [create_random_load(rng, entity) for _ in range(4)]
    batches = [db.ingest(**load).batch for load in loads]
    drop_order = rng.permutation(4)
    for index in drop_order[:2]:
        db.drop(ingest=batches[index])
    for index in sorted(drop_order[2:]):
        reference.ingest(**loads[index])
    state = get_state(db)
    for view, (_, expected_rows) in get_state(reference).items():
        assert state[view][1] == expected_rows
    for index in drop_order[2:]:
        db.drop(ingest=batches[index])
    assert get_state(db) == initial_state


@pytest.mark.slow
def test_revert_keeps_value_repeated_by_later_load(db):
    load_text(db, "id,stock\n1,5\n2,6\n3,7\n")
    zero_load = load_text(db, "id,stock\n1,0\n2,0\n3,0\n")
    later_load = load_text(db, "id,stock\n1,0\n2,4\n")
    db.drop(ingest=zero_load.batch)
    query = "select stock from item_details where stock is not null order by item_id"
    assert fetch_rows(db, query) == [(0,), (4,), (7,)]
    db.drop(ingest=later_load.batch)
    assert fetch_rows(db, query) == [(5,), (6,), (7,)]


@pytest.mark.slow
def test_events_items_and_users_of_one_command_share_a_batch(db):
    expected = get_state(db)
    items = pd.DataFrame({"item": ["1", "new"], "title": ["Renamed", "New"]})
    users = pd.DataFrame({"user": ["1"], "country": ["Peru"]})
    summary = db.ingest(
        build_frame(("1", "new", 4, 1_700_000_000)), items, users=users, append=True
    )
    assert summary.batch == 2
    counts_query = "select batch, n_loaded, n_described_items, n_described_users from ingests"
    assert fetch_rows(db, counts_query)[1:] == [(2, 1, 2, 1)]
    db.drop(ingest=2)
    assert get_state(db) == expected


@pytest.mark.slow
def test_repeated_load_changes_nothing_and_log_version_is_unchanged(db):
    Path("stock.csv").write_text("id,stock\n1,5\n2,6,7,8\n")
    arguments = ("ingest", "--items", "stock.csv", "--skip-bad-rows")
    assert "batch    2" in run_cli(db, *arguments).stdout
    expected = digest_tables(db)
    assert "batch" not in run_cli(db, *arguments).stdout
    assert digest_tables(db) == expected
    db.drop(ingest=2)
    with db._file.read() as session:
        assert event_log.load_event_log(session).batch == 1


@pytest.mark.slow
def test_undo_log_stores_only_changed_fields(db):
    db.ingest(items=STOCK_FRAME.assign(price=2.5))
    batch = db.ingest(items=STOCK_FRAME.assign(price=2.5).replace({"stock": {6: 5}})).batch
    changes_query = "select field, count(*) from _store.detail_changes where batch = ? group by all"
    assert fetch_rows(db, changes_query, [batch]) == [("column:stock", 6)]
    ranges_query = (
        "select distinct first_keys, last_keys from _store.detail_coverage where batch = ?"
    )
    assert fetch_rows(db, ranges_query, [batch]) == [([1], [ITEM_COUNT])]


@pytest.mark.slow
def test_revert_that_breaks_scenario_is_rejected(db):
    batch = db.ingest(items=STOCK_FRAME).batch
    db.train("popular", all=True)
    db.scenario("home", where="stock > 0")
    expected = digest_tables(db)
    assert "scenario home" in expect_cli_error(db, "drop", "--ingest", batch)
    assert digest_tables(db) == expected


@pytest.mark.slow
def test_withdrawn_item_survives_item_files_and_reverts(db):
    batch = db.ingest(items=STOCK_FRAME.iloc[2:], complete=True).batch
    db.drop(item=1)
    db.drop(ingest=batch)
    assert get_retired_ids(db) == ["1"]
    STOCK_FRAME.to_csv("stock.csv", index=False)
    assert "--undo" in run_cli(db, "ingest", "--items", "stock.csv", "--complete").stderr
    assert get_retired_ids(db) == ["1"]
    assert "no item '99'" in expect_cli_error(db, "drop", "--item", 1, "--item", 99, "--undo")
    assert run_cli(db, "drop", "--item", 1, "--undo").exit_code == 0
    assert get_retired_ids(db) == []


@pytest.mark.slow
def test_item_retired_in_released_file_requires_undo(empty):
    archive = ROOT / "tests/released/shop.duckdb.xz"
    empty.path.write_bytes(lzma.decompress(archive.read_bytes()))
    with duckdb.connect(empty.path) as connection:
        for kind, name in connection.execute("select kind, name from _store.catalog").fetchall():
            connection.execute(f"drop {kind} if exists {name}")
    # This file predates `is_retired`, so it is upgraded to the revision that added it.
    config = Config()
    config.set_main_option("script_location", str(ROOT / "migrations"))
    with schema.create_unpooled_engine(lambda: duckdb.connect(empty.path)).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
    with duckdb.connect(empty.path) as connection:
        retire_statement = (
            "update _store.items set is_retired = true where item_key = 1 returning item_id"
        )
        [(item_id,)] = connection.execute(retire_statement).fetchall()
    empty.ingest(items=pd.DataFrame({"id": [item_id], "shelf": [3]}))
    assert get_retired_ids(empty) == [item_id]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (STOCK_FRAME.head(3), {"complete": True}, "retire 42 of 45 items"),
        (STOCK_FRAME.head(30), {"complete": True}, "retire 15 of 45 items"),
        (STOCK_FRAME.assign(stock=0), {}, "'stock' to '0' for 39 of the 39 items"),
        (STOCK_FRAME.assign(stock=0).head(30), {}, "'stock' to '0' for 26 of the 39 items"),
        (STOCK_FRAME.assign(stock=None), {}, "'stock' to NULL for 45 of the 45 items"),
        (STOCK_FRAME.assign(stock=999), {}, "'stock' to '999'"),
        (STOCK_FRAME.assign(title="Untitled"), {}, "'title' to 'Untitled'"),
        (STOCK_FRAME.assign(is_active=False), {}, "'is_active' to 'false'"),
    ],
)
def test_destructive_load_requires_accept_changes(items, options, message, db):
    db.ingest(items=STOCK_FRAME.assign(is_active=True))
    expected = digest_tables(db)
    with pytest.raises(InputError, match=f"{message}.*accept_changes"):
        db.ingest(items=items, **options)
    assert digest_tables(db) == expected
    assert db.ingest(items=items, accept_changes=True, **options).batch == 3


def test_collapsed_user_column_is_rejected(db):
    users = pd.DataFrame({"user": range(1, 21), "country": ["Peru", "Japan"] * 10})
    db.ingest(users=users)
    with pytest.raises(InputError, match="'country' to NULL for 20 of the 20 users"):
        db.ingest(users=users.assign(country=None))


@pytest.mark.slow
def test_load_that_empties_scenario_is_rejected(db):
    db.ingest(items=STOCK_FRAME)
    db.train("popular", all=True)
    db.scenario("home", where="stock > 0")
    negative_stock = STOCK_FRAME.assign(stock=-STOCK_FRAME.stock)
    with pytest.raises(InputError, match="scenario home with 0 of its 39 items"):
        db.ingest(items=negative_stock)
    assert db.ingest(items=STOCK_FRAME.assign(stock=STOCK_FRAME.stock - 1)).batch == 3
    assert db.ingest(items=negative_stock, accept_changes=True).batch == 4


@pytest.mark.slow
def test_non_destructive_loads_are_accepted(db):
    db.ingest(items=STOCK_FRAME.assign(export="a", is_featured=STOCK_FRAME.item <= 15))
    nightly_export = STOCK_FRAME.assign(
        stock=STOCK_FRAME.stock[::-1].values, export="b", is_featured=STOCK_FRAME.item > 30
    )
    assert db.ingest(items=nightly_export).changed_columns == ("stock", "export", "is_featured")
    assert db.ingest(items=STOCK_FRAME.head(15).assign(stock=0)).changed_columns == ("stock",)
    assert db.ingest(items=STOCK_FRAME.head(35), complete=True).n_retired == 10


@pytest.mark.slow
def test_live_only_copy_has_no_undo_log(db):
    db.ingest(users=pd.DataFrame({"user": [1], "city": ["Quetzaltenango"]}))
    db.ingest(users=pd.DataFrame({"user": [1], "city": ["Lima"]}))
    db.train("popular", all=True)
    db.publish("copy.duckdb", live_only=True)
    assert fetch_rows("copy.duckdb", "select batch from ingests") == [(1,)]
    assert not fetch_rows("copy.duckdb", "from _store.detail_changes")
    assert fetch_rows("copy.duckdb", "select city from user_details") == [("Lima",)]


@pytest.mark.slow
def test_erase_clears_undo_log_and_revert_does_not_restore_user(db):
    user_id = "ann@example.org"
    load_text(db, f"id,city,referrer\n{user_id},Quetzaltenango,\n1,Lima,{user_id}\n", "users")
    Path(f"{user_id}.csv").write_text(f"id,city,referrer\n{user_id},Ouagadougou,\n1,Cusco,\n")
    batch = db.ingest(users=f"{user_id}.csv").batch
    personal_values = (user_id.encode(), b"Quetzaltenango", b"Ouagadougou")
    assert all(value in db.path.read_bytes() for value in personal_values)
    db.erase(user_id)
    assert not [value for value in personal_values if value in db.path.read_bytes()]
    db.drop(ingest=batch)
    assert fetch_rows(db, "from user_details") == [("1", "Lima", None)]
