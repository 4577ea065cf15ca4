"""The drift checks of `refresh`, and when they block a deployment."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import expect_cli_error, fetch_rows, run_cli_json

import recsql

SECONDS_PER_DAY = 86_400


def generate_purchases(days, seed, n_events=150):
    """Generate `n_events` events per day for 300 users, in 10 clusters of 20 items each."""
    rng = np.random.default_rng(seed)
    users = rng.integers(0, 300, n_events * len(days))
    items = users % 10 * 20 + (20 * rng.random(len(users)) ** 2).astype(int)
    times = (
        1_600_000_000
        + SECONDS_PER_DAY * np.repeat(days, n_events)
        + rng.integers(0, SECONDS_PER_DAY, len(users))
    )
    return pd.DataFrame({"user": users, "item": items, "time": times, "weight": 1})


HISTORY = generate_purchases(range(100), 0, 25)


def shuffle_column(events, column):
    return events.assign(**{column: np.random.default_rng(0).permutation(events[column])})


def append_events(db, events):
    """Append `events`, and return their batch number."""
    db.ingest(events, append=True, accept_changes=True)
    return fetch_rows(db, "select max(batch) from ingests")[0][0]


def build_returns(events, pair_fraction):
    pairs = events[["user", "item"]].drop_duplicates().sample(frac=pair_fraction, random_state=0)
    return events.merge(pairs).assign(weight=-1, time=events.time.max() + 60)


def build_bot_events():
    """Build events of 1,000 new users on the same 10 rare items. They pass the event checks."""
    users = np.repeat(np.arange(1000, 2000), 10)
    items = np.tile(np.arange(19, 200, 20), 1000)
    time = 1_600_000_000 + 100 * SECONDS_PER_DAY
    return pd.DataFrame({"user": users, "item": items, "time": time, "weight": 1})


def build_ratings(user_ids, seed):
    """Build 20 ratings per user, without timestamps, of 100 items that differ in quality."""
    rng = np.random.default_rng(seed)
    items = np.concatenate([rng.choice(100, 20, replace=False) for _ in user_ids])
    ratings = np.clip(np.round(2 + items / 40 + rng.normal(0, 0.8, len(items))), 1, 5)
    return pd.DataFrame({"user": np.repeat(user_ids, 20), "item": items, "rating": ratings})


def assert_deployed(db):
    db.refresh()
    latest_query = "from refreshes qualify refreshed_at = max(refreshed_at) over ()"
    assert fetch_rows(db, f"select distinct is_deployed, reason from ({latest_query})") == [
        (True, None)
    ]


@pytest.fixture(scope="module")
def shop_template(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("shop") / "shop.duckdb")
    db.ingest(HISTORY, implicit=True)
    db.train("ease", all=True)
    return db.path


@pytest.fixture
def shop(shop_template, tmp_path):
    return recsql.Database(shutil.copy(shop_template, tmp_path))


@pytest.mark.slow
def test_old_run_is_scored_with_histories_from_its_fit(shop):
    new_events = generate_purchases([100], 1, 60)
    seen_pairs = shop.sql("select user_id, item_id from ratings")
    new_pairs = (
        new_events[["user", "item"]]
        .astype(str)
        .set_axis(seen_pairs.columns, axis=1)
        .drop_duplicates()
    )
    new_pairs = new_pairs.merge(seen_pairs, "left", indicator=True).query("_merge == 'left_only'")[
        seen_pairs.columns
    ]
    popular_run_id = shop.train("popular", all=True, no_deploy=True).run_id
    lists = [
        shop.recommend(new_pairs.user_id.unique(), run=run_id) for run_id in (1, popular_run_id)
    ]
    expected = [
        run_lists.merge(new_pairs).user_id.nunique() / new_pairs.user_id.nunique()
        for run_lists in lists
    ]
    shop.ingest(new_events, append=True)
    shop.refresh()
    [row] = shop.sql("from refreshes where question = 'recommend'").to_dict("records")
    assert [row["hit_rate_at_10"], row["popular_hit_rate_at_10"]] == pytest.approx(expected)
    old_lists, new_lists = (
        shop.recommend(all_users=True, run=run_id)[seen_pairs.columns] for run_id in (1, 3)
    )
    assert row["overlap"] == pytest.approx(len(old_lists.merge(new_lists)) / len(old_lists))
    assert row["coverage"] == pytest.approx(
        new_lists.item_id.nunique() / seen_pairs.item_id.nunique()
    )
    assert (row["n_new_events"], row["new_run_id"], row["is_deployed"]) == (60, 3, True)


@pytest.mark.slow
@pytest.mark.parametrize("days", [[100], range(100)], ids=["single day", "backdated"])
def test_shuffled_events_block_deployment_unless_forced(shop, days):
    corrupt_events = generate_purchases(days, 2, 9000 // len(days))
    shop.ingest(
        corrupt_events.assign(user=corrupt_events.user.sample(frac=1, random_state=0).values),
        append=True,
    )
    shop.scenario("pinned", run=1)
    assert "held back" in expect_cli_error(shop, "refresh") and "--force" in expect_cli_error(
        shop, "refresh"
    )
    assert fetch_rows(shop, "select run_id, is_live from runs") == [(1, True), (3, False)]
    assert fetch_rows(shop, "select distinct is_deployed from refreshes") == [(False,)]
    assert {row["run_id"] for row in run_cli_json(shop, "refresh", "--force")} == {4}
    assert fetch_rows(shop, "select options ->> 'run' from scenarios") == [("4",)]
    shop.deploy(rollback=True)
    assert fetch_rows(shop, "select options ->> 'run' from scenarios") == [("1",)]


@pytest.mark.slow
def test_large_valid_append_is_deployed(shop):
    for new_events in (
        generate_purchases(range(100, 200), 3, 25),
        generate_purchases(range(100), 4, 25),
    ):
        shop.ingest(new_events, append=True)
        shop.refresh()
    assert fetch_rows(shop, "select distinct is_deployed, reason from refreshes") == [(True, None)]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ease", "popular"])
def test_shuffled_events_at_historical_rate_block_deployment(shop, model):
    if model != "ease":
        shop.train(model, all=True)
    append_events(shop, shuffle_column(generate_purchases(range(100, 140), 5, 25), "item"))
    assert "events look shuffled" in expect_cli_error(shop, "refresh")


@pytest.mark.slow
def test_mass_returns_block_deployment_until_dropped(shop):
    batch = append_events(shop, build_returns(HISTORY, 0.55))
    assert "(55% of all)" in expect_cli_error(shop, "refresh")
    shop.drop(ingest=batch)
    assert_deployed(shop)


@pytest.mark.slow
def test_high_return_rate_is_deployed_if_it_matches_history(empty):
    empty.ingest(pd.concat([HISTORY, build_returns(HISTORY, 0.3)]), implicit=True)
    empty.train("popular", all=True)
    events = generate_purchases(range(101, 150), 5, 25)
    append_events(empty, pd.concat([events, build_returns(events, 0.3)]))
    assert_deployed(empty)


@pytest.mark.slow
def test_returns_by_few_users_are_deployed(shop):
    append_events(shop, build_returns(HISTORY[HISTORY.user < 12], 1))
    assert_deployed(shop)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["drop before", "drop after", "repeats", "split run"])
def test_requested_change_does_not_disable_drift_check(shop, change):
    batch = append_events(shop, generate_purchases([99], 6, 1))
    if change == "split run":
        shop.split(method="leave-last")
        shop.deploy(shop.train("popular").run_id)
    else:
        shop.train("popular", all=True)
    if change == "drop before":
        shop.drop(ingest=batch)
    shop.ingest(build_bot_events(), append=True, repeats=change == "repeats" or None)
    if change == "drop after":
        shop.drop(ingest=batch)
    assert "new events do not explain" in expect_cli_error(shop, "refresh")


@pytest.mark.slow
def test_drop_does_not_disable_event_checks(shop):
    batch = append_events(shop, generate_purchases([99], 6, 1))
    shop.train("ease", all=True)
    shop.drop(ingest=batch)
    append_events(shop, shuffle_column(generate_purchases([100], 2, 1000), "item"))
    assert "events look shuffled" in expect_cli_error(shop, "refresh")


@pytest.mark.slow
@pytest.mark.parametrize("has_new_events", [False, True])
def test_dropping_corrupt_ingest_after_forced_refresh_is_deployed(shop, has_new_events):
    batch = append_events(shop, shuffle_column(generate_purchases([100], 2, 9000), "item"))
    shop.refresh(force=True)
    if has_new_events:
        append_events(shop, generate_purchases([100], 1, 25))
    shop.drop(ingest=batch)
    assert_deployed(shop)
    assert fetch_rows(
        shop, "select max(overlap) < 0.5 from refreshes where question = 'recommend'"
    ) == [(True,)]


@pytest.mark.slow
def test_replacing_all_the_events_is_deployed(shop):
    append_events(
        shop, generate_purchases(range(100), 7, 25).assign(item=lambda events: events.item + 5)
    )
    shop.drop(ingest=1)
    assert_deployed(shop)


@pytest.mark.slow
@pytest.mark.parametrize("corruption", ["shuffled", "reversed", "overwritten", None])
def test_only_corrupt_ratings_block_deployment(empty, corruption):
    history = build_ratings(range(200), 0)
    empty.ingest(history)
    empty.train("baseline", all=True)
    ratings = build_ratings(range(200, 300), 1)
    if corruption is None:
        append_events(empty, ratings)
        assert_deployed(empty)
        return
    corrupt_ratings = {
        "shuffled": shuffle_column(ratings, "rating"),
        "reversed": ratings.assign(rating=6 - ratings.rating),
        "overwritten": shuffle_column(history, "rating"),
    }
    append_events(empty, corrupt_ratings[corruption])
    assert "ratings look shuffled" in expect_cli_error(empty, "refresh")


@pytest.mark.slow
def test_small_shuffled_append_is_within_sampling_error(shop):
    append_events(shop, shuffle_column(generate_purchases([100], 2, 20), "item"))
    assert_deployed(shop)
