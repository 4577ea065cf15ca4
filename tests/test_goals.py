"""Splits with a goal hold out purchases. Views and carts are auxiliary events."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import expect_cli_error, fetch_rows, run_cli, run_cli_json

import recsql

INGEST_OPTIONS = {"implicit": True, "kind_weights": "view=1,cart=3,buy=10"}
SECONDS_PER_DAY = 86_400
START_TIMESTAMP = 1_600_000_000


def generate_funnel_events(n_users=400, n_items=150, seed=0):
    """Generate 30 daily views per user, 3 cart events, and purchases of 2 of the cart items."""
    rng = np.random.default_rng(seed)
    event_rows = []
    for user in range(n_users):
        for day, item in enumerate(rng.choice(n_items, 30, replace=False)):
            time = START_TIMESTAMP + (day + user % 20) * SECONDS_PER_DAY
            event_rows.append((user, item, "view", time))
            if day % 10 == user % 10:
                event_rows.append((user, item, "cart", time + 60))
                if day < 20:
                    event_rows.append((user, item, "buy", time + 3 * SECONDS_PER_DAY))
    return pd.DataFrame(event_rows, columns=["user", "item", "kind", "time"])


def build_events(*event_rows):
    event_frame = pd.DataFrame(event_rows, columns=["user", "item", "kind", "time"])
    return event_frame.assign(time=START_TIMESTAMP + event_frame.time * SECONDS_PER_DAY)


def fetch_training_events(db):
    return fetch_rows(
        db,
        """select user_id, item_id, kind, moment from _store.users
        join _store.training_set((select split_id from _store.current_split), 99) using (user_key)
        join _store.items using (item_key) order by all""",
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("goals") / "shop.duckdb")
    db.ingest(generate_funnel_events(), **INGEST_OPTIONS)
    db.split(method="leave-last")
    return db, {name: db.train(name) for name in ("popular", "considered", "ease", "blend")}


@pytest.mark.slow
def test_default_goal_is_kind_with_highest_weight(empty):
    generate_funnel_events(20).to_csv("events.csv", index=False)
    result = run_cli(
        empty,
        "ingest",
        "events.csv",
        "--implicit",
        "--kind-weights",
        INGEST_OPTIONS["kind_weights"],
    )
    assert "goal     buy: the other kinds are auxiliary events" in result.stdout + result.stderr
    assert empty.ingest(goal="Cart, buy").goal == ("buy", "cart")
    assert "The kinds are buy, cart, view" in expect_cli_error(
        empty, "ingest", "--goal", "purchase"
    )
    empty.split()
    assert empty.ingest(goal="all").goal == ()
    empty.split()
    assert fetch_rows(empty, "select goal from split_stats") == [(["buy", "cart"],), (None,)]


@pytest.mark.slow
def test_database_without_goal_keeps_none_and_warns_once(empty):
    event_frame = generate_funnel_events(20)
    empty.ingest(event_frame[event_frame.kind == "view"], **INGEST_OPTIONS)
    for kind, expects_warning in (("buy", True), ("cart", False)):
        event_frame[event_frame.kind == kind].to_csv("more.csv", index=False)
        assert (
            "--goal" in run_cli(empty, "ingest", "more.csv", "--append").stderr
        ) == expects_warning
    empty.split()
    assert fetch_rows(empty, "select goal from split_stats") == [(None,)]


def test_goal_is_rejected_for_ratings(db):
    assert "file of events" in expect_cli_error(db, "ingest", "--goal", "buy")


@pytest.mark.slow
def test_training_set_excludes_events_from_held_out_purchase_onward(empty):
    user_events = [
        ("x", "view", 1),
        ("y", "view", 2),
        ("y", "cart", 3),
        ("y", "buy", 3),
        ("z", "view", 4),
    ]
    empty.ingest(
        build_events(*(("a", *event) for event in user_events), ("b", "z", "view", 9)),
        **INGEST_OPTIONS,
    )
    empty.split(method="leave-last")
    assert fetch_rows(empty, "select user_id, item_id from test_filtered") == [("a", "y")]
    expected = [("a", "x", "view"), ("a", "y", "view"), ("b", "z", "view")]
    assert [row[:3] for row in fetch_training_events(empty)] == expected
    assert fetch_rows(empty, "select n_train, n_test, n_test_repeats from split_stats") == [
        (3, 1, 0)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["per-user", "global-time", "leave-last", "random", "kfold"])
def test_every_method_tests_on_purchases_and_trains_on_earlier_events(method, shop, tmp_path):
    db = recsql.Database(shutil.copy(shop[0].path, tmp_path))
    db.split(method=method)
    test_events = db.sql("select user_id, item_id, epoch_us(rated_at) as moment from test")
    purchases = db.sql("select user_id, item_id from event_history where kind = 'buy'")
    assert len(test_events.merge(purchases)) == len(test_events) > 100
    first_test_times = test_events.groupby("user_id").moment.min()
    train_end_us = first_test_times.min() if method == "global-time" else np.inf
    assert all(
        timestamp_us < min(train_end_us, first_test_times.get(user, train_end_us))
        for user, _, _, timestamp_us in fetch_training_events(db)
    )


@pytest.mark.slow
def test_untimed_held_out_purchase_keeps_view_and_cart_in_training(empty):
    event_frame = generate_funnel_events(40).drop(columns="time")
    empty.ingest(event_frame, **INGEST_OPTIONS)
    event_frame[event_frame.kind == "buy"].groupby("user").tail(1).to_csv("test.csv", index=False)
    empty.split(test_file="test.csv")
    kinds = (
        pd.Series(kind for _, _, kind, _ in fetch_training_events(empty)).value_counts().to_dict()
    )
    assert kinds == {"view": 1200, "cart": 120, "buy": 40}
    assert empty.train("considered", min_support=0, at=30).metrics["hit_rate_at_30"] == 1


def test_blend_learns_from_event_kinds(shop):
    ndcg = {name: run.metrics["ndcg_at_10"] for name, run in shop[1].items()}
    assert ndcg["blend"] > 0.95 > ndcg["considered"] > 5 * ndcg["popular"]


@pytest.mark.slow
def test_uninformative_event_kinds_do_not_improve_hit_rate(empty):
    event_frame = generate_funnel_events()
    is_purchase = event_frame.kind == "buy"
    event_frame.loc[is_purchase, "item"] = np.random.default_rng(1).integers(
        150, size=is_purchase.sum()
    )
    empty.ingest(event_frame, **INGEST_OPTIONS)
    empty.split(method="leave-last")
    assert empty.train("blend").metrics["hit_rate_at_10"] < 2 * 10 / 150


@pytest.mark.slow
@pytest.mark.parametrize("model", ["popular", "considered", "ease", "blend"])
def test_only_purchases_mark_items_as_seen(model, shop):
    db = shop[0]
    run_id = shop[1][model].run_id
    purchases = db.sql("select item_id from event_history where user_id = '3' and kind = 'buy'")
    for basket in ([], ["7", "9"]):
        python_list = db.recommend(3, 200, run=run_id, item=basket or None)
        assert set(python_list.item_id) == set(map(str, range(150))) - {*purchases.item_id, *basket}
        macro_list = db.sql(f"from recommend(3, 200, {run_id}, items := {basket or 'null'})")
        assert macro_list.item_id.tolist() == python_list.item_id.tolist()
        assert macro_list.score.tolist() == pytest.approx(python_list.score.tolist(), abs=1e-3)


@pytest.mark.slow
def test_cart_item_is_ranked_first(shop, tmp_path):
    db = recsql.Database(shutil.copy(shop[0].path, tmp_path))
    db.train("blend", all=True)
    view_events = [("new", item, "view", 60 + item) for item in range(5)]
    db.ingest(build_events(*view_events, ("new", 2, "cart", 62)), append=True)
    for top_row in (run_cli_json(db, "recommend", "new")[0], db.recommend("new").iloc[0]):
        assert (top_row["item_id"], top_row["because"]) == ("2", "considered before")


@pytest.mark.slow
def test_cold_user_gets_items_purchased_by_users_with_same_attributes(empty):
    countries = pd.DataFrame({"user": range(400), "country": ["Peru", "Chad"] * 200})
    event_frame = generate_funnel_events()
    event_frame.loc[event_frame.kind == "buy", "item"] = 7 + event_frame.user % 2
    event_frame.loc[event_frame.kind == "cart", "item"] = 20 + event_frame.user % 2
    empty.ingest(event_frame, users=countries, **INGEST_OPTIONS)
    empty.train("blend", all=True)
    for country, purchased_item in (("Peru", "7"), ("Chad", "8")):
        assert empty.recommend(attributes={"country": country}).item_id[0] == purchased_item


@pytest.mark.slow
def test_run_includes_considered_model_only_with_goal(empty):
    def run_and_list_models(**options):
        return set(
            empty.run(generate_funnel_events(30), **INGEST_OPTIONS, **options)
            .leaderboard.to_frame()
            .model
        )

    assert "considered" in run_and_list_models()
    assert "considered" not in run_and_list_models(goal="all")
