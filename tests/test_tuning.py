import json

import pytest
from helpers import (
    create_split_database,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    generate_titles,
    run_cli_json,
)


@pytest.mark.slow
def test_best_validation_trial_is_refitted_once(db):
    (run,) = run_cli_json(db, "tune", "biased-mf", "--trials", 6, "--factors", 4)
    trials = db.sql("from trials")
    best_trial = trials.loc[trials.value.idxmin()]
    assert list(trials.trial) == [1, 2, 3, 4, 5, 6]
    assert trials.params.nunique() == 6
    assert {json.loads(params)["factors"] for params in trials.params} == {4}
    assert (best_trial.run_id, best_trial.params) == (run["run_id"], run["params"])
    assert fetch_rows(db, "select run_id, split from runs") == [(run["run_id"], "default")]
    assert fetch_rows(db, "select split, is_current from split_stats") == [("default", True)]
    db.drop(split="default")
    assert fetch_rows(db, "select count(*) from _store.held_out") == [(0,)]


@pytest.mark.slow
def test_search_is_independent_of_test_ratings(db, empty):
    test_pairs = {
        (int(user), int(item)) for user, item in fetch_rows(db, "select user_id, item_id from test")
    }
    ratings = generate_ratings()
    ratings.loc[
        [pair in test_pairs for pair in zip(ratings.user, ratings.item, strict=True)], "rating"
    ] = 1
    modified_db = create_split_database(empty.path, ratings, generate_titles())
    for database in (db, modified_db):
        database.tune("ease", trials=4, metric="ndcg_liked_at_10")
    query = "select params, value from trials"
    assert fetch_rows(db, query) == fetch_rows(modified_db, query)


def test_invalid_tuning_requests_are_rejected(db):
    assert "no option" in expect_cli_error(db, "tune", "popular")
    assert "ndcg_at_10" in expect_cli_error(db, "tune", "ease", "--metric", "rmse")
    db.split(method="kfold")
    assert "--split kfold/1" in expect_cli_error(db, "tune", "mf")


@pytest.mark.slow
def test_tune_accepts_any_list_metric(db):
    (run,) = run_cli_json(db, "tune", "ease", "--trials", 2, "--metric", "mrr_at_3")
    assert fetch_rows(db, "select distinct metric, value > 0 from trials") == [("mrr_at_3", True)]
    assert fetch_rows(db, "from metrics where metric = 'mrr_at_3' and run_id = ?", [run["run_id"]])
