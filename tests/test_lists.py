"""Filters, baskets and exports, through the CLI and the Python API."""

import json

import duckdb
import pandas as pd
import pytest
from helpers import (
    assert_same_rows,
    expect_cli_error,
    fetch_rows,
    generate_events,
    run_cli,
    run_cli_json,
)

from recsql.recommend.recommender import Recommender
from recsql.workflows.queries import batch_lists

STOCK_CONDITION = "in_stock and price < 30"
STOCK_IDS_QUERY = f"(select list(item_id) from item_details where {STOCK_CONDITION})"


def ingest_stock(db):
    """Add `in_stock` and `price` for 47 items, of which the last two have no events."""
    item_ids = range(1, 48)
    stock = {
        "in_stock": [item_id % 3 > 0 for item_id in item_ids],
        "price": [item_id * 7 % 40 for item_id in item_ids],
    }
    db.ingest(items=pd.DataFrame({"item": item_ids, **stock}))
    return db


def to_value_rows(rows):
    """Return the rows without `user_id` or `source_id`."""
    rows = pd.DataFrame(rows)
    return list(rows[[name for name in rows if name not in ("user_id", "source_id")]].values)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["blend", "ease", "bayes", "item-knn"])
def test_all_items_similarity_matches_macro(name, db):
    ingest_stock(db).train(name, all=True)
    for where, among in ((None, "null"), (STOCK_CONDITION, STOCK_IDS_QUERY)):
        rows = db.similar(all_items=True, n=99, where=where).fillna({"similarity": -9})
        assert list(rows.columns[[0, 4]]) == ["source_id", "similarity"]
        for item in ("4", "47"):
            query = f"select * replace (coalesce(similarity, -9) as similarity) from {{}}{among})"
            expected = fetch_rows(db, query.format("similar_items(?, n := 99, among := "), [item])
            assert_same_rows(to_value_rows(rows[rows.source_id == item]), expected)


@pytest.mark.slow
def test_where_filter_fills_list_and_can_read_user_tables(events):
    ingest_stock(events).train("ease", all=True, neighbors=2)
    with duckdb.connect(events.path) as connection:
        connection.sql("create table offers as select unnest(['46', '47', '5', '9']) as sku")
    where = "item_id in (select sku from offers) -- this week's"
    rows = events.recommend(all_users=True, where=where, repeats=True)
    assert rows.groupby("user_id").item_id.agg(frozenset).unique().tolist() == [
        {"46", "47", "5", "9"}
    ]
    assert set(events.recommend(1, among=[5, 9, 6], where=where, repeats=True).item_id) == {
        "5",
        "9",
    }
    qualified_rows = events.recommend(
        1, where="items.title like 'Film 1%' and item_details.price > 20"
    )
    assert len(qualified_rows)
    assert all(title.startswith("Film 1") for title in qualified_rows.title)
    empty_result = run_cli(events, "recommend", 1, "--where", "price < 0", "--format", "json")
    assert json.loads(empty_result.stdout) == [] and "No item passes" in empty_result.stderr
    for condition in ("color = 'red'", "true) or (true", "true; drop table offers"):
        assert "in_stock" in expect_cli_error(events, "recommend", 1, "--where", condition)


@pytest.mark.slow
def test_basket_skips_unknown_items(events):
    events.train("blend", all=True)
    expected = run_cli_json(events, "recommend", "--item", 3, "--item", "Film 8 (1958)")
    result = run_cli(
        events, "recommend", "--item", 3, "--item", "x y", "--item", 8, "--format", "json"
    )
    assert json.loads(result.stdout) == expected and "'x y'" in result.stderr
    assert events.recommend(item=["x"]).is_fallback.all()
    assert "one of" in expect_cli_error(events, "recommend", 1, "--all-users")


@pytest.mark.slow
def test_export_rows_are_equal_across_formats_and_batch_sizes(db, monkeypatch, tmp_path):
    db.ingest(items=pd.DataFrame({"item": [1, 2], "title": ["=1+1", 'a "b",\nc']}))
    db.train("ease", all=True)
    expected = db.recommend(all_users=True, repeats=True, n=45)
    monkeypatch.setattr(batch_lists, "_MAX_EVENTS_PER_LOAD", 200)
    monkeypatch.setattr(batch_lists, "_ROWS_PER_BATCH", 100)
    for suffix in ("parquet", "json", "CSV"):
        db.recommend(all_users=True, repeats=True, n=45, output=f"x.{suffix}")
    pd.testing.assert_frame_equal(duckdb.sql("from 'x.parquet'").df(), expected, check_dtype=False)
    assert json.loads((tmp_path / "x.json").read_text()) == expected.to_dict("records")
    stdout = run_cli(
        db, "recommend", "--all-users", "--repeats", "-n", 45, "--format", "csv"
    ).stdout
    assert (tmp_path / "x.CSV").read_text() == stdout
    assert "'=1+1" in stdout and ",=1+1" not in stdout
    assert ".parquet" in expect_cli_error(db, "recommend", "--all-users", "-o", "x.txt")


def test_interrupted_export_releases_lock_and_preserves_target(db, monkeypatch, tmp_path):
    db.train("ease", all=True)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/x.csv").write_text("yesterday")
    monkeypatch.setattr(batch_lists, "_ROWS_PER_BATCH", 100)
    original_method = Recommender.rank_for_users
    calls = []

    def interrupt_third_call(*arguments):
        duckdb.connect(db.path).close()
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original_method(*arguments)

    monkeypatch.setattr(Recommender, "rank_for_users", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        db.recommend(all_users=True, output="out/x.csv")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["yesterday"]


def test_predict_and_similar_accept_collections(trained):
    single_predictions = [
        trained.predict(1, 5),
        trained.predict("nobody", "Film 7"),
        trained.predict(1, 7),
    ]
    expected = pd.concat(single_predictions, ignore_index=True)
    pd.testing.assert_frame_equal(trained.predict([1, "nobody", 1], [5, "Film 7", 7]), expected)
    assert trained.predict(1, [5, 7]).prediction.tolist() == expected.prediction[::2].tolist()
    assert trained.predict([], 5).empty
    similar_rows = trained.similar([7, "Film 5"], 3)
    assert similar_rows.source_id.tolist() == ["7"] * 3 + ["5"] * 3
    assert similar_rows.item_id.tolist() == [
        *trained.similar(7, 3).item_id,
        *trained.similar(5, 3).item_id,
    ]


@pytest.mark.slow
def test_exclude_query_applies_per_user_and_is_read_only(events):
    events.train("ease", all=True)
    top_ids_by_user = events.recommend([1, 2], 2).groupby("user_id").item_id.agg(list)
    exclude_query = (
        f"select 1.0::double as User_Id, {top_ids_by_user['1'][0]} as item_id, 'x' as other;"
    )
    rows = events.recommend([1, 2], 1, exclude_query=exclude_query)
    assert rows.item_id.tolist() == [top_ids_by_user["1"][1], top_ids_by_user["2"][0]]
    for invalid_query in ("select 1 as user_id", "drop table metrics", "from 'x.csv'"):
        assert expect_cli_error(events, "recommend", 1, "--exclude-query", invalid_query)
    assert "--exclude-query" in expect_cli_error(events, "recommend", 1, "--where", "user_id = '1'")


@pytest.mark.slow
def test_ids_are_normalized_and_not_matched_as_titles(empty):
    purchases = generate_events().astype(str)
    empty.ingest(
        purchases.assign(user="José" + purchases.user, item="SKU-" + purchases.item), implicit=True
    )
    empty.train("ease", all=True)
    cli_basket_rows = pd.DataFrame(run_cli_json(empty, "recommend", "--item", "SKU-1-2"))
    assert cli_basket_rows.is_fallback.all()
    assert empty.recommend(item="SKU-1-2").is_fallback.all()
    decomposed_id = " Jose\u03011"
    assert not pd.DataFrame(run_cli_json(empty, "recommend", decomposed_id)).is_fallback.any()
    assert not empty.recommend(decomposed_id).is_fallback.any()
    assert empty.similar("SKU-1-2").is_fallback.all()


@pytest.mark.slow
def test_ambiguous_basket_title_error_lists_candidates(events):
    events.ingest(items=pd.DataFrame({"item": [1, 2], "title": ["Heat (1986)", "Heat (1995)"]}))
    events.train("ease", all=True)
    assert "Heat (1995) [id 2]" in expect_cli_error(events, "recommend", "--item", "Heat")


@pytest.mark.slow
def test_explain_reports_exclusion_reason_and_repeats_are_labeled(events):
    events.train("blend", all=True)
    rows = events.recommend(1, 45)
    last_row = rows.iloc[-1]
    seen_id = fetch_rows(events, "select item_id from ratings where user_id = '1'")[0][0]
    stderr = run_cli(events, "explain", 1, last_row.item_id).stderr
    assert f"score {last_row.score:.4g} and rank {len(rows)}" in stderr
    assert events.explain(1, rows.item_id[1])["rank"][0] == 2
    assert "already had" in run_cli(events, "explain", 1, seen_id).stderr
    assert "User nobody is unknown" in run_cli(events, "explain", "nobody", 1).stderr
    assert "Item 999 is unknown" in run_cli(events, "explain", 1, 999).stderr
    explanations = events.recommend(1, 45, repeats=True).set_index("item_id").because
    assert (explanations == "bought before").tolist() == [
        item_id not in set(rows.item_id) for item_id in explanations.index
    ]
