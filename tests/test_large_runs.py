"""Sampling and time limits of `run` on large data, tested with lowered thresholds."""

import duckdb
import pandas as pd
import pytest
from helpers import fetch_rows, generate_ratings

import recsql
from recsql.splitting import sampling
from recsql.workflows import run


@pytest.fixture(autouse=True)
def _reduced_model_registry(monkeypatch):
    names = ("popular", "mf", "item-knn", "biased-mf")
    monkeypatch.setattr(run, "MODELS", {name: run.MODELS[name] for name in names})


def count_rows(db, query):
    return fetch_rows(db, f"select count(*) from ({query})")[0][0]


@pytest.mark.slow
def test_models_are_compared_on_sample_and_refitted_on_all_data(empty, monkeypatch, caplog):
    monkeypatch.setattr(sampling, "_MAX_TRAIN_PAIRS", 1000)
    monkeypatch.setattr(sampling, "_SAMPLE_PAIRS", 800)
    ratings = generate_ratings(200)
    study = empty.run(ratings, factors=2, neighbors=1)
    assert "compared on the split 'default-sample'" in caplog.text
    assert set(study.leaderboard.get_column("split")) == {"default-sample"}
    assert study.stats.get_column("split") == ["default"] and len(study.by_factors) == 1
    partitions = [set(fetch_rows(empty, f"from {side}_filtered")) for side in ("train", "test")]
    [sizes] = fetch_rows(
        empty, "select n_train_filtered, n_test_filtered from split_stats where is_current"
    )
    assert sizes == tuple(map(len, partitions)) and 600 < sizes[0] < 1000
    assert count_rows(empty, "from predictions where run_id = 2") == sizes[1]
    assert count_rows(empty, f"from user_factors where run_id = {study.for_ratings.run_id}") == 200
    assert not empty.recommend(all_users=True, n=1).is_fallback.any()
    assert empty.report().exists()
    assert (
        count_rows(empty, "from user_factors join runs using (run_id) where split is not null") == 0
    )
    unsampled_user = min({*map(str, ratings.user)} - {row[0] for row in partitions[0]})
    sample_run_id = empty.train("item-knn").run_id
    assert empty.recommend(unsampled_user, run=sample_run_id).is_fallback.all()
    assert empty.recommend([unsampled_user], run=sample_run_id).is_fallback.all()

    empty.use_split("default")
    users = {row[0] for row in partitions[0]}
    assert partitions[0] == {
        row for row in fetch_rows(empty, "from train_filtered") if row[0] in users
    }
    empty.run(ratings.sample(frac=1, random_state=0), factors=2)
    assert set(fetch_rows(empty, "from train_filtered")) == partitions[0]
    assert set(empty.run(ratings, factors=2, whole=True).leaderboard.get_column("split")) == {
        "default"
    }


@pytest.mark.slow
def test_large_catalog_trains_on_all_users_and_tests_on_sample(empty, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_SCORE_COUNT", 1)
    monkeypatch.setattr(sampling, "_MIN_TEST_USERS", 30)
    study = empty.run(generate_ratings(200), factors=2)
    assert count_rows(empty, "select distinct user_id from train") == 200
    assert count_rows(empty, "select distinct user_id from recommendations where run_id = 1") == 30
    assert set(study.leaderboard.get_column("n_users")) == {30}


@pytest.mark.slow
def test_next_best_model_is_refitted_if_best_exceeds_time_limit(empty, monkeypatch):
    ratings = generate_ratings()
    for model_class in (recsql.BiasedMF, recsql.ItemKNN):
        monkeypatch.setattr(
            model_class, "estimate_fit_seconds", lambda _, rows: 999 * (len(rows) == len(ratings))
        )
    assert empty.run(ratings, factors=2).for_ratings.model == "mf"


@pytest.mark.parametrize(
    ("ease_seconds", "blend_seconds", "is_fitted"), [(15, 9, True), (60, 70, True), (60, 40, False)]
)
def test_ease_is_skipped_if_slow_and_blend_is_faster(
    ease_seconds, blend_seconds, is_fitted, monkeypatch
):
    monkeypatch.setattr(recsql.EASE, "estimate_fit_seconds", lambda *_: ease_seconds)
    monkeypatch.setattr(recsql.Blend, "estimate_fit_seconds", lambda *_: blend_seconds)
    assert run.DEFAULT_TIME_LIMITS.can_fit(recsql.EASE(), None) == is_fitted
    assert run.FULL_DATA_TIME_LIMITS.can_fit(recsql.EASE(), None)


@pytest.mark.slow
def test_study_is_independent_of_thread_count(tmp_path):
    studies = [
        recsql.Database(tmp_path / f"{thread_count}.duckdb", threads=thread_count).run(
            generate_ratings()
        )
        for thread_count in (1, 3)
    ]
    sequential_rows, concurrent_rows = (
        study.leaderboard.select_columns("run_id", "model", "rmse", "ndcg_at_10").values
        for study in studies
    )
    assert sequential_rows == concurrent_rows and len(sequential_rows) == 7


@pytest.mark.slow
def test_cached_recommendations_match_macro_and_reflect_writes(db, monkeypatch):
    db.train("ease", all=True)
    responses = [db.recommend(user, 5) for user in range(1, 9)]
    for user, response in enumerate(responses, 1):
        uncached_response = recsql.Database(db.path).recommend(user, 5)
        assert response.drop(columns="score").equals(uncached_response.drop(columns="score"))
        assert response.equals(db.recommend(user, 5))
    with monkeypatch.context() as patch:
        patch.delattr(duckdb, "connect")
        assert db.recommend(8, 5).equals(responses[-1])
        assert db.recommend("nobody").is_fallback.all()
    assert set(db.recommend(8, among=["1", "44"]).item_id) <= {"1", "44"}
    top_item = responses[-1].item_id[0]
    recsql.Database(db.path).ingest(
        generate_ratings().head(1).assign(user=8, item=top_item), append=True
    )
    assert top_item not in set(db.recommend(8, 5).item_id)


@pytest.mark.slow
def test_sample_includes_all_test_users_when_few_have_goal_events(empty, monkeypatch, caplog):
    monkeypatch.setattr(sampling, "_MAX_TRAIN_PAIRS", 1000)
    monkeypatch.setattr(sampling, "_SAMPLE_PAIRS", 1000)
    views = generate_ratings(400).drop(columns="rating").assign(event="view")
    buyers = views[views.user <= 40].groupby("user").tail(1)
    # The last fifth of the purchases is at a later time, and is by all 40 buyers.
    earlier_purchases = views[views.user.between(41, 80)].groupby("user").head(4)
    purchases = pd.concat([earlier_purchases, buyers.assign(time=1_601_000_000)]).assign(
        event="buy"
    )
    empty.run(pd.concat([views, purchases]), implicit=True, kind_weights="view=1,buy=10")
    user_count_query = (
        "select count(distinct user_id) from split_ratings where side = ? and split = ?"
    )
    [(test_user_count,)] = fetch_rows(empty, user_count_query, ["test", "default"])
    assert test_user_count == 40
    assert fetch_rows(empty, "select max(n_users) from leaderboard") == [(test_user_count,)]
    assert f"tested on {test_user_count} of the {test_user_count} test users" in caplog.text
    assert 1000 <= count_rows(empty, "from train") < 1030
