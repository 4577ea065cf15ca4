"""Evaluation of predictions and lists from external tools."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_events,
    run_cli,
    run_cli_json,
)
from scipy import stats

from recsql import RecsqlError


@pytest.mark.slow
def test_exported_outputs_reproduce_run_metrics(db):
    trained_run = db.train("biased-mf", at=[5, 20], top_n=20)
    lists = db.sql("from recommendations")
    predictions = db.sql("from predictions")
    lists.sample(frac=1, random_state=0).to_csv("lists.csv")
    list_run = db.evaluate("lists.csv", name="lists", at=[5, 20])
    prediction_run = db.evaluate(predictions, name="predictions")
    assert list_run.metrics | prediction_run.metrics == pytest.approx(trained_run.metrics, abs=1e-6)
    scored_lists = lists.assign(score=-lists["rank"]).drop(columns="rank")
    assert db.evaluate(scored_lists, name="scores", at=[5, 20]).metrics == list_run.metrics

    leaderboard = {run["model"]: run for run in run_cli_json(db, "runs")}
    assert leaderboard["lists"]["ndcg_gap_high"] == 0
    assert [name for name, run in leaderboard.items() if run["is_live"]] == ["biased-mf"]
    expect_cli_error(db, "deploy", list_run.run_id)
    expect_cli_error(db, "recommend", 1, "--run", list_run.run_id)


@pytest.mark.slow
def test_missing_pairs_use_baseline_and_predictions_are_clipped(db):
    baseline = db.train("baseline", top_n=0)
    single_prediction = db.sql(
        "select user_id, item_id, 99 as prediction from test_filtered limit 1"
    )
    run = db.evaluate(single_prediction, name="one")
    run_query = "select user_id, item_id, prediction from predictions where run_id = ?"
    assert fetch_rows(db, f"{run_query} and not is_fallback", [run.run_id]) == [
        (*single_prediction.iloc[0, :2], 5)
    ]
    assert (
        len(fetch_rows(db, f"{run_query} except {run_query}", [run.run_id, baseline.run_id])) == 1
    )
    assert run.metrics["n_fallback"] == baseline.metrics["n_test"] - 1


def test_seen_items_are_removed_and_missing_users_count_as_misses(db):
    query_template = (
        "select user_id, min(item_id) as item_id, {} as rank from {} where user_id = '1' group by 1"
    )
    lists = db.sql(
        f"{query_template.format(0, 'train')} union all {query_template.format(2, 'test_filtered')}"
    )
    metrics = db.evaluate(lists, name="one").metrics
    [(n_users,)] = fetch_rows(db, "select count(distinct user_id) from test_filtered")
    assert metrics["mrr_at_10"] == pytest.approx(1 / 2 / n_users)


@pytest.mark.slow
def test_invalid_file_reports_line_and_leaves_database_unchanged(db):
    original_digest = digest_tables(db)
    for line, cause in {
        "1,3,1": "already has the rank '1', in line 2",
        "1,2,2": "already has the item '2', in line 2",
        "1,3,first": "'first' is not a number",
        "1,3,nan": "'nan' is not a number",
        "1,3,1.5": "not a whole number",
        "1,03,2": "no item '03'",
        "nobody,3,2": "no user 'nobody'",
        "1,3": "has 2 fields",
    }.items():
        Path("lists.csv").write_text(f"user,item,rank\n1,2,1\n{line}\n")
        message = expect_cli_error(db, "evaluate", "lists.csv", "--name", "theirs")
        assert "lists.csv, line 3" in message
        assert cause in message
    scores = db.sql("select user_id, item_id, rating as score from test_filtered")
    with pytest.raises(RecsqlError, match="prediction_column='score'"):
        db.evaluate(scores, name="theirs")
    assert digest_tables(db) == original_digest
    assert db.evaluate(scores, name="theirs", prediction_column="score").metrics["mae"] == 0
    assert db.evaluate(scores, name="theirs", score_column="score").metrics["ndcg_at_10"] == 1


@pytest.mark.slow
def test_float_formatted_ids_match_stored_ids(db):
    trained_run = db.train("baseline")
    float_dtypes = {"user_id": float, "item_id": float}
    db.sql("from predictions").astype(float_dtypes).to_csv("predictions.csv")
    assert (
        db.evaluate("predictions.csv", name="theirs").metrics["mae"] == trained_run.metrics["mae"]
    )
    test_pairs = fetch_rows(db, "select user_id, item_id from test order by all")
    db.sql("from test").astype(float_dtypes).to_csv("test.csv")
    db.split(test_file="test.csv")
    assert fetch_rows(db, "select user_id, item_id from test order by all") == test_pairs


@pytest.mark.slow
def test_cold_users_get_fallback_and_known_users_have_separate_interval(empty):
    event_frame = generate_events()
    event_frame.loc[event_frame.user > 50, "time"] += 50 * 3600
    empty.ingest(event_frame, implicit=True)
    empty.split(method="global-time", test_fraction=0.4)
    trained_run = empty.train("ease")
    known_user_lists = empty.sql("from recommendations semi join train_filtered using (user_id)")
    external_run = empty.evaluate(known_user_lists, name="theirs")
    assert trained_run.metrics["n_users"] - trained_run.metrics["n_known_users"] >= 10
    assert external_run.metrics == pytest.approx(trained_run.metrics)
    list_query = "select user_id, rank, item_id, is_fallback from recommendations where run_id = ?"
    assert sorted(fetch_rows(empty, list_query, [1])) == sorted(fetch_rows(empty, list_query, [2]))

    empty.train("popular")
    scores = empty.sql(
        "select run_id, user_key, ndcg from _store.user_metrics "
        "join _store.users using (user_key) semi join train_filtered using (user_id)"
    ).pivot(index="user_key", columns="run_id", values="ndcg")
    worse_run_id, best_run_id = scores[[1, 3]].mean().sort_values().index
    expected = stats.ttest_rel(scores[best_run_id], scores[worse_run_id]).confidence_interval()
    gap_query = "select ndcg_known_gap_low, ndcg_known_gap_high from leaderboard where run_id = ?"
    assert np.allclose(fetch_rows(empty, gap_query, [int(worse_run_id)]), expected, atol=1e-4)
    assert "known-user gap to best" in run_cli(empty, "runs").stdout


@pytest.mark.slow
@pytest.mark.parametrize("view", ["predictions", "recommendations"])
def test_partial_file_is_flagged_and_not_ranked(view, db, caplog):
    db.train("baseline")
    complete_rows = db.sql(f"from {view}")
    db.evaluate(complete_rows, name="complete")
    db.evaluate(complete_rows[complete_rows.user_id != "1"], name="nearly")
    assert "not ranked" not in caplog.text
    db.evaluate(complete_rows.head(1), name="sparse")
    assert "Run 4 is not ranked" in caplog.text
    flags_query = "select model, test_coverage = 1, is_partial from runs order by run_id"
    assert fetch_rows(db, flags_query) == [
        ("baseline", None, False),
        ("complete", True, False),
        ("nearly", False, False),
        ("sparse", False, True),
    ]
    scores_query = "select model, rmse, rmse_gap_low, ndcg_at_10, ndcg_gap_low from leaderboard"
    assert fetch_rows(db, scores_query)[-1] == ("sparse", None, None, None, None)
    for options in ([], ["--metrics", "mae_per_user"]):
        ranked_output, unranked_output = run_cli(db, "runs", *options).stdout.split("Not ranked")
        assert "sparse" in unranked_output
        assert "sparse" not in ranked_output
