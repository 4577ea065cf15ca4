"""No model benefits from id values, from row order, or from recommending disliked items."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    create_split_database,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
)

import recsql

INPUT_DIRECTORY = Path(__file__).parent / "inputs"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["noise-same-day.csv", "noise-sorted-no-time.csv"])
def test_no_model_outperforms_popular_on_random_data(name, empty):
    empty.ingest(INPUT_DIRECTORY / name, implicit=True)
    for seed in range(6):
        empty.split(seed=seed)
        for model in ("popular", "ease", "implicit-als", "blend"):
            empty.train(model, seed=seed)
    # A significant difference occurs by chance in 5 % of comparisons.
    assert (
        len(fetch_rows(empty, "from leaderboard where model = 'popular' and ndcg_gap_low > 0")) <= 1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ease", {"half_life": 1e9, "sequence": 0}),
        ("implicit-als", {"half_life": 1e9}),
        ("biased-mf", {"half_life": 0}),
    ],
)
def test_recency_has_no_effect_without_timestamps(name, options, empty):
    db = create_split_database(empty.path, generate_ratings().drop(columns="time"))
    common_options = {"confidence": 5} if name == "implicit-als" else {}
    assert (
        db.train(name, **common_options).metrics
        == db.train(name, **options, **common_options).metrics
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ease", "item-knn"])
def test_item_ids_do_not_change_scores(name, tmp_path):
    """Check deterministic models, whose scores could differ only through the order of ids."""
    data = generate_ratings().assign(time=lambda data: data.time // 36_000 * 36_000)
    scores = []
    for sign in (1, -1):
        db = recsql.Database(tmp_path / f"{sign}.duckdb")
        db.ingest(data.assign(item=sign * data.item))
        db.train(name, all=True)
        recommendations = db.recommend(3, n=99)
        scores.append(
            dict(zip(recommendations.item_id.astype(int).abs(), recommendations.score, strict=True))
        )
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


@pytest.mark.parametrize("times", ["dates", "none"])
def test_id_permutation_effect_is_within_seed_variance(times, public_data, tmp_path):
    data = pd.read_csv(
        public_data / "ml-100k/u.data", sep="\t", names=["user", "item", "rating", "time"]
    ).assign(time=lambda data: data.time // 86_400 * 86_400)
    data = data if times == "dates" else data.drop(columns="time")
    permuted_ratings = data.assign(item=np.random.default_rng(0).permutation(2000)[data.item])

    def compute_ndcgs(name, ratings, seeds):
        db = recsql.Database(tmp_path / name)
        db.ingest(ratings.sort_values(["user", "item"]))
        return [
            [db.train(model, split=db.split(seed=seed)).metrics["ndcg_at_10"] for seed in seeds]
            for model in ("ease", "implicit-als")
        ]

    original_ndcgs = np.array(compute_ndcgs("a", data, range(4)))
    permuted_ndcgs = np.array(compute_ndcgs("b", permuted_ratings, [0]))
    assert (
        abs(permuted_ndcgs[:, 0] - original_ndcgs.mean(axis=1))
        < 4 * original_ndcgs.std(axis=1, ddof=1)
    ).all()


@pytest.mark.slow
def test_run_does_not_recommend_universally_disliked_items(empty):
    output = run_cli(empty, "run", INPUT_DIRECTORY / "shown-not-clicked.csv", "--factors", 5).stdout
    assert re.search("liked ndcg +gap to best +ndcg", output)
    for user in range(1, 6):
        assert not empty.recommend(user).item_id.str.startswith("ad").any()


@pytest.mark.slow
def test_ranking_metrics_count_fallback_users_separately(empty):
    data = generate_ratings()
    data.loc[data.user > 50, "time"] += 10**6
    db = create_split_database(empty.path, data, method="global-time", test_fraction=0.4)
    metrics = db.train("ease").metrics
    n_users = fetch_rows(db, "select count(distinct user_id) from test")[0][0]
    assert (metrics["n_users"], metrics["n_fallback_users"]) == (n_users, 10)
    (hit_count,) = fetch_rows(
        db,
        "select count(*) from recommendations join test using (user_id, item_id) "
        "where user_id::int <= 50",
    )[0]
    assert metrics["precision_known_at_10"] == pytest.approx(hit_count / 10 / (n_users - 10))
    assert f"10 of {n_users}" in run_cli(db, "runs").stdout


@pytest.mark.slow
def test_run_with_incompatible_model_leaves_database_unchanged(missing):
    generate_ratings().drop(columns="rating").to_csv("clicks.csv", index=False)
    assert "predicts ratings" in expect_cli_error(
        missing, "run", "clicks.csv", "--implicit", "--models", "mf"
    )
    assert not missing.path.exists()
    missing.ingest("clicks.csv", implicit=True)
    original_digests = digest_tables(missing)
    expect_cli_error(
        missing,
        "run",
        INPUT_DIRECTORY / "noise-same-day.csv",
        "--append",
        "--implicit",
        "--models",
        "mf",
    )
    assert digest_tables(missing) == original_digests


@pytest.mark.slow
def test_run_succeeds_on_tiny_implicit_dataset(empty):
    assert (
        run_cli(empty, "run", INPUT_DIRECTORY / "tiny-two-groups.csv", "--implicit").exit_code == 0
    )
    assert {"popular", "ease", "implicit-als"} <= set(empty.runs().model)
