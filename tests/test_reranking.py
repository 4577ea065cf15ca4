"""Variety, caps, boosts and promotions, checked against a naive reference implementation."""

import math
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import expect_cli_error, generate_events, run_cli_json

import recsql
from recsql.data.index import Index
from recsql.recommend.reranking import VARIETY_WEIGHT
from recsql.search import item_similarity

N_ITEMS = 300
GENRES = ["Toys", "Tea", "Home", "Garden", "Cards"]


def generate_catalog():
    rng = np.random.default_rng(0)
    product_types = rng.integers(25, size=N_ITEMS)
    colors = rng.integers(8, size=N_ITEMS)
    return pd.DataFrame(
        {
            "item": range(1, N_ITEMS + 1),
            "title": [
                f"Color{color} thing{product_type}"
                for color, product_type in zip(colors, product_types, strict=True)
            ],
            "genres": [
                "|".join(rng.choice(GENRES, 1 + index % 2, False)) for index in range(N_ITEMS)
            ],
            "brand": [f"b{brand}" if brand else None for brand in rng.integers(6, size=N_ITEMS)],
            "margin": rng.choice([0.5, 1, 1.5, 4, np.nan], N_ITEMS),
            "stock": rng.integers(4, size=N_ITEMS),
        }
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("rules") / "shop.duckdb")
    events = generate_events(n_users=300, n_items=N_ITEMS - 10, max_ratings=25)
    db.ingest(events, generate_catalog(), implicit=True, repeats=True)
    return db, {name: db.train(name, all=True).run_id for name in ("buy-again", "ease", "blend")}


@pytest.fixture(scope="module")
def item_data(shop):
    """The columns of each item, and the cosine of each pair of items, by item id."""
    db = shop[0]
    items = db.sql("from _store.items join item_details using (item_id) order by item_key")
    item_keys = Index(items.item_key.to_numpy())
    vectors = item_similarity.load_item_vectors(db._file, item_keys).astype("f4")
    cosines = pd.DataFrame((vectors @ vectors.T).toarray(), items.item_id, items.item_id)
    rows = db.sql("select item_id, genres from items").set_index("item_id")
    items = items.set_index("item_id").assign(genres=rows.genres)
    return items.to_dict("index"), cosines.to_dict()


def get_groups(item, column):
    value = item.get(column)
    if column == "genres":
        return list(value)
    return [value] if isinstance(value, str) else []


def rerank_naively(ranked_ids, promoted_ids, seen_ids, item_data, page_size, length, rules):
    """Apply the rules of docs/rules.md to complete rankings. Return (id, is_promoted) pairs."""
    items, cosines = item_data
    output = []
    pending_ids = []
    slot_count = rules.get("slots", 0)

    def is_within_caps(item_id):
        selected_ids = [*(output_id for output_id, _ in output), *pending_ids, item_id]
        group_counts = Counter(
            group
            for selected_id in selected_ids
            for group in get_groups(items[selected_id], rules.get("per"))
        )
        return (
            len(set(selected_ids)) == len(selected_ids)
            and max(group_counts.values(), default=0) <= rules.get("at_most", math.inf)
            and len(seen_ids.intersection(selected_ids)) <= rules.get("max_repeats", math.inf)
        )

    def is_pending_or_within_caps(item_id):
        return item_id in pending_ids or is_within_caps(item_id)

    def find_best_item(item_ids, is_eligible, variety):
        def compute_value(rank):
            item_id = item_ids[rank]
            boost = items[item_id]["margin"] if "boost" in rules else 1
            boost = 1 if pd.isna(boost) else boost
            similarity = max((cosines[item_id][output_id] for output_id, _ in output), default=0)
            return math.log(boost) - math.log(rank + 2) - VARIETY_WEIGHT * variety * similarity**2

        ranks = sorted(range(len(item_ids)), key=lambda rank: -compute_value(rank))
        return next((item_ids[rank] for rank in ranks if is_eligible(item_ids[rank])), None)

    for position in range(length):
        page_position = position % page_size
        while page_position == 0 and len(pending_ids) < slot_count:
            promoted_id = find_best_item(promoted_ids, is_within_caps, 0)
            if promoted_id is None:
                break
            pending_ids.append(promoted_id)
        item_id = find_best_item(ranked_ids, is_pending_or_within_caps, rules.get("variety", 0))
        if pending_ids:
            slot_position = int((slot_count - len(pending_ids) + 0.5) * page_size / slot_count)
            if item_id is None or page_position >= slot_position:
                item_id = pending_ids[0]
        if item_id is not None:
            output.append((item_id, item_id in pending_ids))
            if item_id in pending_ids:
                pending_ids.remove(item_id)
    return output


def generate_rules(rng):
    rules = [
        {"variety": rng.choice([0.2, 0.5, 1])},
        {"per": rng.choice(["genres", "brand"]), "at_most": rng.integers(1, 5)},
        {"boost": "margin"},
        {"promote": rng.choice(["stock = 3", "item_id::int > 285"]), "slots": rng.integers(1, 4)},
        {"max_repeats": rng.integers(3)},
    ]
    selected_rules = [rule for rule in rules if rng.random() < 0.6]
    return {
        name: value.item() if hasattr(value, "item") else value
        for rule in selected_rules
        for name, value in rule.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_rules_match_reference_implementation(seed, shop, item_data):
    db, run_ids = shop
    rng = np.random.default_rng(seed)
    rules = generate_rules(rng)
    page_size = int(rng.integers(3, 9))
    where = "stock > 0"
    options = {"run": list(run_ids.values())[seed % 3], "exclude": ["1", "2"]}
    user_ids = [*map(str, rng.integers(1, 300, size=2)), "nobody"]
    all_rows = db.recommend(user_ids, N_ITEMS, where=where, **options)
    promoted_rows = db.recommend(
        user_ids, N_ITEMS, where=f"{where} and {rules.get('promote', 'false')}", **options
    )
    pages = pd.concat(
        db.recommend(user_ids, page_size, offset=offset, where=where, **options, **rules)
        for offset in (0, page_size)
    )
    for user_id in user_ids:
        seen_ids = set(db.sql("select item_id from ratings where user_id = ?", [user_id]).item_id)
        ranked_ids = list(all_rows[all_rows.user_id == user_id].item_id)
        promoted_ids = list(promoted_rows[promoted_rows.user_id == user_id].item_id)
        expected = rerank_naively(
            ranked_ids, promoted_ids, seen_ids, item_data, page_size, 2 * page_size, rules
        )
        user_rows = pages[pages.user_id == user_id]
        is_promoted = user_rows.is_promoted if "promote" in rules else [False] * len(user_rows)
        assert list(zip(user_rows.item_id, is_promoted, strict=True)) == expected
        assert user_rows["rank"].tolist() == list(range(1, len(user_rows) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["buy-again", "ease", "blend"])
def test_unit_boost_is_neutral_and_rank_is_monotonic_in_boost(model, shop):
    db, run_ids = shop
    run_id = run_ids[model]
    baseline_rows = db.recommend(5, 60, run=run_id)
    assert db.recommend(5, 60, run=run_id, boost="nullif(1, stock)").equals(baseline_rows)
    item = baseline_rows.item_id[49]
    ranks = []
    for factor in (1, 1.3, 2, 10, 1000):
        rows = db.recommend(
            5, 60, run=run_id, boost=f"case item_id when '{item}' then {factor} end"
        )
        ranks.append(list(rows.item_id).index(item) + 1)
    assert ranks == sorted(ranks, reverse=True)
    assert (ranks[0], ranks[2], ranks[4]) == (50, 25, 1)


def test_rules_reach_items_beyond_initial_depth(shop):
    db = shop[0]
    last_item_id = db.recommend(5, N_ITEMS).item_id.iloc[-1]
    assert db.recommend(5, boost=f"(item_id = '{last_item_id}')::int").item_id[0] == last_item_id
    assert len(db.recommend(5, 30, at_most=1, per="BRAND", where="brand is not null")) == 5


def test_similar_items_respect_rules(shop, item_data):
    rules = ["--at-most", 1, "--per", "brand", "--promote", "n_ratings = 0", "--slots", 2]
    rows = run_cli_json(shop[0], "similar", 7, *rules, "--variety", 0.5)
    items, _ = item_data
    brands = [brand for row in rows for brand in get_groups(items[row["item_id"]], "brand")]
    assert len(rows) == 10 and len(brands) == len(set(brands))
    assert [items[row["item_id"]]["n_ratings"] for row in rows if row["is_promoted"]] == [0, 0]


@pytest.mark.slow
def test_variety_works_without_item_content(empty):
    empty.ingest(generate_events(), implicit=True)
    empty.train("ease", all=True)
    baseline_ids = list(empty.recommend(1, 45, variety=0).item_id)
    reranked_ids = list(empty.recommend(1, 45, variety=1).item_id)
    assert reranked_ids != baseline_ids
    assert reranked_ids[0] == baseline_ids[0]
    assert sorted(reranked_ids) == sorted(baseline_ids)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--boost", "1 - stock"], "must be 0 or more"),
        (["--boost", "title"], "can't be used"),
        (["--boost", "1) from items --"], "can't be used"),
        (["--at-most", 2], "require each other"),
        (["--at-most", 2, "--per", "color"], "takes one of"),
        (["--slots", 2], "needs --promote"),
        (["--variety", 2], "between 0 and 1"),
    ],
)
def test_invalid_rule_is_rejected(arguments, expected_message, shop, tmp_path):
    db = shutil.copy(shop[0].path, tmp_path)
    assert expected_message in expect_cli_error(db, "recommend", 1, *arguments)
    assert expected_message in expect_cli_error(db, "scenario", "home", *arguments)
    assert run_cli_json(db, "sql", "from scenarios") == []
