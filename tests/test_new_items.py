"""Items that are in the catalog and have no events."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import recsql
from recsql.data.interactions import Interactions
from recsql.models.blend import item_graph, item_graph_kernels

ITEMS_PER_CATEGORY = 20


@pytest.fixture(scope="module")
def two_category_db(tmp_path_factory):
    """A database of tea and bike part purchases. Three teas and one bike part have no events."""
    rng = np.random.default_rng(0)
    titles = {f"tea{n}": f"Loose tea leaf{n // 2}" for n in range(ITEMS_PER_CATEGORY)}
    titles |= {f"bike{n}": f"Bike spare part{n // 2}" for n in range(ITEMS_PER_CATEGORY)}
    sold_items = list(titles)
    titles |= {"new-tea": "Loose tea leaf0", "new-bike": "Bike spare part0"}
    titles |= {"new-tea2": "Loose tea leaf5", "new-tea3": "Loose tea leaf5"}
    events = [
        (user, item) for user in range(150) for item in rng.choice(sold_items, 6, replace=False)
    ]
    db = recsql.Database(tmp_path_factory.mktemp("new") / "shop.duckdb")
    db.ingest(
        pd.DataFrame(events, columns=["user", "item"]),
        pd.DataFrame(titles.items(), columns=["item", "title"]),
        implicit=True,
    )
    db.train("blend", all=True, top_n=0)
    return db


@pytest.mark.slow
def test_new_item_is_listed_as_similar_to_related_items(two_category_db):
    assert "new-tea" in list(two_category_db.similar("tea0", n=2).item_id)
    similar = list(two_category_db.similar("tea7", n=40).item_id)
    assert similar.index("new-tea") < min(
        index for index, item in enumerate(similar) if "bike" in item
    )


def test_similar_items_of_new_item_use_content(two_category_db):
    similar = two_category_db.similar("new-tea", n=10)
    assert set(similar.item_id[:2]) == {"tea0", "tea1"}
    assert list(similar.similarity[:2]) == pytest.approx([1, 1])
    assert similar.item_id.str.contains("tea").all()


@pytest.mark.parametrize("item", ["tea0", "tea10", "bike3", "new-tea"])
def test_similarities_with_new_items_match_sql(item, two_category_db):
    all_similar = two_category_db.similar(all_items=True, n=99).query("not is_fallback")
    similar = all_similar[all_similar.iloc[:, 0] == item]
    sql_result = two_category_db.sql("from similar_items(?, 99) where not is_fallback", [item])
    expected = dict(zip(sql_result.item_id, sql_result.similarity, strict=True))
    assert len(expected) > 10
    assert dict(zip(similar.item_id, similar.similarity, strict=True)) == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.slow
def test_recently_added_item_is_recommended_despite_unsold_stock(tmp_path):
    rng = np.random.default_rng(0)
    titles = {f"i{n}": f"kind{n % 20} model{n}" for n in range(200)}
    events = [
        (user, f"i{user % 20 + 20 * n}") for user in range(1500) for n in rng.permutation(10)[:4]
    ]
    unsold_titles = {f"dead{n}": f"kind{n % 20} old{n}" for n in range(200)}
    db = recsql.Database(tmp_path / "shop.duckdb")
    catalog = pd.DataFrame((titles | unsold_titles).items(), columns=["item", "title"])
    db.ingest(pd.DataFrame(events, columns=["user", "item"]), catalog, implicit=True)
    db.ingest(items=pd.DataFrame({"item": ["launch"], "title": ["kind3 latest"]}))
    db.train("blend", all=True, top_n=0)
    recommendations = db.recommend(all_users=True, n=7).query("item_id == 'launch'")
    assert len(recommendations) > 50 and set(recommendations.user_id.astype(int) % 20) == {3}


def generate_interactions(n_users, n_items, n_events, n_new=0):
    users, items, times = (
        np.random.default_rng(0).integers(0, [n_users, n_items, 9], (n_events, 3)).T
    )
    ones = np.ones(n_events)
    shape = (n_users, n_items + n_new)
    return Interactions.from_rows(users, items, ones, shape, times, ones, keep_log=True)


def test_new_item_inherits_edges_of_its_proxies():
    # Item 20 is new, and has the same genre as items 0 and 1.
    genres = sparse.csr_array(np.eye(20)[[0, 0, *range(2, 20), 0]])
    interactions = replace(generate_interactions(30, 20, 200, n_new=1), genres=genres)
    edges = item_graph.build_edges(interactions, 100, np.random.default_rng(0))
    codes = np.zeros((21, 21, 8))
    codes[np.repeat(np.arange(21), np.diff(edges.starts)), edges.targets] = edges.codes
    counted_codes = codes[2:20, :, : item_graph_kernels.CONTENT]
    assert counted_codes[:, 20].any(axis=1).all()
    np.testing.assert_allclose(
        counted_codes[:, 20], np.cbrt((counted_codes[:, :2] ** 3).mean(axis=1)), atol=1
    )
    assert set(np.flatnonzero(codes[20].any(axis=1))) == {0, 1}


def test_long_histories_in_sparse_catalog_reduce_edge_count(monkeypatch):
    monkeypatch.setattr(item_graph, "_EASE_ITEMS", 10)
    short_history_edges, long_history_edges = (
        len(
            item_graph.build_edges(
                generate_interactions(n_users, 400, 2000), 800, np.random.default_rng(0)
            ).targets
        )
        for n_users in (100, 5)
    )
    assert long_history_edges < short_history_edges / 3
