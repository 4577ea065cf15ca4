"""`drop --ingest` reverts any batch, and `drop --item` retires an item."""

import numpy as np
import pandas as pd
import pytest
from helpers import build_frame, expect_cli_error, fetch_rows, generate_ratings, run_cli

import recsql

VIEWS = ("event_history", "rating_history", "ratings", "items", "ingests", "rejected_rows", "runs")
LATER_TIMESTAMP = 1_700_000_000


def get_public_state(db):
    views = [fetch_rows(db, f"from {view} order by all") for view in (*VIEWS, "_store.users")]
    return views, [db.recommend(user).to_dict() for user in (1, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixture_name", "model"), [("db", "biased-mf"), ("events", "implicit-als")]
)
def test_drop_restores_views_and_recommendations(fixture_name, model, request):
    db = request.getfixturevalue(fixture_name)
    options = {"append": True, "implicit": fixture_name == "events", "skip_bad_rows": True}
    db.train(model, all=True)
    db.ingest(build_frame((1, 40, 5, LATER_TIMESTAMP), (1, 41, 1, LATER_TIMESTAMP)), **options)
    expected = get_public_state(db)
    updated_ratings = generate_ratings().head(40).assign(rating=0.5, time=LATER_TIMESTAMP + 1)
    new_ratings = build_frame(
        ("new", "new", 4, LATER_TIMESTAMP),
        (1, 42, 5, LATER_TIMESTAMP),
        (1, "#REF!", 4, LATER_TIMESTAMP),
    )
    bad_source = pd.concat([updated_ratings, new_ratings]).astype(str)
    assert db.ingest(bad_source, **options).n_rejected == 1
    state_with_batch = get_public_state(db)
    assert state_with_batch[1] != expected[1]
    assert "Reverted ingest 3" in run_cli(db, "drop", "--ingest", 3).stderr
    assert get_public_state(db) == expected
    assert "cut short" not in run_cli(db, "upgrade").stderr
    db.ingest(bad_source, **options)
    assert fetch_rows(db, "select batch from ingests order by batch") == [(1,), (2,), (4,)]
    assert fetch_rows(db, "select user_key from _store.users where user_id = 'new'") == [(62,)]
    assert get_public_state(db)[1] == state_with_batch[1]


def get_model_outputs(db, user):
    return [db.recommend(user, 45).item_id.tolist(), db.predict(user, 5).prediction.round(4)[0]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_dropping_any_batch_equals_never_loading_it_and_keeps_splits(seed, empty, tmp_path):
    rng = np.random.default_rng(seed)
    sources = [
        build_frame(
            *rng.integers([1, 1, 1, LATER_TIMESTAMP], [5, 5, 6, LATER_TIMESTAMP + 1000], (25, 4))
        )
        for _ in range(4)
    ]
    partitions_by_split = {}
    for index, source in enumerate(sources):
        empty.ingest(source, append=True)
        if index < 3:
            name = empty.split(no_filter=True)
            partitions_by_split[name] = (
                fetch_rows(empty, "from train order by all"),
                fetch_rows(empty, "from test order by all"),
            )
    dropped_indices = rng.permutation(4)[:2]
    for index in dropped_indices:
        empty.drop(ingest=index + 1)
    reference_db = recsql.Database(tmp_path / "fresh.duckdb")
    reference_db.ingest(
        [source for index, source in enumerate(sources) if index not in dropped_indices]
    )
    for view in ("ratings", "items", "dataset_stats"):
        assert fetch_rows(empty, f"from {view} order by all") == fetch_rows(
            reference_db, f"from {view} order by all"
        )
    assert len(fetch_rows(empty, "from ingests")) == 2
    for name, expected in partitions_by_split.items():
        empty.use_split(name)
        assert (
            fetch_rows(empty, "from train order by all"),
            fetch_rows(empty, "from test order by all"),
        ) == expected
    for db in (empty, reference_db):
        db.train("baseline", all=True)
    assert get_model_outputs(empty, 1) == get_model_outputs(reference_db, 1)
    assert "cut short" not in run_cli(empty, "upgrade").stderr


@pytest.mark.slow
@pytest.mark.parametrize("model", ["biased-mf", "item-knn", "blend"])
def test_recommendations_exclude_dropped_batch_used_by_live_run(model, db):
    bogus_ratings = [(user, "bogus", 5, LATER_TIMESTAMP) for user in (1, 2, 3, 4, "bot")]
    unseen_item = next(
        item_id
        for item_id in range(1, 46)
        if not fetch_rows(db, f"from ratings where user_id = 1 and item_id = '{item_id}'")
    )
    db.ingest(
        build_frame(*bogus_ratings, (1, unseen_item, 5, LATER_TIMESTAMP)).astype(str), append=True
    )
    db.ingest(build_frame((2, 3, 5, LATER_TIMESTAMP + 1)), append=True)
    db.train(model, all=True, min_support=0)
    stored_lists = fetch_rows(db, "from recommendations order by all")
    assert "bogus" in db.recommend(9, 50).item_id.tolist()
    assert "until `recsql refresh`" in run_cli(db, "drop", "--ingest", 2).stderr
    recommendations = db.recommend([1, 9, "bot"], 50)
    for user, user_list in recommendations.groupby("user_id"):
        macro_rows = fetch_rows(db, "select item_id, is_fallback from recommend(?, 50)", [user])
        assert macro_rows == list(zip(user_list.item_id, user_list.is_fallback, strict=True))
        assert user_list.is_fallback.all() == (user == "bot")
    assert str(unseen_item) in recommendations[recommendations.user_id == "1"].item_id.tolist()
    assert "bogus" not in {*recommendations.item_id, *db.similar(1, 50).item_id}
    assert not fetch_rows(db, "from items where item_id = 'bogus'")
    assert fetch_rows(db, "from recommendations order by all") == stored_lists
    assert "no ingest 2" in expect_cli_error(db, "drop", "--ingest", 2)
    db.refresh()
    assert not fetch_rows(db, "from recommendations where item_id = 'bogus' and run_id > 1")


@pytest.mark.slow
def test_fit_that_used_dropped_batch_is_not_stored(db):
    class BatchDroppingModel(recsql.Baseline):
        def fit(self, ratings, context):
            db.drop(ingest=2)
            return super().fit(ratings, context)

    for item in (40, 41):
        db.ingest(build_frame((1, item, 5, LATER_TIMESTAMP)), append=True)
    with pytest.raises(recsql.RecsqlError, match="taken back while"):
        db.train(BatchDroppingModel(), all=True)


@pytest.mark.slow
def test_new_source_loads_after_only_batch_is_dropped(db):
    db.drop(ingest=1)
    assert db.ingest(build_frame(("a", "x", 4), ("b", "x", 3))).n_loaded == 2


@pytest.mark.slow
@pytest.mark.parametrize("model", ["popular", "ease", "item-knn", "blend"])
def test_retired_item_is_excluded_from_all_lists_until_undo(model, db):
    def find_retired_in_lists():
        frames = [db.recommend(all_users=True, n=45), db.recommend("nobody", among=[1, 2, 3])]
        frames += [db.recommend_for([5], 45), db.sql("from recommend_for([5], 45)")]
        if model != "popular":
            frames += [db.similar(5, 45), db.similar(all_items=True, n=45)]
        return [{"1", "2"} & set(frame.item_id) for frame in frames]

    db.train(model, all=True)
    assert run_cli(db, "drop", "--item", 1, "--item", 2).exit_code == 0
    assert not any(find_retired_in_lists())
    assert "no item '99'" in expect_cli_error(db, "drop", "--item", 3, "--item", 99)
    assert fetch_rows(db, "select item_id from items where is_retired order by all") == [
        ("1",),
        ("2",),
    ]
    db.refresh()
    assert not fetch_rows(db, "from recommendations where item_id = '1' and run_id = 2")
    db.ingest(items=pd.DataFrame({"item": [1], "stock": [3]}))
    assert not any(find_retired_in_lists())
    db.drop(item=1, undo=True)
    assert all(item_ids == {"1"} for item_ids in find_retired_in_lists())


@pytest.mark.slow
def test_dropping_only_batch_keeps_described_items(empty):
    titles = pd.DataFrame({"item": ["y"], "title": ["Why"]})
    empty.ingest(build_frame(("a", "x", 4), ("a", "y", 3)))
    empty.ingest(items=titles)
    empty.drop(ingest=1)
    assert fetch_rows(empty, "select item_id, n_ratings from items") == [("y", 0)]
    with pytest.raises(recsql.RecsqlError, match="no ingest 1"):
        empty.drop(ingest=1)
    assert empty.ingest(pd.DataFrame({"user": ["b"], "item": ["y"]}), implicit=True).n_loaded == 1
    assert fetch_rows(empty, "select user_id, item_id, batch from event_history") == [("b", "y", 3)]
