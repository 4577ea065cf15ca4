"""Contract tests for every registered model."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import (
    assert_same_rows,
    build_frame,
    create_split_database,
    fetch_rows,
    generate_ratings,
    generate_titles,
)

import recsql
from recsql.common.options import get_options
from recsql.data.users import Users
from recsql.models import MODELS
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import runs
from recsql.training import batch_scoring
from recsql.training.trainer import Trainer

POPULARITY_MODELS = ("popular", "buy-again", "considered")
parametrize_models = pytest.mark.parametrize("name", MODELS)
RANKING_MODELS = [model() for model in MODELS.values() if not model.predicts_ratings]
MODEL_VARIANTS = [
    *(model(min_support=4) for model in MODELS.values()),
    *(
        knn(min_support=0, neighbors=3, **settings)
        for knn in (recsql.UserKNN, recsql.ItemKNN)
        for settings in (
            {},
            {"similarity": "pearson", "shrinkage": 0},
            {"min_overlap": 3, "shrinkage": 5},
        )
    ),
    recsql.EASE(neighbors=3, max_items=20),
]


def fit_model(db, model, seed=0):
    trainer = Trainer(db._file, seed, 10)
    return trainer.fit(model, trainer.load_dataset([model], trainer.find_splits(None)[0]))


def compute_all_scores(fit_result):
    training = fit_result.dataset.training
    return fit_result.loaded_run.scorer.score(
        Users.from_training(training), np.arange(training.n_items)
    )


def fetch_ids(db, entity, keys):
    return pd.Series(
        dict(fetch_rows(db, f"select {entity}_key, {entity}_id from _store.{entity}s"))
    )[keys].tolist()


@pytest.fixture(scope="module")
def database_factory(tmp_path_factory):
    """A function that creates a split database once per name, and caches it."""
    directory = tmp_path_factory.mktemp("contract")
    databases = {}

    def get_database(name, create_ratings):
        if name not in databases:
            databases[name] = create_split_database(directory / f"{name}.duckdb", create_ratings())
        return databases[name]

    return get_database


@pytest.mark.slow
def test_results_are_independent_of_row_order_batches_and_threads(trained, run_ids, empty):
    shuffled_db = recsql.Database(empty.path, threads=3)
    shuffled_ratings = generate_ratings().sample(frac=1, random_state=0)
    shuffled_db.ingest(shuffled_ratings.head(30), generate_titles())
    shuffled_db.ingest(shuffled_ratings.iloc[30:], append=True)
    shuffled_db.split()
    assert {
        name: shuffled_db.train(model(min_support=4)).run_id for name, model in MODELS.items()
    } == run_ids
    for view in ("predictions", "recommendations", "metrics", "item_factors"):
        query = f"from {view} order by all"
        assert fetch_rows(shuffled_db, query) == fetch_rows(trained, query), view


@pytest.mark.slow
@pytest.mark.parametrize("name", ["biased-mf", "bayes", "implicit-als", "ease", "item-knn"])
def test_thread_count_does_not_change_scores_on_large_dataset(name, database_factory):
    db = database_factory("large", lambda: generate_ratings(3000, 600, max_ratings=200))
    model = MODELS[name](**({"epochs": 3} if name not in ("ease", "item-knn") else {}))
    tolerance = 1e-5 if name == "ease" else 0
    serial_fit, parallel_fit = (
        fit_model(recsql.Database(db.path, threads=count), model) for count in (1, 3)
    )
    np.testing.assert_allclose(
        compute_all_scores(serial_fit), compute_all_scores(parallel_fit), atol=tolerance, rtol=0
    )


# The ratings of a new user, all with one timestamp. The last item is unknown to every run.
NEW_USER_RATINGS = {"3": 5, "8": 4.5, "12": 0.5, "20": 2, "late": 4}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "is_implicit"),
    [*((model, False) for model in MODEL_VARIANTS), *((model, True) for model in RANKING_MODELS)],
    ids=lambda value: getattr(value, "name", value),
)
def test_lists_match_for_stored_user_anonymous_user_and_macro(model, is_implicit, db, events):
    db = events if is_implicit else db
    db.train(model)
    new_events = build_frame(
        *(("new", item, rating, 1_700_000_000) for item, rating in NEW_USER_RATINGS.items()),
        *((2, 7, 1, 1_700_000_000), (3, "late", 5, 1_700_000_000), ("lost", "later", 3, 1)),
    )
    db.ingest(
        new_events.drop(columns=["rating"] if is_implicit else []),
        append=True,
        implicit=is_implicit,
    )
    with duckdb.connect(db.path, read_only=True) as connection:
        fallback_flags = set()
        for user, length, genres in [
            *(("1", 999, []), ("2", 7, []), ("3", 5, ["Drama", "horror"]), ("60", 3, [])),
            *(("new", 999, []), ("new", 4, ["Western"]), ("lost", 5, []), ("nobody", 999, [])),
        ]:
            expected = connection.execute(
                "from recommend(?, n := ?, genre := ?)", [user, length, genres]
            ).fetchall()
            lists = [db.recommend(user, length, genre=genres)]
            if user == "new":
                lists.append(db.recommend_for(NEW_USER_RATINGS, length, genre=genres))
            for recommended in lists:
                assert_same_rows(recommended.values, expected)
            fallback_flags.add((user, expected[0][4], expected[-1][4]))
            for item in ("5", "late") if model.predicts_ratings and length < 6 else ():
                [predicted] = connection.execute("from predict(?, ?)", [user, item]).fetchall()
                assert tuple(db.predict(user, item).iloc[0, -2:]) == pytest.approx(
                    predicted, abs=1e-4
                )
        assert fallback_flags >= {("1", False, True), ("new", False, True), ("lost", True, True)}

        # The evaluated lists exclude only training items, so they also contain test items.
        stored_rows = connection.execute(
            "select item_id, score from recommendations anti join ratings using (user_id, item_id) "
            "where user_id = '1' order by rank"
        ).fetchall()
        live_rows = connection.execute(
            "select item_id, score from recommend(1, n := ?)", [len(stored_rows)]
        ).fetchall()
        assert stored_rows
        assert dict(stored_rows) == pytest.approx(dict(live_rows), abs=1e-4)
        for pair in connection.execute("from predictions where user_id = '1' limit 2").fetchall():
            [predicted] = connection.execute("from predict(?, ?)", pair[1:3]).fetchall()
            assert predicted == pytest.approx(pair[4:6], abs=1e-4)


@parametrize_models
def test_restored_scorer_matches_fitted_scorer(name, trained, run_ids):
    fit_result = fit_model(trained, MODELS[name](min_support=4))
    with trained._file.read() as session:
        loaded = LoadedRun.load(session, runs.get_run(session, run_ids[name]))
    assert np.array_equal(
        compute_all_scores(replace(fit_result, loaded_run=loaded)), compute_all_scores(fit_result)
    )
    indices = np.array([7, 2, 30])
    users = Users.from_training(fit_result.dataset.training)[indices]
    assert loaded.scorer.score(users, indices) == pytest.approx(
        compute_all_scores(fit_result)[np.ix_(indices, indices)], rel=1e-4, abs=1e-5
    )


@pytest.mark.parametrize(
    "model", [recsql.MF(min_support=0), recsql.EASE(), recsql.ItemKNN(min_support=0)]
)
def test_similar_items_match_scorer_similarities(model, db):
    fit_result = fit_model(db, model)
    db.train(model)
    scorer = fit_result.loaded_run.scorer
    items = fetch_ids(db, "item", fit_result.dataset.items.keys)
    if model.name == "mf":
        unit_vectors = scorer.item_vectors / np.linalg.norm(
            scorer.item_vectors, axis=1, keepdims=True
        )
        expected = unit_vectors @ unit_vectors[3]
    else:
        expected = (
            scorer.weights.toarray()[3]
            if model.name == "ease"
            else scorer.compute_neighbor_similarities(None, np.array([3]))[0]
        )
    expected[3] = -np.inf
    similar = db.similar(items[3], n=5)
    assert list(similar.item_id) == [items[index] for index in np.argsort(-expected)[:5]]
    assert list(similar.similarity) == pytest.approx(np.sort(expected)[::-1][:5], abs=1e-5)


@pytest.mark.slow
@parametrize_models
def test_every_option_changes_the_result(name, database_factory):
    db = database_factory("drifting", lambda: generate_ratings(100, 80, max_ratings=70, drift=0.1))
    trainer = Trainer(db._file, 0, 10)
    data = trainer.load_dataset([MODELS[name]()], trainer.find_splits(None)[0])

    def compute_fit_result(model):
        fit_result = trainer.fit(model, data)
        recommended = batch_scoring.compute_lists(fit_result.loaded_run, fit_result.dataset, 10)[
            "item_key"
        ]
        return compute_all_scores(fit_result).tobytes(), recommended.tobytes()

    model = MODELS[name]()
    default_result = compute_fit_result(model)
    overrides = {
        "similarity": "pearson",
        "tolerance": 0.5,
        "min_support": 40,
        "learning_rate": 0.002,
    }
    for option in get_options(MODELS[name]):
        value = overrides.get(option.name, {int: 4, bool: True}.get(option.value_type, 0.77))
        # Support and popularity give the same order, so `min_support` has no effect.
        if name not in POPULARITY_MODELS or option.name != "min_support":
            assert compute_fit_result(replace(model, **{option.name: value})) != default_result, (
                option.name
            )


@parametrize_models
def test_scores_and_lists_are_independent_of_test_set(name, databases_with_different_test_sets):
    original_fit, changed_fit = (
        fit_model(db, MODELS[name]()) for db in databases_with_different_test_sets
    )
    assert np.array_equal(compute_all_scores(original_fit), compute_all_scores(changed_fit))
    lists = [
        batch_scoring.compute_lists(fit_result.loaded_run, fit_result.dataset, 99)["score"]
        for fit_result in (original_fit, changed_fit)
    ]
    assert len(lists[0])
    assert np.array_equal(*lists)


@pytest.fixture(scope="module")
def databases_with_different_test_sets(tmp_path_factory):
    """Two databases with the same training set. Their test sets differ in items and in ratings."""
    data = generate_ratings().sort_values(["user", "time", "item"])
    is_last = ~data.duplicated("user", keep="last")
    last_rows = data[is_last].assign(time=1_700_000_000)
    databases = []
    for test_rows in (
        last_rows,
        last_rows.assign(item=[45 + user % 3 + 1 for user in last_rows.user], rating=0.5),
    ):
        path = tmp_path_factory.mktemp("leak") / "x.duckdb"
        titles = generate_titles(48)
        databases.append(
            create_split_database(
                path, pd.concat([data[~is_last], test_rows]), titles, method="leave-last"
            )
        )
    return databases


DEGENERATE_DATASETS = {
    "one rating": build_frame((1, 1, 4, 1)),
    "constant": generate_ratings().assign(rating=3.7),
    "zeros": generate_ratings().assign(rating=0),
    "one fit_result": generate_ratings().drop_duplicates("user", keep="last"),
    "negative": generate_ratings().assign(rating=lambda data: data.rating * 4 - 15),
}


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", DEGENERATE_DATASETS)
def test_degenerate_data_gives_finite_scores(dataset_name, empty):
    data = DEGENERATE_DATASETS[dataset_name]
    empty.ingest(data, scale=(-20, 20))
    trained_runs = [empty.train(name, all=True) for name in MODELS]
    empty.ingest(data.head(1).assign(user="late"), append=True)
    for run in trained_runs:
        for user in (1, "late"):
            assert np.isfinite(empty.recommend(user, run=run.run_id).score.astype(float)).all()
            if MODELS[run.model].predicts_ratings:
                prediction = empty.predict(user, data.item.iloc[-1], run=run.run_id).prediction[0]
                assert data.rating.min() <= prediction <= data.rating.max()
    assert not fetch_rows(empty, "from recommendations where not isfinite(score)")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["biased-mf", "bayes", "ease", "implicit-als"])
def test_metrics_are_invariant_to_rating_scale(name, database_factory):
    scores = []
    for scale, shift in ((1, 0), (2, 0), (22, -11)):
        data = generate_ratings()
        data["rating"] = scale * data.rating + shift
        metrics = database_factory(f"scale-{scale}", data.copy).train(name).metrics
        scores.append(metrics["rmse"] / scale if "rmse" in metrics else metrics["ndcg_at_10"])
    assert scores == pytest.approx([scores[0]] * 3, rel=0.01)


@pytest.mark.slow
def test_models_are_competitive_with_baselines_on_sparse_data(empty):
    db = create_split_database(
        empty.path, generate_ratings(3000, 300, max_ratings=7), no_filter=True
    )
    rmse = db.train("baseline").metrics["rmse"]
    ndcg = db.train("popular").metrics["ndcg_at_10"]
    assert db.train("bayes").metrics["rmse"] < rmse
    assert db.train("biased-mf").metrics["rmse"] < 1.01 * rmse
    # These users choose by popularity only, so the most rated items are the optimal list.
    assert db.train("ease").metrics["ndcg_at_10"] > 0.8 * ndcg
