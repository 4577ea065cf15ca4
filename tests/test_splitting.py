from fractions import Fraction

import pandas as pd
import pytest
from helpers import (
    build_frame,
    create_split_database,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
    run_cli_json,
)


def fetch_pairs(db, view):
    return {
        (int(user), int(item))
        for user, item in fetch_rows(db, f"select user_id, item_id from {view}")
    }


def to_pairs(ratings):
    return set(zip(ratings.user, ratings.item, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "fraction"), list(enumerate(["0.2", "0.1", "0.3", "0.5", "0.95", "0.01"]))
)
def test_per_user_split_partitions_by_time(seed, fraction, empty):
    ratings = pd.concat(
        [
            generate_ratings(seed=seed, max_ratings=41),
            build_frame((99, 1, 3, 5), (98, 1, 3, 5), (98, 77, 3, 6)),
        ]
    )
    shuffled = ratings.sample(frac=1, random_state=seed)
    db = create_split_database(empty.path, shuffled, test_fraction=float(fraction), ties="item")
    ordered = ratings.sort_values(["user", "time", "item"])
    sizes = ordered.groupby("user").item.transform("size")
    n_train = [max(1, int((1 - Fraction(fraction)) * size)) for size in sizes]
    is_train = ordered.groupby("user").cumcount() < n_train
    train = ordered[is_train.values]
    test = ordered[~is_train.values]
    assert (fetch_pairs(db, "train"), fetch_pairs(db, "test")) == (to_pairs(train), to_pairs(test))
    assert not fetch_rows(
        db, "from train join test using (user_id) where train.rated_at > test.rated_at"
    )
    assert fetch_pairs(db, "coldstart") == to_pairs(test[~test.item.isin(train.item)])
    assert fetch_pairs(db, "train_filtered") == to_pairs(train[train.item.isin(test.item)])
    assert fetch_pairs(db, "test_filtered") == to_pairs(test[test.item.isin(train.item)])
    stats = db.stats().iloc[0]
    for view in ("train", "test", "coldstart", "train_filtered", "test_filtered"):
        assert stats[f"n_{view}"] == len(fetch_pairs(db, view))


@pytest.mark.slow
def test_item_ties_are_ordered_numerically_then_as_text(empty):
    items = ["b", "10", "9", "a", "1e3", "010"]
    empty.ingest(build_frame(*(("u", item, 3, 5) for item in items)))
    latest_items = []
    for last in range(1, 6):
        empty.split(method="leave-last", last=last, ties="item")
        latest_items += {row[0] for row in fetch_rows(empty, "select item_id from test")} - set(
            latest_items
        )
    assert latest_items == ["b", "a", "1e3", "10", "010"]


def test_time_column_order_uses_row_order_as_time(empty):
    empty.ingest(build_frame(*((1, item, 3) for item in (5, 4, 3, 1, 2))), time_column="order")
    empty.split(no_filter=True)
    assert fetch_pairs(empty, "test") == {(1, 2)}


@pytest.mark.parametrize(
    ("n_tied", "ties"), [(0, "item"), (2, "item"), (3, "random"), (20, "random")]
)
def test_auto_tie_rule_depends_on_tie_fraction(n_tied, ties, empty):
    times = {user: [1, 2, 3, 4, 4 if user < n_tied else 5] for user in range(20)}
    empty.ingest(
        build_frame(
            *(
                (user, item, 1 + item, time)
                for user in times
                for item, time in enumerate(times[user])
            )
        )
    )
    empty.split(no_filter=True)
    assert fetch_rows(empty, "select settings ->> 'ties' from split_stats") == [(ties,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "columns", [["user", "item", "rating"], ["user", "item", "rating", "time"]]
)
def test_split_without_distinct_timestamps_is_seeded_random_per_user(columns, empty):
    ratings = generate_ratings().assign(time=1_600_000_000)[columns].sort_values(["user", "item"])
    db = create_split_database(empty.path, ratings)
    test_pairs = fetch_pairs(db, "test")
    highest_id_pairs = to_pairs(ratings.groupby("user").tail(1))
    assert len(test_pairs) == sum(size - size * 4 // 5 for size in ratings.groupby("user").size())
    assert len(test_pairs & highest_id_pairs) < len(highest_id_pairs) / 2
    assert (
        fetch_pairs(create_split_database("other.duckdb", ratings.iloc[::-1]), "test") == test_pairs
    )
    assert db.split() == "default"
    db.split(seed=1)
    assert fetch_pairs(db, "test") != test_pairs


@pytest.mark.slow
def test_only_per_user_rating_split_is_filtered_by_default(db, empty):
    for method in ("leave-last", "global-time", "random", "kfold"):
        db.split(method=method)
    run_cli_json(db, "split", "--method", "leave-last", "--filter")
    filtered_splits = fetch_rows(db, "select split from split_stats where is_filtered")
    assert filtered_splits == [("default",), ("leave-last-2",)]
    empty.ingest(generate_ratings().drop(columns="rating"), implicit=True)
    empty.split()
    assert fetch_rows(empty, "select is_filtered from split_stats") == [(False,)]


def test_global_time_split_has_single_cutoff(db):
    db.split(method="global-time")
    assert fetch_rows(
        db, "select (select max(rated_at) from train) < (select min(rated_at) from test)"
    ) == [(True,)]
    assert len(fetch_pairs(db, "test")) / len(fetch_pairs(db, "ratings")) == pytest.approx(
        0.2, abs=0.03
    )


@pytest.mark.slow
def test_random_split_depends_only_on_seed(db, empty):
    shuffled_db = create_split_database(
        empty.path, generate_ratings().sample(frac=1, random_state=1), method="random"
    )
    db.split(method="random")
    assert fetch_pairs(db, "test") == fetch_pairs(shuffled_db, "test")
    assert len(fetch_pairs(db, "train")) == len(fetch_pairs(db, "ratings")) * 4 // 5
    db.split(method="random", seed=1)
    assert fetch_pairs(db, "test") != fetch_pairs(shuffled_db, "test")


@pytest.mark.slow
def test_kfold_covers_all_ratings_and_averages_metrics(db):
    assert db.split("cv", method="kfold", folds=3) == "cv"
    folds = [db.use_split(f"cv/{fold}") or fetch_pairs(db, "test") for fold in (1, 2, 3)]
    assert set.union(*folds) == fetch_pairs(db, "ratings")
    assert sum(map(len, folds)) == len(fetch_pairs(db, "ratings"))
    run = db.train("baseline")
    db.train("baseline", split="cv/2")
    scores = pd.Series([fold.metrics["rmse"] for fold in run.folds])
    leaderboard = db.runs().set_index("run_id")
    assert list(leaderboard.sort_index().n_folds) == [3, 3, 3, 1]
    assert leaderboard.rmse_mean[run.run_id] == pytest.approx(scores.mean()) == run.metrics["rmse"]
    assert leaderboard.rmse_sd[run.run_id] == pytest.approx(scores.std())
    assert "±" in run_cli(db, "runs").stdout


def test_test_file_defines_test_set(db):
    test_ratings = generate_ratings().sample(50, random_state=0)
    test_ratings.to_csv("a.test", sep="\t", header=False, index=False)
    run_cli_json(db, "split", "--test-file", "a.test")
    assert fetch_pairs(db, "test") == to_pairs(test_ratings)
    test_ratings.assign(user=777).drop_duplicates("item").to_csv("b.test", index=False)
    assert "'777'" in expect_cli_error(db, "split", "--test-file", "b.test")


@pytest.mark.slow
def test_stored_splits_are_immutable(db):
    original_digest = digest_tables(db)
    assert db.split() == "default"
    assert "never change" in expect_cli_error(db, "split", "--name", "default", "--no-filter")
    assert digest_tables(db) == original_digest
    assert db.split(no_filter=True) == "default-2"
    db.drop(split="default-2")
    assert digest_tables(db) == original_digest


@pytest.mark.slow
def test_empty_filtered_split_leaves_database_unchanged(missing):
    ratings = build_frame((1, 1, 3, 1), (1, 2, 3, 2))
    ratings.to_csv("r.csv", index=False)
    assert "--no-filter" in expect_cli_error(missing, "run", "r.csv")
    assert not missing.path.exists()
    missing.ingest(ratings)
    original_digest = digest_tables(missing)
    assert "nothing is left" in expect_cli_error(missing, "split")
    assert digest_tables(missing) == original_digest


@pytest.mark.slow
def test_test_file_accepts_read_options(db):
    test_ratings = db.sql(
        "select user_id as wer, item_id as was, rating as note from test limit 40"
    )
    test_ratings.to_csv("test.csv", index=False)
    expected = set(zip(test_ratings.wer.astype(int), test_ratings.was.astype(int), strict=True))
    column_options = {"user_column": "wer", "item_column": "was"}
    db.split(test_file=test_ratings, rating_column="note", **column_options)
    assert fetch_pairs(db, "test") == expected
    db.use_split("default")
    run_cli_json(
        db, "split", "--test-file=test.csv", "--user-column=1", "--item-column=2", "--implicit"
    )
    assert fetch_pairs(db, "test") == expected
