"""The accuracy of `bayes`, including on skewed ratings and for cold-start items."""

import numpy as np
import pytest
from helpers import create_split_database, fetch_rows

import recsql
from recsql.data.interactions import Interactions


def fetch_error_summary(db, run, condition="true"):
    """Return the RMSE, mean error, prediction count and fallback count under `condition`."""
    return fetch_rows(
        db,
        f"""select sqrt(avg((prediction - rating) ** 2)), avg(prediction - rating),
            count(*), count_if(is_fallback)
        from predictions where run_id = {run.run_id} and {condition}""",
    )[0]


@pytest.fixture(scope="module")
def movielens_run(public_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("bayes") / "movielens_run.duckdb"
    db = create_split_database(path, public_data / "ml-latest-small")
    return db, db.train("bayes", top_n=0)


@pytest.mark.parametrize(
    ("n_ratings", "n_items", "factors", "epochs"),
    [
        (10**5, 10**4, 15, 200),
        (10**6, 10**4, 31, 144),
        (10**6, 5 * 10**4, 15, 153),
        (10**6, 4 * 10**5, 7, 80),
        (10**7, 10**5, 31, 105),
    ],
)
def test_default_sizes_depend_on_dataset_size(n_ratings, n_items, factors, epochs):
    ones = np.broadcast_to(1, n_ratings)
    ratings = Interactions(np.array([0, n_ratings]), ones, ones, n_items)
    resolved_model = recsql.Bayes().resolve_options(ratings, 2**30)
    assert (resolved_model.factors, resolved_model.epochs, resolved_model.rank) == (
        factors,
        epochs,
        2 * factors + 2,
    )
    explicit_model = recsql.Bayes(factors=4, epochs=7, rank=5)
    assert explicit_model.resolve_options(ratings, 2**30) == explicit_model


def test_skewed_ratings_are_predicted_without_bias(public_data, tmp_path):
    db = create_split_database(tmp_path / "music.duckdb", public_data / "amazon-music")
    rmse, mean_error, *_ = fetch_error_summary(db, db.train("bayes", top_n=0))
    assert rmse < 0.995 * db.train("biased-mf", top_n=0).metrics["rmse"]
    assert abs(mean_error) < 0.04


def test_rmse_meets_target_on_ml_100k(public_data, tmp_path):
    db = create_split_database(tmp_path / "classic.duckdb", public_data / "ml-100k")
    assert db.train("bayes", top_n=0).metrics["rmse"] <= 0.9154


def test_rmse_meets_target_on_ml_latest_small(movielens_run):
    assert movielens_run[1].metrics["rmse"] <= 0.8163


def test_predict_scores_cold_items_without_fallback(movielens_run):
    db, run = movielens_run
    rmse, row_count, n_fallbacks = fetch_rows(
        db,
        f"""select sqrt(avg((p.prediction - c.rating) ** 2)), count(*), count_if(p.is_fallback)
        from coldstart c, predict(c.user_id, c.item_id, run := {run.run_id}) p""",
    )[0]
    assert (row_count, n_fallbacks) == (1702, 0)
    assert rmse <= 1.015


def test_cold_items_are_similar_to_items_of_same_genre(movielens_run):
    db, run = movielens_run
    genres = db.sql("from items").set_index("item_id").genres
    horror_items = [
        item for item in sorted(set(db.sql("from coldstart").item_id)) if "Horror" in genres[item]
    ]
    similar_items = [
        neighbor
        for item in horror_items[:10]
        for neighbor in db.similar(item, run=run.run_id).item_id
    ]
    assert np.mean(["Horror" in item_genres for item_genres in genres[similar_items]]) > 0.5


def test_cold_test_items_are_predicted_but_not_recommended(public_data, tmp_path):
    db = create_split_database(
        tmp_path / "movielens_run.duckdb", public_data / "ml-latest-small", no_filter=True
    )
    is_cold = "item_id in (select item_id from coldstart)"
    rmse, _, row_count, n_fallbacks = fetch_error_summary(db, db.train("bayes"), is_cold)
    assert (row_count, n_fallbacks) == (1702, 0)
    assert rmse <= 1.015
    assert fetch_rows(db, f"select count(*) from recommendations where {is_cold}") == [(0,)]
