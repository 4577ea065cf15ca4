"""Disliked and fully returned items are excluded from the user's lists and from training."""

import pandas as pd
import pytest
from helpers import digest_tables, fetch_rows, generate_events

from recsql.cli.ingest_summary import format_ingest_summary
from recsql.splitting import split_writer
from recsql.store import datasets, event_log, splits

PAIRS_QUERY = "select user_id, item_id from ratings order by all"
COUNTS_QUERY = "select item_id, n_ratings from items order by all"
KIND_WEIGHTS = {"view": 1, "buy": 10, "dislike": -5, "refund": -1}


def build_orders(*lines):
    """Return a frame of `lines`, each a tuple of user, item, quantity, day and optional kind."""
    columns = ["user", "item", "quantity", "time", "event"][: len(lines[0])]
    data = pd.DataFrame(lines, columns=columns)
    return data.assign(time=pd.Timestamp("2030-01-01") + pd.to_timedelta(data["time"], "D"))


@pytest.mark.slow
def test_item_is_cancelled_when_net_quantity_reaches_zero(empty):
    histories = {
        "full": [2, -2],
        "in parts": [3, -1, -2],
        "fractions": [0.1, 0.2, -0.3],
        "twice": [1, -1, 1, -1],
        "kept: partial": [3, -2],
        "kept: again": [2, -2, 1],
        "kept: bought before the log": [-5, 3, -1],
    }
    lines = [
        (user, "x", quantity, day)
        for user, history in histories.items()
        for day, quantity in enumerate(history)
    ]
    empty.ingest(build_orders(*lines), implicit=True)
    assert fetch_rows(empty, PAIRS_QUERY) == [
        (user, "x") for user in sorted(histories) if "kept" in user
    ]
    assert fetch_rows(empty, COUNTS_QUERY) == [("x", 3)]


@pytest.mark.slow
def test_dislike_cancels_all_events_and_only_goal_event_reverses_it(empty):
    histories = {
        "disliked": [("buy", 3), ("dislike", 1)],
        "viewed after": [("dislike", 1), ("view", 1)],
        "refunded": [("view", 1), ("view", 1), ("buy", 1), ("refund", 1)],
        "kept: partial": [("buy", 2), ("refund", -1)],
        "kept: bought after": [("dislike", 1), ("buy", 1)],
    }
    lines = [
        (user, "x", quantity, day, kind)
        for user, history in histories.items()
        for day, (kind, quantity) in enumerate(history)
    ]
    summary = empty.ingest(build_orders(*lines), implicit=True, kind_weights=KIND_WEIGHTS)
    assert fetch_rows(empty, PAIRS_QUERY) == [
        (user, "x") for user in sorted(histories) if "kept" in user
    ]
    assert "7 events loaded" in format_ingest_summary(summary)
    assert "5 dislikes or returns" in format_ingest_summary(summary)
    assert fetch_rows(empty, "select n_loaded, n_unrated, n_negative from ingests") == [(7, 0, 5)]
    assert fetch_rows(empty, "from negative_events where user_id = 'disliked'") == [
        ("disliked", "x", "dislike", -5, pd.Timestamp("2030-01-02"), 1)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, -1])
def test_returns_load_in_any_order_and_are_idempotent(step, empty):
    sources = [build_orders(("a", "x", 1, 0), ("a", "y", 1, 0)), build_orders(("a", "x", -1, 0))][
        ::step
    ]
    for source in sources:
        empty.ingest(source, implicit=True, append=True)
    assert fetch_rows(empty, PAIRS_QUERY) == [("a", "y")]
    expected = digest_tables(empty)
    for source in sources:
        assert empty.ingest(source, append=True).n_already_stored == len(source)
    assert digest_tables(empty) == expected


@pytest.mark.slow
def test_dropping_returns_restores_purchases_and_erase_removes_both(empty):
    empty.ingest(build_orders(("a", "x", 1, 0), ("b", "x", 1, 0), ("c", "x", 1, 0)), implicit=True)
    for user in "ab":
        empty.ingest(build_orders((user, "x", -1, 1)), append=True)
    empty.drop(ingest=2)
    assert fetch_rows(empty, PAIRS_QUERY) == [("a", "x"), ("c", "x")]
    assert empty.erase("b").n_events == 2
    assert not fetch_rows(empty, "from negative_events")
    assert fetch_rows(empty, COUNTS_QUERY) == [("x", 2)]


@pytest.mark.slow
def test_later_return_does_not_change_split(empty):
    empty.ingest(
        build_orders(*((user, item, 1, day) for user in "ab" for day, item in enumerate("vwxyz"))),
        implicit=True,
    )
    empty.split(method="leave-last")
    queries = ["from train order by all", "from test order by all", "from split_stats"]
    expected = [fetch_rows(empty, query) for query in queries]
    empty.ingest(build_orders(("a", "v", -1, 1), ("a", "z", -1, 9)), append=True)
    assert [fetch_rows(empty, query) for query in queries] == expected
    empty.drop(ingest=1)
    assert [fetch_rows(empty, query) for query in queries] == expected


@pytest.mark.slow
def test_split_applies_only_returns_before_its_cutoff(empty):
    purchases = [(user, item, 1, 2 * index) for user in "abc" for index, item in enumerate("vwxyz")]
    returns = [("a", "v", -1, 1), ("b", "v", -1, 7), ("c", "z", -1, 9)]
    empty.ingest(build_orders(*purchases, *returns), implicit=True, repeats=True)
    empty.split(method="leave-last")
    assert fetch_rows(empty, "select user_id from train where item_id = 'v' order by all") == [
        ("b",),
        ("c",),
    ]
    assert fetch_rows(empty, "select item_id from test") == [("z",)] * 3
    assert fetch_rows(empty, "select n_train, n_test from split_stats") == [(11, 3)]
    empty.train("popular")
    query = "select user_id from recommendations where item_id = 'v' order by all"
    assert fetch_rows(empty, query) == [("b",), ("c",)]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ease", "implicit-als"])
def test_returned_item_is_excluded_from_lists_and_history_until_repurchased(model, empty, caplog):
    events = generate_events().assign(quantity=1)
    basket = pd.DataFrame(
        {"item": events["item"].unique()[:3], "time": 1_700_000_000, "quantity": 1}
    )
    item = str(basket["item"][0])
    empty.ingest(pd.concat([events, basket.assign(user=901)]), implicit=True, repeats=True)
    empty.train(model, all=True)
    returns = basket[:1].assign(user=901, quantity=-1, time=1_700_000_001)
    empty.ingest(returns, append=True)
    # User 902 has the same history without the returned item.
    empty.ingest(basket[1:].assign(user=902), append=True)

    def get_scores(user):
        recommendations = empty.recommend([user], 99)
        scores_by_item = dict(
            zip(recommendations["item_id"], recommendations["score"], strict=True)
        )
        macro_rows = fetch_rows(empty, f"select item_id, score from recommend({user}, 99)")
        assert dict(macro_rows) == pytest.approx(scores_by_item, abs=1e-4)
        return scores_by_item

    expected = get_scores(902)
    del expected[item]
    assert get_scores(901) == pytest.approx(expected, abs=1e-4)
    empty.train(model, all=True, top_n=99, no_deploy=True)
    query = "select user_id from recommendations where run_id = 2 and item_id = $item"
    recipient_ids = {user for (user,) in fetch_rows(empty, query, {"item": item})}
    assert recipient_ids & {"901", "902"} == {"902"}
    if model == "ease":
        empty.explain(901, item)
        assert f"User 901 disliked or returned item {item}" in caplog.text
    empty.ingest(returns.assign(quantity=1, time=1_700_000_002), append=True)
    assert item in get_scores(901)


@pytest.mark.slow
def test_split_with_goal_excludes_views_of_disliked_item(empty):
    common_events = [("x", 0, "view"), ("x", 0, "buy"), ("y", 2, "buy"), ("z", 3, "buy")]
    lines = [(user, item, 1, day, kind) for user in "ab" for item, day, kind in common_events]
    empty.ingest(
        build_orders(*lines, ("a", "x", 1, 0, "dislike")), implicit=True, kind_weights=KIND_WEIGHTS
    )
    empty.split(method="leave-last")
    training_pairs = fetch_rows(empty, "select user_id, item_id from train order by all")
    assert training_pairs == [("a", "y"), ("b", "x"), ("b", "y")]
    assert fetch_rows(empty, "select n_train, n_test from split_stats") == [(3, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("outlier_event", [("cart", -1), ("review", 1)], ids=str)
def test_event_of_one_user_does_not_affect_returns_of_others(outlier_event, empty):
    full_return = [("cart", 1), ("buy", 1), ("refund", 1)]
    partial_return = [("cart", 1), ("buy", 2), ("refund", 1)]
    lines = [
        (f"user {number}", item, quantity, day, kind)
        for number in range(20)
        for item, history in (("x", full_return), ("y", partial_return))
        for day, (kind, quantity) in enumerate(history)
    ]
    weights = {"cart": 3, "buy": 10, "review": 20, "refund": -1}
    empty.ingest(build_orders(*lines), implicit=True, kind_weights=weights)
    expected = sorted((f"user {number}", "y") for number in range(20))
    assert fetch_rows(empty, PAIRS_QUERY) == expected
    kind, quantity = outlier_event
    empty.ingest(build_orders(("other", "z", quantity, 5, kind)), append=True, kind_weights=weights)
    assert [pair for pair in fetch_rows(empty, PAIRS_QUERY) if pair[0] != "other"] == expected


def test_negative_quantity_cancels_events_of_same_user_and_kind(empty):
    lines = [
        ("buyer", "x", 1, 0, "buy"),
        ("emptied", "x", 2, 0, "cart"),
        ("emptied", "x", -2, 1, "cart"),
        ("reduced", "x", 2, 0, "cart"),
        ("reduced", "x", -1, 1, "cart"),
    ]
    empty.ingest(build_orders(*lines), implicit=True, kind_weights={"cart": 3, "buy": 10})
    assert fetch_rows(empty, PAIRS_QUERY) == [("buyer", "x"), ("reduced", "x")]


@pytest.mark.slow
def test_validation_split_applies_only_returns_before_its_cutoff(empty):
    purchases = [(user, item, 1, 2 * day) for user in "abc" for day, item in enumerate("vwxyz")]
    # Validation trains up to day 4 and tests on day 6. Its parent trains up to day 6.
    returns = [("a", "v", -1, 1), ("b", "v", -1, 5), ("c", "y", -1, 6)]
    empty.ingest(build_orders(*purchases, *returns), implicit=True)
    empty.split(method="leave-last")
    parent_rows = fetch_rows(empty, "from train order by all")
    empty.ingest(build_orders(("c", "w", -1, 3)), append=True)
    with empty._file.write() as session, session.transaction():
        [parent] = splits.find_splits(session, None)
        validation = split_writer.get_or_create_validation_split(session, parent)
        data = datasets.load_dataset(
            session, validation, event_log.load_event_log(session), datasets.LoadOptions()
        )

    def select_pairs(source):
        joins = "join _store.users using (user_key) join _store.items using (item_key)"
        query = f"select user_id || item_id from {source} {joins} order by all"
        return [pair for (pair,) in fetch_rows(empty, query)]

    training_pairs = select_pairs(f"_store.training_set({validation.split_id}, {validation.batch})")
    assert training_pairs == ["aw", "ax", "bv", "bw", "bx", "cv", "cw", "cx"]
    assert select_pairs(f"_store.test_set({validation.split_id})") == ["ay", "by", "cy"]
    assert fetch_rows(empty, "from train order by all") == parent_rows
    assert len(data.unrated_pairs["user_key"]) == 1
    assert len(data.training) == len(training_pairs)
