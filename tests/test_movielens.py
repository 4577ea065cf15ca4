"""Reference values and accuracy targets, on the MovieLens datasets."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import create_split_database, fetch_rows, run_cli

import recsql

ML_LATEST_SMALL = "ml-latest-small"
ML_100K = "ml-100k"
EXPECTED_COUNTS = {
    ML_LATEST_SMALL: (
        "610 9,724 100,836 98.3000 80,419 20,417 1,494 3,440 4,790 1,702 73,740 18,715"
    ),
    ML_100K: "943 1,682 100,000 93.6953 79,619 20,381 71 174 1,437 88 79,096 20,293",
}


@pytest.fixture(scope="module")
def template_paths(public_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("public_data")
    return {
        name: create_split_database(directory / f"{name}.duckdb", public_data / name).path
        for name in EXPECTED_COUNTS
    }


@pytest.fixture
def database_factory(template_paths, tmp_path):
    return lambda name: recsql.Database(shutil.copy(template_paths[name], tmp_path))


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_run_prints_reference_counts(name, public_data, empty):
    output_words = run_cli(empty, "run", public_data / name, "--models", "baseline").stdout.split()
    assert set(EXPECTED_COUNTS[name].split()) <= set(output_words)
    assert fetch_rows(
        empty, "select title from items where item_id = '1' and 'Animation' in genres"
    ) == [("Toy Story (1995)",)]


def test_row_order_does_not_change_metrics(public_data, database_factory, empty):
    pd.read_csv(public_data / ML_LATEST_SMALL / "ratings.csv").sample(
        frac=1, random_state=0
    ).to_csv("r.csv", index=False)
    shuffled_db = create_split_database(
        empty.path, "r.csv", public_data / ML_LATEST_SMALL / "movies.csv"
    )
    assert shuffled_db.train("mf").metrics == database_factory(ML_LATEST_SMALL).train("mf").metrics


@pytest.mark.parametrize(("factors", "max_mae"), [(5, 0.76), (25, 0.735), (50, 0.73), (100, 0.73)])
def test_mf_meets_mae_target(factors, max_mae, database_factory):
    db = database_factory(ML_LATEST_SMALL)
    errors = [
        db.train(recsql.MF(factors=factors), seed=seed, top_n=0).metrics["mae"] for seed in range(3)
    ]
    assert max(errors) <= max_mae
    assert len(set(errors)) == 3


@pytest.mark.parametrize(
    ("name", "test_file", "model", "expected"),
    [
        (ML_LATEST_SMALL, None, "user-knn", (0.6930, 0.9141)),
        (ML_LATEST_SMALL, None, "item-knn", (0.6911, 0.9165)),
        (ML_100K, None, "user-knn", (0.7789, 0.9926)),
        (ML_100K, None, "item-knn", (0.7632, 0.9738)),
        (ML_100K, "ub.test", "user-knn", (0.7579, 0.9729)),
        (ML_100K, "ub.test", "item-knn", (0.7463, 0.9538)),
    ],
)
def test_knn_errors_match_reference_values(
    name, test_file, model, expected, database_factory, public_data
):
    db = database_factory(name)
    if test_file:
        db.split(test_file=public_data / name / test_file, no_filter=True)
    assert db.train(model, top_n=0).metrics["n_fallback"] == (7 if test_file else 0)
    errors = db.sql(
        "select prediction - rating as error from predictions where not is_fallback"
    ).error
    assert (errors.abs().mean(), (errors**2).mean() ** 0.5) == pytest.approx(expected, abs=0.0005)


@pytest.mark.parametrize(
    ("name", "targets"),
    [(ML_LATEST_SMALL, (0.830, 0.860, 0.150, 0.115)), (ML_100K, (0.928, 0.962, 0.235, 0.188))],
)
def test_default_options_meet_accuracy_targets(name, targets, database_factory):
    db = database_factory(name)
    assert db.train("bayes").metrics["rmse"] <= targets[0]
    assert db.train("biased-mf").metrics["rmse"] <= targets[1]
    db.split(no_filter=True)
    assert db.train("ease").metrics["ndcg_at_10"] >= targets[2]
    assert db.train("implicit-als").metrics["ndcg_at_10"] >= targets[3]


def test_family_ratings_yield_family_recommendations_without_horror(database_factory):
    db = database_factory(ML_LATEST_SMALL)
    db.train("ease", all=True, top_n=0)
    genres = db.sql("from items").set_index("item_id").genres
    family_ratings = {"Toy Story (1995)": 5, "The Lion King": 5, "Finding Nemo": 5}
    horror_ratings = {"Saw (2004)": 0.5, "The Ring (2002)": 0.5, "Scream (1996)": 0.5}
    for ratings in (family_ratings, family_ratings | horror_ratings):
        recommended = genres[db.recommend_for(ratings).item_id]
        assert sum("Children" in item_genres for item_genres in recommended) > 5
        assert not any("Horror" in item_genres for item_genres in recommended)


def test_fold_in_accuracy_is_close_to_retraining(public_data, database_factory, empty):
    full_db = database_factory(ML_LATEST_SMALL)
    full_db.split(no_filter=True)
    train = full_db.sql("from train")
    test = full_db.sql("from test where user_id::int % 5 = 0")
    is_new_user = train.user_id.isin(test.user_id)
    empty.ingest(train[~is_new_user], public_data / ML_LATEST_SMALL / "movies.csv")
    model_names = ("biased-mf", "bayes", "ease")
    initial_runs = {name: empty.train(name, all=True, top_n=0).run_id for name in model_names}
    empty.ingest(train[is_new_user], append=True)
    retrained_runs = {name: empty.train(name, all=True, top_n=0).run_id for name in model_names}
    test = test[test.item_id.isin(train.item_id[~is_new_user])]

    users = sorted(set(test.user_id))

    def compute_rmse(run):
        """Return the RMSE of `run`, from lists that are long enough to hold all predictions."""
        scored_pairs = test.merge(empty.recommend(users, 10_000, run=run))
        assert len(scored_pairs) == len(test)
        return ((scored_pairs.score.clip(0.5, 5) - scored_pairs.rating) ** 2).mean() ** 0.5

    def compute_ndcg(run):
        discounts = 1 / np.log2(np.arange(2, 12))
        scores = []
        lists = empty.recommend(users, run=run)
        for user, test_rows in test.groupby("user_id"):
            recommended = lists.item_id[lists.user_id == user]
            scores.append(
                recommended.isin(test_rows.item_id) @ discounts / discounts[: len(test_rows)].sum()
            )
        return np.mean(scores)

    for name in model_names[:2]:
        assert compute_rmse(initial_runs[name]) <= 1.02 * compute_rmse(retrained_runs[name])
    assert compute_ndcg(initial_runs["ease"]) >= 0.95 * compute_ndcg(retrained_runs["ease"])
