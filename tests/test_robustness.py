"""No single row or user dominates a statistic, and ingest reports such outliers."""

import numpy as np
import pandas as pd
import pytest
from helpers import generate_events, generate_ratings

import recsql
from recsql.data.interactions import Interactions
from recsql.data.robust_statistics import cap_repeats, compute_time_span, flag_dominant_users
from recsql.ingest.loaders import outliers
from recsql.models.drift import estimate_bias_drift
from recsql.models.implicit_als import ImplicitALS
from recsql.models.scorers.factors import FactorScorer
from recsql.store.engine.sql_template import Frame

SECONDS_PER_DAY = 86_400
TIMESTAMP_IN_2099 = 4_070_908_800


def to_interactions(rows, is_implicit=True):
    users, items, times = (rows[name].to_numpy() for name in ("user", "item", "time"))
    shape = (users.max() + 1, items.max() + 1)
    ones = np.ones(len(rows))
    values = ones if is_implicit else rows.rating.to_numpy()
    weights = ones if is_implicit else None
    return Interactions.from_rows(users, items, values, shape, times, weights, keep_log=True)


def generate_bot_events(user, items, time, step=1, n=5000):
    times = time + step * np.arange(n)
    return pd.DataFrame({"user": user, "item": np.resize(items, n), "time": times})


def describe_outliers(db, *batches):
    with db._file.read() as session:
        return outliers.describe_outliers(session, batches)


@pytest.mark.parametrize("n_users", [1, 2, 5, 40, 2500])
def test_sql_and_numpy_agree_on_time_span_and_dominant_users(events, n_users):
    rng = np.random.default_rng(n_users)
    users = np.append(rng.integers(0, n_users, 6 * n_users), np.zeros(900, int))
    rows = pd.DataFrame({"user": users, "item": 0, "time": rng.permutation(len(users))})
    table = Frame(pd.DataFrame({"user_key": rows.user, "moment": rows.time, "is_timed": True}))
    with events._file.read() as session:
        time_span = session.run("store/time_span", events=table).values[0]
        dominant_users = session.fetch_arrays("splitting/dominant_users", pool=table)["user_key"]
    assert tuple(time_span) == compute_time_span(to_interactions(rows))
    assert list(dominant_users) == list(np.flatnonzero(flag_dominant_users(np.bincount(users))))
    assert list(dominant_users) == ([0] if n_users > 2 else [])


def test_cap_repeats_retains_latest_events():
    normal_events = [generate_bot_events(user, [0], 0, n=2) for user in range(5)]
    event_log, timestamps = cap_repeats(
        to_interactions(pd.concat([*normal_events, generate_bot_events(5, [0, 1], 0, n=100)]))
    ).timeline
    assert list(timestamps) == [0, 1] * 5 + [96, 98, 97, 99]
    assert list(event_log.user_counts) == [2] * 5 + [4]


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "global-time"])
def test_bot_does_not_change_test_set(empty, method):
    rows = generate_events()
    empty.ingest(rows, implicit=True)
    test_set_query = "select user_id, item_id from test where user_id != '999' order by all"
    empty.split(method=method)
    before = empty.sql(test_set_query)
    empty.ingest(generate_bot_events(999, [1, 2], rows.time.max() + 1), append=True)
    empty.split(method=method)
    assert len(before) and empty.sql(test_set_query).equals(before)


def test_bot_does_not_change_split_tie_breaking(empty):
    rows = generate_ratings()
    rows["time"] = np.arange(len(rows)) + 1_600_000_000
    empty.ingest(
        pd.concat(
            [rows, generate_bot_events(999, range(5000), 1_600_000_000, step=0).assign(rating=3)]
        )
    )
    empty.split()
    assert '"item"' in empty.sql("select settings::varchar as s from split_stats").s[0]


def test_bot_does_not_change_drift_or_confidence():
    rows = generate_ratings()
    rows["user"] = pd.factorize(rows.user)[0]
    n_users = rows.user.nunique()
    bot_events = generate_bot_events(n_users, range(5000), 0, step=0).assign(rating=5)
    scorer = FactorScorer.from_biases(np.zeros(n_users + 1), np.zeros(5000), 3)
    clean, contaminated = (
        to_interactions(dataset, False) for dataset in (rows, pd.concat([rows, bot_events]))
    )
    drifts = [
        estimate_bias_drift(scorer, dataset, 4, np.zeros(dataset.n_users))
        for dataset in (clean, contaminated)
    ]
    np.testing.assert_allclose(drifts[0], drifts[1][:-1])
    assert (
        len(
            {
                ImplicitALS().resolve_options(dataset, 2**30).confidence
                for dataset in (clean, contaminated)
            }
        )
        == 1
    )


@pytest.mark.slow
def test_outlier_timestamps_and_bots_are_reported(empty):
    rows = generate_events()
    empty.ingest(rows, implicit=True)
    assert describe_outliers(empty, 1) == ()
    outlier_events = pd.DataFrame(
        {"user": [1, 2, 2], "item": 3, "time": [TIMESTAMP_IN_2099, 10**9, 10**9 + SECONDS_PER_DAY]}
    )
    empty.ingest(outlier_events, append=True)
    late_warning, early_warning = describe_outliers(empty, 2)
    assert (
        late_warning.startswith("1 row is dated long after")
        and "1, item 3, on 2099-01-01" in late_warning
    )
    assert (
        early_warning.startswith("2 rows are dated long before")
        and "2, item 3, on 2001-09-09" in early_warning
    )
    empty.ingest(generate_bot_events(999, [1, 2], rows.time.min()), append=True)
    (bot_warning,) = describe_outliers(empty, 3)
    assert bot_warning.startswith("User 999 may be a bot: 5,000 rows on one day")
    assert describe_outliers(empty, 1, 2, 3) == (late_warning, early_warning, bot_warning)


def test_movielens_has_no_outliers(public_data, empty):
    empty.ingest(public_data / "ml-latest-small" / "ratings.csv")
    assert describe_outliers(empty, 1) == ()


def test_lists_are_robust_to_outlier_timestamps_and_bot(public_data, tmp_path):
    transactions = pd.read_csv(
        public_data / "online-retail" / "transactions.csv.gz", dtype=str, nrows=150_000
    )
    times = pd.to_datetime(transactions.InvoiceDate).astype("datetime64[s]").astype(int)
    rows = pd.DataFrame(
        {"user": transactions.CustomerID, "item": transactions.StockCode, "time": times}
    )
    rows = rows[transactions.Quantity.astype(int) > 0].dropna()
    cutoff_time = int(rows.time.quantile(0.8))
    training = rows[rows.time <= cutoff_time]
    future = rows[rows.time > cutoff_time]
    future_items = future[future.user.isin(training.user)].groupby("user").item.agg(set)
    outlier_events = training[:2].assign(time=[TIMESTAMP_IN_2099, 10**8])
    contaminated = pd.concat(
        [
            training,
            outlier_events,
            generate_bot_events("bot", training.item.unique()[-10:], cutoff_time),
        ]
    )
    discounts = 1 / np.log2(np.arange(2, 12))
    results = []
    for index, dataset in enumerate((training, contaminated)):
        db = recsql.Database(tmp_path / f"{index}.duckdb")
        db.ingest(dataset, implicit=True, repeats=True)
        db.train("blend", all=True)
        lists = db.recommend(list(future_items.index)).groupby("user_id").item_id.agg(list)
        ndcgs = [
            np.isin(lists[user], list(items)) @ discounts / discounts[: len(items)].sum()
            for user, items in future_items.items()
        ]
        results.append((np.mean(ndcgs), set(db.recommend("visitor").item_id)))
    (clean_ndcg, best_sellers), (ndcg, contaminated_best_sellers) = results
    assert ndcg == pytest.approx(clean_ndcg, rel=0.03)
    assert len(best_sellers & contaminated_best_sellers) >= 7
