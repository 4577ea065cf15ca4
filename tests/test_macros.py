"""Filters and baskets in the stored macros, in Python's DuckDB and in the shells."""

import json
import os
import shutil
import subprocess

import duckdb
import numpy as np
import pytest
from helpers import build_frame, fetch_rows, generate_events, generate_titles

import recsql
from recsql.data.index import Index
from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.models import MODELS
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import runs

SHELLS = [shell for shell in os.environ.get("RECSQL_TEST_SHELLS", "").split(":") if shell]
EVENT_MODELS = ["blend", "ease", "buy-again", "popular", "implicit-als"]
RATING_MODELS = ["blend", "ease", "popular", "baseline", "implicit-als", "mf", "biased-mf", "bayes"]
BASKET = ["3", "nowhere", "8", "late", "12", "3", "20"]
KNOWN_BASKET_ITEMS = ["3", "8", "12", "3", "20"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Repeated purchases. Item `late` is newer than the runs; 46 and 47 are unsold."""
    db = recsql.Database(tmp_path_factory.mktemp("macros") / "shop.duckdb")
    db.ingest(generate_events(), generate_titles(47), implicit=True, repeats=True)
    db.split()
    run_ids = {name: db.train(MODELS[name]()).run_id for name in reversed(EVENT_MODELS)}
    late_event = build_frame((2, "late", 1, 1_700_000_000)).drop(columns="rating")
    db.ingest(late_event, append=True, implicit=True)
    return db, run_ids


def fetch_item_ids(db, call):
    return [item for [item] in fetch_rows(db, f"select item_id from {call}")]


def assert_scored_as_in_python(db, run_id, items, **constant_columns):
    with db._file.read() as session:
        loaded_run = LoadedRun.load(session, runs.get_run(session, run_id))
        item_keys = dict(session.run_raw("select item_id, item_key from _store.items").values)
    columns = {
        "user_key": np.zeros(len(items), np.int32),
        "item_key": np.array([item_keys[item] for item in items], np.int32),
        "moment": 2**62 + np.arange(len(items)),
    } | {name: np.full(len(items), value) for name, value in constant_columns.items()}
    history = Interactions.from_columns(
        columns, Index(np.zeros(1)), loaded_run.items, keep_log=True
    )
    scores = loaded_run.scorer.score(
        Users.from_histories(history), np.arange(len(loaded_run.items))
    )[0]
    scores_by_key = dict(zip(loaded_run.items.keys.tolist(), scores.tolist(), strict=True))
    actual = fetch_rows(
        db,
        "select item_id, score from recommend_for(?, 99, ?, repeats := true) where not is_fallback",
        [BASKET, run_id],
    )
    expected = {item: scores_by_key[key] for item, key in item_keys.items() if key in scores_by_key}
    assert dict(actual) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVENT_MODELS)
def test_event_basket_scores_match_python(name, shop):
    db, run_ids = shop
    assert_scored_as_in_python(db, run_ids[name], KNOWN_BASKET_ITEMS, weight=1.0)


@pytest.mark.parametrize("name", RATING_MODELS)
def test_rating_basket_scores_match_python(name, trained, run_ids):
    assert_scored_as_in_python(trained, run_ids[name], KNOWN_BASKET_ITEMS[1:], rating=5.0)


def test_basket_items_are_excluded_unless_repeats_is_set(shop):
    db, _ = shop
    with_repeats = set(fetch_item_ids(db, f"recommend_for({BASKET}, n := 99, repeats := true)"))
    without_repeats = set(fetch_item_ids(db, f"recommend_for({BASKET}, n := 99)"))
    assert with_repeats - without_repeats == {"late", *KNOWN_BASKET_ITEMS}
    assert fetch_rows(db, "from recommend_for(3)") == fetch_rows(
        db, "from recommend_for(['3', null])"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["blend", "ease", "implicit-als"])
def test_user_with_basket_scores_like_stored_events(name, trained):
    trained.train(name, all=True)
    basket = [
        fetch_rows(trained, "select min(item_id) from ratings where user_id = '1'")[0][0],
        "20",
    ]
    before = fetch_rows(trained, "from recommend(1, 99)")
    assert fetch_rows(trained, "from recommend(1, 99, items := ['nowhere'])") == before
    actual = fetch_rows(trained, f"select item_id, score from recommend(1, 99, items := {basket})")
    appended_ratings = [(1, item, 5, 1_700_000_000 + index) for index, item in enumerate(basket)]
    trained.ingest(build_frame(*appended_ratings), append=True)
    stored = fetch_rows(trained, "select item_id, score from recommend(1, 99)")
    assert dict(actual) == pytest.approx(dict(stored), abs=1e-3)


@pytest.mark.parametrize("call", ["recommend(1", "recommend('nobody'", "recommend_for([3]"])
def test_exclude_overrides_other_filters(call, shop):
    db, _ = shop
    call += ", n := 99, repeats := true"
    full_list = fetch_item_ids(db, f"{call})")
    assert fetch_item_ids(db, f"{call}, exclude := {full_list[0]})") == full_list[1:]
    assert fetch_item_ids(db, f"{call}, exclude := ['nowhere', 'late'])") == [
        item for item in full_list if item != "late"
    ]
    assert fetch_item_ids(db, f"{call}, among := [4, 5], exclude := [4, null])") == ["5"]


@pytest.mark.slow
def test_tied_explanations_are_ordered_by_item_id(empty):
    pairs = [(user, item) for user in (1, 2) for item in (9, 10, 100)] + [(1, 5), (3, 7)]
    events = build_frame(*[(*pair, 1, 1_700_000_000) for pair in pairs]).drop(columns="rating")
    empty.ingest(events, implicit=True)
    empty.train("blend", all=True)
    assert fetch_item_ids(empty, "explain(2, 5)") == ["9", "10", "100"]


@pytest.mark.slow
def test_macro_ids_are_normalized_like_ingest(empty):
    composed = "Jos\u00e9"
    decomposed = " Jose\u0301\t"
    pairs = [(decomposed, decomposed), (decomposed, "a"), ("b", "a"), ("b", "c"), ("c", composed)]
    empty.ingest(
        build_frame(*[(*pair, 3 + index % 3, 1_700_000_000) for index, pair in enumerate(pairs)])
    )
    empty.train("baseline", all=True)
    empty.train("ease", all=True)
    for call in (
        "recommend($id)",
        "recommend('b', among := [$id])",
        "recommend('b', exclude := $id)",
        "recommend_for([$id])",
        "predict($id, $id)",
        "similar_items($id)",
        "explain('b', $id)",
    ):
        known, unnormalized, unknown = (
            fetch_rows(empty, "from " + call.replace("$id", f"'{raw_id}'"))
            for raw_id in (composed, decomposed, "nobody")
        )
        assert unnormalized == known != unknown, call


@pytest.mark.slow
@pytest.mark.parametrize("basket", ["[]", "null", "['nowhere']"])
def test_basket_of_unknown_items_gets_unknown_user_list(basket, shop):
    db, run_ids = shop
    for run in run_ids.values():
        actual = fetch_rows(db, f"from recommend_for({basket}, run := {run})")
        assert actual == fetch_rows(db, f"from recommend('nobody', run := {run})")
        assert [row[4] for row in actual] == [True] * 10


def test_shortlist_run_returns_fallbacks_for_basket(trained, run_ids):
    call = f"recommend_for([3], run := {run_ids['item-knn']})"
    assert fetch_rows(trained, f"select is_fallback from {call}") == [(True,)] * 10


@pytest.mark.slow
@pytest.mark.parametrize("call", ["recommend(1", "recommend_for([3, 8]", "similar_items(3"])
def test_among_filters_before_limit(call, shop):
    db, _ = shop
    full_list = fetch_item_ids(db, f"{call}, n := 99)")
    allowed_ids_query = "(select list(item_id) from items where item_id like '2%')"
    expected = [item for item in full_list if item.startswith("2")][:5]
    assert fetch_item_ids(db, f"{call}, n := 5, among := {allowed_ids_query})") == expected
    assert fetch_item_ids(db, f"{call}, n := 5, among := [2, 2, null])") == ["2"]
    assert fetch_item_ids(db, f"{call}, n := 99, among := null)") == full_list
    assert fetch_item_ids(db, f"{call}, among := [])") == []
    assert (
        fetch_item_ids(db, f"{call}, among := (select list(item_id) from items where false))") == []
    )


@pytest.mark.parametrize("call", ["recommend(1", "recommend_for([3]", "similar_items(3"])
def test_among_ranks_unscored_items_as_fallbacks(call, shop):
    db, run_ids = shop
    among = ["47", "late", "46", "nowhere", "5"]
    actual = fetch_rows(db, f"from {call}, run := {run_ids['implicit-als']}, among := {among})")
    unscored = ["46", "47", "late"] if "similar" in call else ["late", "46", "47"]
    assert [row[1] for row in actual] == ["5", *unscored]
    assert [row[4] for row in actual] == [False, True, True, True]
    assert not actual[-1][3]


@pytest.mark.parametrize("name", ["blend", "implicit-als"])
@pytest.mark.parametrize("macro", ["recommend({0}", "recommend_for([{0}, 9]", "similar_items({0}"])
def test_macro_arguments_accept_correlated_columns(macro, name, shop):
    db, run_ids = shop
    argument_rows = [(1, [4, 5, 6, 46]), (7, [5, 30])]
    call = f"{macro}, n := 3, run := {run_ids[name]}, among := {{1}})"
    actual = fetch_rows(
        db,
        f"select asked.item_id, answer.item_id from (values {str(argument_rows)[1:-1]}) "
        f"as asked(item_id, items), {call.format('item_id', 'items')} as answer order by 1, rank",
    )
    assert actual == [
        (arguments[0], item)
        for arguments in argument_rows
        for item in fetch_item_ids(db, call.format(*arguments))
    ]


def test_user_macro_with_public_name_survives_upgrade(shop, tmp_path):
    db = recsql.Database(shutil.copy(shop[0].path, tmp_path))
    with duckdb.connect(str(db.path)) as connection:
        connection.execute("delete from _store.catalog where name = 'recommend_for'")
        connection.execute("create or replace macro recommend_for(x) as table select 42")
    db.upgrade()
    assert fetch_rows(db, "from recommend_for(1)") == [(42,)]


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
def test_duckdb_shells_match_python_client(shell, trained, run_ids):
    among = "among := (select list(item_id) from items where item_id like '2%')"
    calls = [
        f"{call}, run := {run_ids[name]})"
        for name in ("blend", "ease", "implicit-als")
        for call in (f"recommend(1, {among}", "recommend_for([3, 8]", f"similar_items(3, {among}")
    ]
    calls += [f"recommend_for([3, 8], run := {run_ids[name]})" for name in ("popular", "baseline")]
    for call in calls:
        command = [shell, "-readonly", "-json", str(trained.path), f"from {call}"]
        shell_rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert [row["item_id"] for row in shell_rows] == fetch_item_ids(trained, call)
