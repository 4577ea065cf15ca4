"""The command line, Python, exports, HTTP and the macros give the same rows, for every list model.

The catalog is larger than the candidate count of blend. Its keys are not in id order, and pairs
of items have identical events, so that there are ties.
"""

import shutil

import duckdb
import pandas as pd
import pytest
from helpers import (
    assert_same_list,
    fetch_rows,
    generate_events,
    generate_titles,
    recommend_by_macro,
    run_cli,
    run_cli_json,
    run_server,
)

import recsql
from recsql.models import MODELS

LIST_MODELS = [name for name, model in MODELS.items() if not model.predicts_ratings]
IN_STOCK = "item_id::int % 3 > 0"
# Tuples of a user id, a basket and options.
REQUESTS = [
    ("1", [], {}),
    ("2", [], {"n": 25, "repeats": True}),
    ("new", [], {"genre": ["Drama"]}),
    ("nobody", [], {"exclude": ["1", "2", "none"]}),
    (None, ["8", "999", "3", "8"], {"where": IN_STOCK}),
    ("3", ["40", "7"], {"exclude": ["1", "2"], "n": 5}),
    ("4", [], {"offset": 7, "n": 6}),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("interfaces") / "shop.duckdb")
    events = generate_events(n_users=200, n_items=100, max_ratings=12)
    duplicate_events = events[events.item > 80].assign(item=lambda rows: rows.item + 20)
    db.ingest(duplicate_events, implicit=True)
    db.ingest(events, generate_titles(125), append=True)
    options = {"blend": {"candidates": 35}}
    run_ids = {
        name: db.train(name, all=True, **options.get(name, {})).run_id for name in LIST_MODELS
    }
    db.ingest(pd.DataFrame({"user": "new", "item": [3, 90], "time": 1_700_000_000}), append=True)
    return db, run_ids


@pytest.fixture(scope="module")
def server(shop):
    with run_server(shop[0], named_filter=f"in_stock={IN_STOCK}") as server:
        yield server


def build_cli_arguments(user, basket, options):
    arguments = [user] if user else []
    for item in basket:
        arguments += ["--item", item]
    for name, value in options.items():
        flag = "-n" if name == "n" else f"--{name}"
        if value is True:
            arguments.append(flag)
            continue
        for element in value if isinstance(value, list) else [value]:
            arguments += [flag, element]
    return arguments


@pytest.mark.slow
@pytest.mark.parametrize("model", LIST_MODELS)
def test_all_interfaces_return_equal_rows(model, shop, server):
    db, run_ids = shop
    db.deploy(run_ids[model], "recommend")
    assert server.caught_up()["run_ids"]["recommend"] == run_ids[model]
    for user, basket, options in REQUESTS:
        expected = recommend_by_macro(db, user, basket, **options)
        cli_rows = pd.DataFrame(
            run_cli_json(db, "recommend", *build_cli_arguments(user, basket, options))
        )
        python_rows = db.recommend(user, item=basket or None, **options)
        body = {"user": user, "items": basket} | options
        if body.pop("where", None):
            body["filter"] = "in_stock"
        for actual in (cli_rows, python_rows, server.answer("/recommend", body)):
            assert_same_list(actual, expected)
        if "because" in python_rows:
            assert cli_rows.because.fillna("").tolist() == python_rows.because.fillna("").tolist()
        if user:
            db.recommend(["5", user], item=basket or None, output="x.parquet", **options)
            assert_same_list(
                duckdb.sql(f"from 'x.parquet' where user_id = '{user}'").df(), expected
            )


@pytest.mark.slow
@pytest.mark.parametrize("model", LIST_MODELS)
def test_exclude_query_equals_per_user_exclude(model, shop):
    db, run_ids = shop
    run_id = run_ids[model]
    exclude_query = (
        f"select user_id, item_id from recommendations where run_id = {run_id} and rank <= 3"
    )
    rows = db.recommend(all_users=True, run=run_id, exclude_query=exclude_query)
    excluded_ids = [
        item
        for (item,) in fetch_rows(db, f"select item_id from ({exclude_query}) where user_id = '1'")
    ]
    expected = db.recommend(1, run=run_id, exclude=excluded_ids)
    assert len(excluded_ids) == 3 and not set(excluded_ids) & set(expected.item_id)
    assert_same_list(rows[rows.user_id == "1"], expected)
    assert_same_list(
        run_cli_json(db, "recommend", 1, "--run", run_id, "--exclude-query", exclude_query),
        expected,
    )


@pytest.mark.slow
@pytest.mark.parametrize("n", [10, 50])
def test_pages_have_no_duplicates_or_gaps(n, shop):
    db, run_ids = shop
    run_id = run_ids["blend"]
    pages = [
        db.recommend(range(1, 30), n, run=run_id, offset=offset) for offset in range(0, 150, n)
    ]
    unpaged_rows = db.recommend(range(1, 30), 150, run=run_id)
    for user, rows in pd.concat(pages).groupby("user_id"):
        expected = unpaged_rows[unpaged_rows.user_id == user]
        assert rows["rank"].tolist() == expected["rank"].tolist()
        assert sorted(rows.item_id) == sorted(expected.item_id)


@pytest.mark.slow
def test_database_caches_run_until_file_changes(shop, tmp_path):
    db = recsql.Database(shutil.copy(shop[0].path, tmp_path))
    initial_rows = db.recommend("nobody")
    with duckdb.connect().execute(f"attach '{db.path}'"):
        assert db.recommend("nobody").equals(initial_rows)
    assert run_cli(db, "drop", "--item", initial_rows.item_id[0]).exit_code == 0
    assert db.recommend("nobody").item_id[0] == initial_rows.item_id[1]
