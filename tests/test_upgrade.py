"""Upgrades preserve the rows and macro results of the files that `released/make.py` wrote."""

import json
import lzma
import os
import shutil
import signal
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, build_frame, digest_tables, expect_cli_error, fetch_rows, run_cli

import recsql
from recsql.common.scoring_constants import EDGE_TYPES
from recsql.models.blend import feature_names, scorer
from recsql.store import views

RELEASE_0_1_FIXTURES = ["ratings", "implicit", "untimed"]
BLEND_FIXTURES = ["films", "shop"]
ALL_FIXTURES = [*RELEASE_0_1_FIXTURES, *BLEND_FIXTURES, "textbook", "storefront"]
# Runs the CLI, and kills it when the Session method argv[1] is called with argv[2].
KILL_SCRIPT = """
import os, signal, sys
from recsql.cli import main
from recsql.store.engine.session import Session
method = getattr(Session, sys.argv[1])
def kill_on_match(session, *arguments, **options):
    if sys.argv[2] in str(arguments):
        os.kill(os.getpid(), signal.SIGKILL)
    return method(session, *arguments, **options)
setattr(Session, sys.argv[1], kill_on_match)
main(sys.argv[3:])
"""


def read_fixture(name):
    return lzma.decompress((ROOT / f"tests/released/{name}.xz").read_bytes())


def extract_database(name, directory):
    path = directory / f"{name}.duckdb"
    path.write_bytes(read_fixture(path.name))
    return recsql.Database(path)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgraded")
    databases = {name: extract_database(name, directory) for name in ALL_FIXTURES}
    assert all(db.upgrade() for db in databases.values())
    return databases


def load_recorded_results(name, *, macros):
    results = json.loads(read_fixture(f"{name}.json"))
    return {query: result for query, result in results.items() if ("(" in query) == macros}


def find_differences(db, results, tolerance=1e-9):
    """Return (expected, actual) for each query whose result changed. None stands for an error."""
    differences = {}
    with duckdb.connect(db.path, read_only=True) as connection:
        for query, result in results.items():
            expected = result and flatten_rows(result["rows"])
            columns = ", ".join(f'"{name}"' for name in result["columns"]) if result else "*"
            try:
                actual = flatten_rows(
                    connection.execute(f"select {columns} from {query}").fetchall()
                )
            except duckdb.InvalidInputException:
                actual = None
            if actual != expected and actual != pytest.approx(expected, abs=tolerance):
                differences[query] = expected, actual
    return differences


def flatten_rows(table):
    return [
        field
        for row in sorted(json.loads(json.dumps(table, default=str)), key=str)
        for field in row
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_FIXTURES)
def test_upgrade_preserves_view_rows(name, upgraded):
    views = load_recorded_results(name, macros=False)
    assert views["metrics"]["rows"] and views["rating_history"]["rows"]
    if name in BLEND_FIXTURES:
        # The view used to show blend's item features too. It now has factor models only.
        views["item_factors"]["rows"] = []
    if name == "textbook":
        # Fewer than 30 users have a liked test item, which is now too few for an interval.
        for column in ("ndcg_liked_gap_low", "ndcg_liked_gap_high"):
            for row in views["leaderboard"]["rows"]:
                row[views["leaderboard"]["columns"].index(column)] = None
    assert find_differences(upgraded[name], views) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_FIXTURES)
def test_upgrade_preserves_macro_results(name, upgraded):
    results = load_recorded_results(name, macros=True)
    assert results["recommend(1, run := null)"]["rows"]
    assert find_differences(upgraded[name], results, tolerance=1e-5) == {}


def patch_in_new_features(monkeypatch):
    """Prepend a weighting, a pair feature and a user feature, in Python and in SQL."""
    new_features = {
        "SIGNALS": [f"new.{edge_type}" for edge_type in EDGE_TYPES],
        "PAIR_FEATURES": ["own.new"],
        "USER_FEATURES": ["user.new"],
    }
    for group, names in new_features.items():
        names = (*names, *getattr(feature_names, group))
        for module in (feature_names, scorer):
            monkeypatch.setattr(module, group, names, raising=False)
    compute_history_features = scorer.compute_history_features
    calls = []

    def compute_extended_features(*arguments):
        history = compute_history_features(*arguments)
        calls.append(history)
        starts, items, *matrices = history
        extended = [np.insert(matrix, 0, 7, axis=1) for matrix in matrices]
        return scorer.HistoryFeatures(starts, items, *extended)

    text = views.read_definitions()
    for old, new in {
        "['last', ": "['new', 'last', ",
        "[last_weight, ": "[7, last_weight, ",
        "sum(last_weight * ": "sum(7 * columns('^c[0-7]$')), sum(last_weight * ",
        "'own.recent': ": "'own.new': 7, 'own.recent': ",
        "'user.last_time': ": "'user.new': 7, 'user.last_time': ",
    }.items():
        assert old in text
        text = text.replace(old, new)
    monkeypatch.setattr(scorer, "compute_history_features", compute_extended_features)
    monkeypatch.setattr(views, "read_definitions", lambda: text)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("name", BLEND_FIXTURES)
def test_new_feature_does_not_change_lists_of_stored_runs(name, tmp_path, monkeypatch):
    python_calls = patch_in_new_features(monkeypatch)
    db = extract_database(name, tmp_path)
    results = load_recorded_results(name, macros=True)
    db.upgrade()
    assert fetch_rows(db, "select count(distinct run_id) from training_log") == [(2,)]
    lists = {
        f"recommend({user}, {n})": db.recommend(user, n=n)
        for user in (3, 200, 241)
        for n in (5, 50)
    }
    lists["recommend_for([25, 7, 31])"] = db.recommend_for([25, 7, 31])
    assert python_calls
    for query, actual in lists.items():
        _, item_ids, _, scores, _ = zip(*results[query]["rows"], strict=True)
        assert tuple(actual.item_id) == item_ids
        assert tuple(actual.score) == pytest.approx(scores, abs=1e-4)
    queries = [*lists, "explain(1, 9, run := null)", "explain(2, 9, run := 1)"]
    assert find_differences(db, {query: results[query] for query in queries}, tolerance=1e-5) == {}


@pytest.mark.slow
def test_upgrade_preserves_user_table_named_deployments(tmp_path):
    db = extract_database("ratings", tmp_path)
    user_view_rows = fetch_rows(db, "from favourites")
    assert "recsql upgrade" in expect_cli_error(db, "stats")
    assert "Your own deployments stays" in run_cli(db, "upgrade").stderr
    assert db.deploy(rollback=True).run_id.notna().all()
    assert fetch_rows(db, "from deployments") == [("shop", 3)]
    assert fetch_rows(db, "from favourites") == user_view_rows
    assert fetch_rows(db, "select comment from duckdb_tables() where comment is not null") == [
        ("One row per run and metric.",)
    ]
    with duckdb.connect(db.path) as connection:
        connection.execute("alter table deployments rename to sites")
    assert db.upgrade()
    assert fetch_rows(db, "select count(*) from deployments where is_live") == [(3,)]


def test_legacy_repeats_become_events_only_in_new_splits(upgraded, tmp_path):
    db = recsql.Database(shutil.copy(upgraded["implicit"].path, tmp_path))
    views = load_recorded_results("implicit", macros=False)
    n_events = len(views["rating_history"]["rows"])
    n_pairs = len(views["ratings"]["rows"])
    assert n_events > n_pairs
    assert fetch_rows(db, "select count(*), sum(weight) from event_history") == [
        (n_events, n_events)
    ]
    assert fetch_rows(db, "from train semi join test using (user_id, item_id)") == []
    db.split(name="new")
    assert fetch_rows(db, "from train semi join test using (user_id, item_id)")
    assert fetch_rows(db, "select sum(weight) from _store.current_sides") == [(n_events,)]
    db.use_split("late")
    assert (
        find_differences(db, {view_name: views[view_name] for view_name in ("train", "test")}) == {}
    )


@pytest.mark.parametrize(("name", "run"), [("ratings", 4), ("implicit", 4)])
def test_new_run_on_legacy_split_reproduces_metrics(name, run, upgraded, tmp_path, monkeypatch):
    # 0.1 gave a repeated purchase no more weight.
    monkeypatch.setattr("recsql.models.scorers.history_weights.WEIGHT_POWER", 0)
    db = recsql.Database(shutil.copy(upgraded[name].path, tmp_path))
    [(model, params)] = fetch_rows(db, "select model, params from runs where run_id = ?", [run])
    expected = dict(fetch_rows(db, "select metric, value from metrics where run_id = ?", [run]))
    actual = db.train(model, **json.loads(params)).metrics
    assert expected and {metric: actual[metric] for metric in expected} == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASE_0_1_FIXTURES)
def test_append_upgrades_file_and_allows_training(name, tmp_path):
    db = extract_database(name, tmp_path)
    before = set(fetch_rows(db, "select user_id, item_id, batch from rating_history"))
    [(last_run,)] = fetch_rows(db, "select max(run_id) from runs")
    [(known_item,)] = fetch_rows(db, "select min(item_id) from ratings where user_id = '1'")
    new_ratings = build_frame(
        *[(user, item, 4, 1_700_000_000) for user in (1, 40) for item in (known_item, "new")]
    )
    new_ratings = new_ratings.drop(columns={"implicit": "rating", "untimed": "time"}.get(name, []))
    db.ingest(new_ratings, append=True, implicit=name == "implicit")
    after = set(fetch_rows(db, "select user_id, item_id, batch from rating_history"))
    batch = max(batch for *_, batch in before) + 1
    assert after == before | {
        (user, item, batch) for user in ("1", "40") for item in (known_item, "new")
    }
    assert (
        fetch_rows(db, "select user_id, item_id from ratings group by all having count(*) > 1")
        == []
    )
    assert not db.recommend(40, n=3).is_fallback.any()
    db.split(name="new")
    assert db.train("ease").run_id == last_run + 1
    db.train("popular", all=True)
    assert known_item not in list(db.recommend(40, n=30).item_id)


@pytest.mark.slow
def test_released_spool_is_flushed_once(tmp_path):
    db = extract_database("storefront", tmp_path)
    (tmp_path / "storefront.duckdb.spool").write_bytes(read_fixture("storefront.duckdb.spool"))
    for _ in range(2):
        db.take_in_spool()
        query = "select user_id, kind, weight, price from event_history where item_id = '144'"
        assert sorted(fetch_rows(db, query)) == [
            ("300", "purchase", 8, 2.5),
            ("7", "purchase", 8, 2.5),
        ]
    assert fetch_rows(db, "select last_event, last_list from _store.spools") == [(2, 21)]


@pytest.mark.slow
def test_upgrade_preserves_erasure_and_retirement(upgraded, tmp_path):
    db = recsql.Database(shutil.copy(upgraded["storefront"].path, tmp_path))
    replayed_events = pd.DataFrame(
        {"user": [5, 6], "item": 143, "time": 1_600_000_000, "event": "view"}
    )
    stock = pd.DataFrame({"item": [21], "stock": [3]})
    summary = db.ingest(replayed_events.assign(quantity=1, price=2.5), stock, append=True)
    assert (summary.n_erased, summary.n_loaded) == (1, 1)
    assert fetch_rows(db, "select item_id from items where is_retired") == [("21",)]


def test_upgrade_sets_full_coverage_for_complete_evaluation(upgraded):
    query = "select test_coverage, is_partial from runs where model = 'constant'"
    assert fetch_rows(upgraded["textbook"], query) == [(1, False)]


@pytest.mark.slow
def test_upgrade_computes_coverage_of_partial_evaluation(tmp_path):
    db = extract_database("textbook", tmp_path)
    with duckdb.connect(db.path) as connection:
        [(expected,)] = connection.execute(
            "update _store.predictions set is_fallback = user_key % 2 = 0 where run_id = 5;"
            "select avg(user_key % 2) from test_filtered join _store.users using (user_id)"
        ).fetchall()
    db.upgrade()
    query = "select test_coverage, is_partial from runs where run_id = 5"
    assert 0 < expected < 0.9
    assert fetch_rows(db, query) == [(pytest.approx(expected), True)]


def test_returns_after_released_split_cancel_no_held_out_rows(upgraded):
    db = upgraded["storefront"]
    assert fetch_rows(db, "select count(*) from _store.events where weight < 0") == [(24,)]
    query = "select count(*), count_if(weight < 0) from _store.held_out where role = 'hidden'"
    assert fetch_rows(db, query) == [(151, 0)]


@pytest.mark.slow
def test_upgrade_cancels_only_hidden_rows_up_to_return(tmp_path):
    db = extract_database("storefront", tmp_path)
    # The released split has no return in its past, so one is added in the released format.
    with duckdb.connect(db.path) as connection:
        connection.execute(
            "insert into _store.held_out "
            "(split_id, user_key, item_key, moment, is_timed, weight, role, is_evidence, rating) "
            "select 1, 0, 0, moment, true, weight, role, false, 1 from (values (1, 4, 'hidden'), "
            "(2, -4, 'hidden'), (3, 4, 'hidden'), (4, 4, 'new')) added(moment, weight, role)"
        )
    db.upgrade()
    query = "select moment, weight from _store.held_out where moment < 5 order by moment"
    assert fetch_rows(db, query) == [(1, -4), (2, -4), (3, 4), (4, 4)]


@pytest.mark.slow
def test_released_plain_run_is_refreshed_without_min_support(upgraded, tmp_path):
    db = recsql.Database(shutil.copy(upgraded["textbook"].path, tmp_path))
    db.refresh(force=True)
    query = "select params ->> 'min_support' from runs order by run_id desc limit 1"
    assert fetch_rows(db, query) == [("0",)]


@pytest.mark.slow
def test_failed_append_rolls_back_upgrade(tmp_path):
    db = extract_database("ratings", tmp_path)
    before = digest_tables(db)
    with pytest.raises(recsql.RecsqlError, match="append"):
        db.ingest(build_frame((50, 1, 4, 1_700_000_000)))
    assert digest_tables(db) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_FIXTURES)
def test_duckdb_shells_read_upgraded_file(name, upgraded):
    shells = [path for path in os.environ.get("RECSQL_TEST_SHELLS", "").split(os.pathsep) if path]
    if not shells:
        pytest.skip("RECSQL_TEST_SHELLS lists no DuckDB shells")
    relations = [
        *load_recorded_results(name, macros=False),
        "event_history",
        "deployments",
        "recommend(1)",
    ]
    expected = [str(len(fetch_rows(upgraded[name], f"from {relation}"))) for relation in relations]
    script = "".join(f"select count(hash(t)) from {relation} t;" for relation in relations)
    for shell in shells:
        command = [shell, "-readonly", "-list", "-noheader", upgraded[name].path, script]
        assert subprocess.check_output(command, text=True).split() == expected


def kill_upgrade(db, method, argument=""):
    command = [sys.executable, "-c", KILL_SCRIPT, method, argument, "upgrade", "--db", db.path]
    assert subprocess.run(command).returncode == -signal.SIGKILL


@pytest.mark.slow
def test_kill_during_upgrade_leaves_file_unchanged(tmp_path):
    db = extract_database("implicit", tmp_path)
    before = digest_tables(db)
    kill_upgrade(db, "run", "record_catalog")
    assert digest_tables(db) == before
    assert find_differences(db, load_recorded_results("implicit", macros=False)) == {}
    assert db.upgrade()


@pytest.mark.slow
def test_kill_during_upgrade_commit_is_atomic(tmp_path):
    db = extract_database("implicit", tmp_path)
    views = load_recorded_results("implicit", macros=False)
    wal_path = tmp_path / "implicit.duckdb.wal"
    kill_upgrade(db, "checkpoint")
    wal_bytes = wal_path.read_bytes()
    for size, is_committed in [(len(wal_bytes) // 2, False), (len(wal_bytes), True)]:
        extract_database("implicit", tmp_path)
        wal_path.write_bytes(wal_bytes[:size])
        assert find_differences(db, views) == {}
        assert db.upgrade() != is_committed
        assert find_differences(db, views) == {}


@pytest.mark.slow
def test_run_of_release_0_1_is_refitted_with_its_resolved_params(tmp_path):
    db = extract_database("implicit", tmp_path)
    db.upgrade()
    query = "select run_id, params from runs where model = 'ease' order by run_id desc limit 1"
    [(released_run_id, released_params)] = fetch_rows(db, query)
    db.deploy(released_run_id)
    db.refresh(force=True)
    [(run_id, params)] = fetch_rows(db, query)
    assert run_id > released_run_id
    assert json.loads(params)["regularization"] == json.loads(released_params)["regularization"]
