"""The commands `trending`, `similar --together` and `audience`."""

import numpy as np
import pandas as pd
import pytest
from helpers import expect_cli_error, run_cli_json, run_server

import recsql

SECONDS_PER_DAY = 86_400
START_TIMESTAMP = 1_600_000_000
TITLES = {
    "slate": "Drawing slate red",
    "slate2": "Drawing slate blue",
    "chalk": "Box of chalk",
    "tea": "Green tea",
    "mug": "Stoneware mug",
    "post": "Postage",
    "new": "Black tea",
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Even user ids buy slates on days 0 to 19, odd ones tea on days 20 to 39, and all postage."""
    order_lines = []
    for user in range(40):
        day = user // 2 + 20 * (user % 2)
        if user % 2:
            basket = ["tea", "mug"] if user > 9 else ["tea"]
        else:
            basket = ["slate", "slate2", "chalk"]
        order_lines += [
            (user, item, START_TIMESTAMP + day * SECONDS_PER_DAY) for item in [*basket, "post"]
        ]
    order_lines += [
        (0, "chalk", START_TIMESTAMP + 36 * SECONDS_PER_DAY + second) for second in range(50)
    ]
    order_lines.append((2, "slate", START_TIMESTAMP + 9000 * SECONDS_PER_DAY))
    db = recsql.Database(tmp_path_factory.mktemp("trending") / "shop.duckdb")
    users = pd.DataFrame(
        {"user": range(40), "country": np.tile(["Peru", "Chad", "Peru", "Fiji"], 10)}
    )
    items = pd.DataFrame({"item": list(TITLES), "title": list(TITLES.values())})
    db.ingest(
        pd.DataFrame(order_lines, columns=["user", "item", "time"]),
        items,
        users=users,
        implicit=True,
    )
    db.train("ease", all=True, min_support=0)
    return db


def get_scores_by_id(rows):
    return {row["item_id"]: row["score"] for row in rows if not row["is_fallback"]}


@pytest.mark.slow
def test_trending_counts_distinct_users_up_to_current_time(shop):
    # The current time is day 38, the third-latest user's last day. The outlier in 2045 is ignored.
    assert get_scores_by_id(run_cli_json(shop, "trending")) == {
        "post": 7,
        "tea": 7,
        "mug": 7,
        "chalk": 1,
    }
    filter_arguments = [
        "--window",
        "2d",
        "--where",
        "item_id != 'post'",
        "--attribute",
        "Country=chad",
    ]
    assert get_scores_by_id(run_cli_json(shop, "trending", *filter_arguments)) == {
        "tea": 1,
        "mug": 1,
    }
    assert "such as 36h" in expect_cli_error(shop, "trending", "--window", "soon")


def test_trending_requires_timestamps_and_co_purchases_need_no_run(empty):
    empty.ingest(pd.DataFrame({"user": [1, 2], "item": ["a", "b"]}), implicit=True)
    assert "needs timestamps" in expect_cli_error(empty, "trending")
    assert empty.similar("a", together=True).is_fallback.tolist() == [True]


def test_co_purchases_prefer_dissimilar_items_and_omit_ubiquitous_item(shop):
    rows = shop.similar("slate", together=True)
    assert rows[~rows.is_fallback].item_id.tolist() == ["chalk", "slate2"]
    top_complements = (
        shop.similar(all_items=True, together=True, n=1).set_index("source_id").item_id
    )
    assert (top_complements["slate"], top_complements["tea"], top_complements["mug"]) == (
        "chalk",
        "mug",
        "tea",
    )


def test_cart_merges_complements_and_excludes_cart_items(shop):
    rows = shop.similar("slate", together=True, cart=["tea", "slate2"])
    assert set(rows.item_id[:2]) == {"chalk", "mug"}
    assert {"slate", "slate2", "tea"}.isdisjoint(rows.item_id)
    assert "--together" in expect_cli_error(shop, "similar", "slate", "--cart", "tea")


def test_audience_ranks_by_affinity_and_excludes_buyers(shop):
    assert shop.audience("mug", 5).user_id.tolist() == ["9", "7", "5", "3", "1"]
    filtered_rows = run_cli_json(shop, "audience", "mug", "-n", 2, "--where", "country = 'Fiji'")
    assert [row["user_id"] for row in filtered_rows] == ["7", "3"]
    assert "There is no item" in expect_cli_error(shop, "audience", "nothing")


def test_audience_of_new_item_uses_title_similarity(shop):
    assert {int(user) % 2 for user in shop.audience("new", 15).user_id} == {1}


@pytest.mark.slow
def test_server_serves_trending_and_co_purchases(shop):
    shop.scenario("fresh", for_="trending", window="1w", boost="(item_id = 'chalk')::int + 0.1")
    with run_server(shop, named_filter="all=true") as server:
        assert server.answer("/trending?scenario=fresh")[0]["item_id"] == "chalk"
        assert server.answer("/similar?item=slate&together=true")[0]["item_id"] == "chalk"
