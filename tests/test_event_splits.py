"""Splits of clicks and purchases, and the effect of `repeats` on splits and lists."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import expect_cli_error, fetch_rows, generate_events, run_cli, run_cli_json

import recsql
from recsql.store import splits

INPUT_DIRECTORY = Path(__file__).parent / "inputs"


def fetch_pairs(db, view):
    return {
        (int(user), int(item))
        for user, item in fetch_rows(db, f"select user_id, item_id from {view}")
    }


def to_pairs(event_frame):
    return set(zip(event_frame.user, event_frame.item, strict=True))


def assert_partitions(db, is_test):
    event_frame = generate_events()
    train = to_pairs(event_frame[~is_test])
    test = to_pairs(event_frame[is_test])
    assert (fetch_pairs(db, "train"), fetch_pairs(db, "test")) == (train, test)
    assert fetch_pairs(db, "test_filtered") == test - train != test
    stats = db.stats().iloc[0]
    assert (stats.n_train, stats.n_test) == (len(train), len(test))
    assert (stats.n_test_filtered, stats.n_test_repeats) == (len(test - train), len(test & train))


@pytest.mark.slow
def test_training_set_has_exactly_the_events_up_to_cutoff(events):
    assert fetch_rows(events, "select split, method from split_stats") == [
        ("default", "global-time")
    ]
    run_cli_json(events, "split", "--cutoff", "2020-09-14T20:26:40+02:00")
    assert_partitions(events, generate_events().time > 1_600_000_000 + 30 * 3600)
    assert "--cutoff" in expect_cli_error(events, "split", "--cutoff", "01/02/2020")


@pytest.mark.slow
def test_baskets_stay_in_one_partition(events):
    times = generate_events().groupby("user").time
    recency_rank = times.rank("dense", ascending=False)
    n_timestamps = times.transform("nunique")
    events.split(method="leave-last", last=2)
    assert_partitions(events, recency_rank <= (n_timestamps - 1).clip(upper=2))
    events.split(method="per-user")
    assert_partitions(events, recency_rank <= n_timestamps - (n_timestamps * 4 // 5).clip(lower=1))


@pytest.mark.slow
def test_single_timestamp_users_fall_back_to_basket_completion_with_warning(empty):
    event_frame = generate_events()
    empty.ingest(event_frame.assign(time=1_600_000_000 + 3600 * event_frame.user), implicit=True)
    stderr = run_cli(empty, "split").stderr
    assert "so the split is per-user" in stderr
    assert "completing a basket" in stderr
    assert len({user for user, _ in fetch_pairs(empty, "test")}) == 60


def test_row_order_as_time_defaults_to_per_user_split(empty):
    empty.ingest(generate_events().drop(columns="time"), implicit=True, time_column="order")
    empty.split()
    assert fetch_rows(empty, "select method from split_stats") == [("per-user",)]


@pytest.mark.slow
def test_seen_items_are_recommended_only_with_repeats_enabled(empty):
    source = INPUT_DIRECTORY / "repeat-purchases.csv"
    assert "--repeats" in run_cli(empty, "run", source, "--implicit").stderr
    seen_items = {
        item for (item,) in fetch_rows(empty, "select item_id from ratings where user_id = 'c1'")
    }
    assert not seen_items & set(empty.recommend("c1").item_id)
    study = empty.run(source, implicit=True, repeats=True)
    leaderboard = study.leaderboard.to_frame().set_index("model")
    assert leaderboard.ndcg_at_10["buy-again"] > 2 * leaderboard.ndcg_at_10["popular"]
    assert seen_items & set(empty.recommend("c1").item_id)
    assert not seen_items & {
        row["item_id"] for row in run_cli_json(empty, "recommend", "c1", "--no-repeats")
    }
    assert fetch_rows(empty, "select repeats from split_stats") == [(False,), (True,)]


@pytest.mark.slow
def test_buy_again_ranks_by_purchase_count_then_popularity(empty):
    purchases = [("a", "often", day, 1) for day in (1, 2, 3)] + [("a", "bulk", 1, 500)] * 4
    purchases += [
        ("a", "rare", 1, 1),
        ("b", "bulk", 1, 1),
        *((user, "hit", 1, 1) for user in "bcd"),
    ]
    event_frame = pd.DataFrame(purchases, columns=["user", "item", "time", "quantity"])
    empty.ingest(
        event_frame.assign(time=event_frame.time + 1_600_000_000), implicit=True, repeats=True
    )
    empty.train(recsql.BuyAgain(), all=True)
    assert list(empty.recommend("a").item_id) == ["often", "bulk", "rare", "hit"]


@pytest.mark.parametrize("name", ["ease", "implicit-als"])
def test_play_count_weights_improve_ndcg(name, public_data, tmp_path):
    plays = pd.read_csv(public_data / "lastfm-2k/user_artists.dat", sep="\t")
    scores = []
    for event_frame in (plays, plays.drop(columns="weight")):
        db = recsql.Database(tmp_path / f"{len(event_frame.columns)}.duckdb")
        db.ingest(event_frame, implicit=True)
        db.split()
        options = {"max_items": 3000} if name == "ease" else {}
        scores.append(db.train(name, **options).metrics["ndcg_at_10"])
    assert scores[0] > scores[1]


def test_buy_again_matches_reference_ndcg_on_online_retail(public_data, empty):
    empty.ingest(public_data / "online-retail/transactions.csv.gz", implicit=True, repeats=True)
    empty.split(method="leave-last")
    assert empty.train("buy-again").metrics["ndcg_at_10"] == pytest.approx(0.277, abs=0.004)


def fetch_partitions(db):
    training_query = "_store.training_set((select split_id from _store.current_split), 99)"
    return fetch_rows(db, f"from {training_query} order by all"), fetch_rows(
        db, "from test_filtered order by all"
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_goal", [False, True])
def test_timed_test_file_matches_cutoff_split(has_goal, empty):
    event_frame = generate_events().assign(quantity=1)
    returns = event_frame.sample(30, random_state=0).assign(quantity=-1)
    event_frame = pd.concat([event_frame, returns.assign(time=returns.time + 7200)])
    options = {}
    if has_goal:
        views = event_frame[event_frame.quantity > 0].assign(
            event="view", time=lambda frame: frame.time - 60
        )
        event_frame = pd.concat([event_frame.assign(event="buy"), views])
        options = {"kind_weights": "view=1,buy=10"}
    empty.ingest(event_frame, implicit=True, repeats=True, **options)
    empty.split(cutoff="2020-09-14 18:26:40")
    expected = fetch_partitions(empty)
    event_frame[event_frame.time > 1_600_000_000 + 30 * 3600].to_csv("test.csv", index=False)
    empty.split(test_file="test.csv")
    assert fetch_partitions(empty) == expected
    with empty._file.read() as session:
        cutoff_split, file_split = splits.list_splits(session)
    assert file_split.validation_settings == cutoff_split.validation_settings


@pytest.mark.slow
@pytest.mark.parametrize("has_goal", [False, True])
def test_test_file_of_one_period_matches_rolling_window(has_goal, empty):
    event_frame = generate_events().assign(quantity=1)
    returns = event_frame.sample(30, random_state=0).assign(quantity=-1)
    event_frame = pd.concat([event_frame, returns.assign(time=returns.time + 7200)]).assign(
        event="buy"
    )
    options = {"kind_weights": "view=1,buy=10", "goal": "buy"} if has_goal else {}
    empty.ingest(event_frame, implicit=True, repeats=True, **options)
    empty.split(method="rolling", folds=2)
    empty.use_split("rolling/1")
    expected = fetch_partitions(empty)
    query = "select min(moment), max(moment) from _store.held_out where split_id = 1 and role != ?"
    [(first_us, last_us)] = fetch_rows(empty, query, ["hidden"])
    period = event_frame[event_frame.time.between(first_us // 10**6, last_us // 10**6)]
    assert period.time.max() < event_frame[event_frame.quantity > 0].time.max()
    empty.split(test_file=period)
    assert fetch_partitions(empty) == expected


@pytest.mark.slow
def test_test_file_of_partial_period_keeps_later_events_in_training(empty):
    event_frame = generate_events()
    empty.ingest(event_frame, implicit=True, repeats=True)
    is_listed = event_frame.time.between(*event_frame.time.quantile([0.5, 0.7])) & (
        event_frame.user % 2 == 0
    )
    empty.split(test_file=event_frame[is_listed])
    assert fetch_pairs(empty, "train") == to_pairs(event_frame[~is_listed])


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "time", "quantity"]])
def test_test_file_accepts_returns_anonymous_users_and_missing_items(columns, empty):
    event_frame = generate_events().assign(quantity=1).astype({"user": str, "item": str})
    last_time = event_frame.time.max()
    extra_rows = pd.DataFrame(
        {"user": ["1", None, "guest", "1"], "item": ["returned", "1", "1", None]}
    ).assign(time=last_time, quantity=[-1, 1, 1, 1])
    latest_events = event_frame[event_frame.time == last_time]
    pd.concat([event_frame, extra_rows]).to_csv("events.csv", index=False)
    pd.concat([latest_events, extra_rows])[columns].to_csv("test.csv", index=False)
    empty.ingest("events.csv", implicit=True)
    empty.split(test_file="test.csv")
    assert set(fetch_rows(empty, "select user_id, item_id from test")) == to_pairs(latest_events)


@pytest.mark.slow
def test_test_file_must_identify_repeated_events(empty):
    event_frame = generate_events()
    empty.ingest(event_frame, implicit=True, repeats=True)
    latest_events = event_frame[
        event_frame.time == event_frame.groupby("user").time.transform("max")
    ]
    with pytest.raises(recsql.RecsqlError, match=r"not in the database.* at 2020-"):
        empty.split(test_file=latest_events.assign(time=latest_events.time + 1))
    with pytest.raises(recsql.RecsqlError, match="events at several times"):
        empty.split(test_file=latest_events[["user", "item"]])
    empty.split(test_file=latest_events.rename(columns={"time": "t9"}), time_column="t9")
    assert fetch_pairs(empty, "train") == to_pairs(event_frame.drop(latest_events.index))
    empty.split(test_file=latest_events, time_column="none")
    assert fetch_pairs(empty, "train") == to_pairs(event_frame) - to_pairs(latest_events)


def test_cutoff_after_year_9999_is_rejected(events):
    assert "--cutoff" in expect_cli_error(events, "split", "--cutoff", "9999-12-31T23:00-05:00")
