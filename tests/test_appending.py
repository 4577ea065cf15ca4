"""Appending to the event log: idempotence, superseded ratings, scales and event order."""

from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import (
    build_frame,
    digest_tables,
    expect_cli_error,
    fetch_ratings,
    fetch_rows,
    generate_ratings,
    run_cli_json,
)

import recsql


@pytest.mark.slow
@pytest.mark.parametrize("is_timed", [True, False])
@pytest.mark.parametrize("append", [True, False])
def test_repeated_ingest_is_idempotent(is_timed, append, empty):
    data = build_frame((1, 1, 2, 10), (1, 1, 4, 20), (1, 2, 0, 30), (2, 1, 3, 40))
    data = data if is_timed else data.drop(columns="time")
    empty.ingest(data, unrated=0)
    expected = digest_tables(empty)
    summary = empty.ingest(data, unrated=0, append=append)
    assert (summary.n_loaded, summary.n_already_stored) == (0, 4)
    assert digest_tables(empty) == expected


@pytest.mark.parametrize("other_ratings", [generate_ratings(seed=1), generate_ratings().head(50)])
def test_different_data_requires_append(other_ratings, db):
    expected = digest_tables(db)
    with pytest.raises(recsql.RecsqlError, match="`append=True`"):
        db.ingest(other_ratings)
    assert digest_tables(db) == expected


def test_latest_rating_is_current_and_earlier_ratings_stay_in_history(empty):
    empty.ingest(build_frame((1, 1, 2, 100), (1, 2, 2, 100), (1, 3, 2, 100), (1, 4, 2, 100)))
    later_ratings = build_frame(
        (1, 1, 5, 200), (1, 2, 5, 50), (1, 3, 1, 100), (1, 4, 0, 300), (2, 9, 3, 1)
    )
    summary = empty.ingest(later_ratings, append=True, unrated=0)
    assert [row[2] for row in fetch_ratings(empty)] == [5, 2, 1, 2, 3]
    counts = summary.n_loaded, summary.n_superseded, summary.n_unrated, summary.n_replaced
    assert counts == (3, 1, 1, 2)
    assert fetch_rows(empty, "select count(*) from rating_history") == [(9,)]


@pytest.mark.slow
@pytest.mark.parametrize(("time_column", "expected_rating"), [("order", 2), ("none", 4), (None, 4)])
def test_later_untimed_row_supersedes_only_with_file_order(time_column, expected_rating, empty):
    empty.ingest(build_frame((1, 1, 5, 100)))
    for _ in range(2):
        untimed_ratings = build_frame((1, 1, 4), (1, 1, 2))
        summary = empty.ingest(
            untimed_ratings, append=True, time_column=time_column, accept_changes=True
        )
        assert fetch_rows(empty, "select rating, rated_at from ratings") == [
            (expected_rating, None)
        ]
    assert summary.n_already_stored == 2


def fetch_timestamps(db):
    return fetch_rows(db, "select distinct batch, moment, is_timed from _store.events order by all")


@pytest.mark.slow
def test_unordered_rows_share_one_timestamp(empty):
    empty.ingest(build_frame((1, 1, 5), (1, 2, 3)))
    empty.ingest(build_frame((1, 1, 2), (1, 3, 3)), append=True)
    empty.ingest(build_frame((2, 1, 2, 100)), append=True)
    empty.ingest(build_frame((2, 1, 1), (2, 2, 1)), append=True)
    expected = [(1, -(2**61), False), (2, -(2**61), False), (4, 100_000_001, False)]
    assert [row for row in fetch_timestamps(empty) if not row[2]] == expected
    assert [row[2] for row in fetch_ratings(empty)] == [2, 3, 3, 1, 1]


def test_time_column_order_uses_row_order(empty):
    summary = empty.ingest(build_frame((1, 2, 5), (1, 1, 3)), time_column="order")
    assert summary.order == "file"
    assert fetch_timestamps(empty) == [(1, -(2**60), False), (1, 1 - 2**60, False)]
    assert fetch_rows(empty, "select arg_min(rating, moment) from _store.events") == [(5,)]


def test_column_named_order_takes_precedence_over_row_order(empty, caplog):
    data = build_frame((1, 2, 5, 7)).rename(columns={"time": "Order"})
    assert empty.ingest(data, time_column="order").order == "time"
    assert "column 'Order'" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("outlier_rating", [9999, 10, -1])
def test_rating_far_outside_stored_scale_is_rejected(outlier_rating, db):
    expected = digest_tables(db)
    new_ratings = build_frame(("a", 1, 4, 1), ("a", 2, outlier_rating, 1))
    with pytest.raises(recsql.RecsqlError, match=r"row 2, column 'rating'.*stored scale"):
        db.ingest(new_ratings, append=True)
    assert digest_tables(db) == expected
    assert db.ingest(new_ratings, append=True, skip_bad_rows=True).n_rejected == 1
    assert db.ingest(new_ratings, append=True, scale=(-1, 9999)).n_loaded == 1


@pytest.mark.slow
def test_unrated_value_may_be_outside_scale(db):
    assert db.ingest(build_frame(("a", 1, 99, 1)), append=True, unrated=99).n_unrated == 1
    assert db.ingest(build_frame(("b", 1, 99, 1)), append=True, scale=(1, 5)).n_unrated == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["ingest", "--table", "mine", "--unrated", 4],
        ["ingest", "--query", "from mine", "--items", "titles.csv"],
        ["run", "--table", "mine"],
    ],
)
def test_failed_ingest_leaves_foreign_database_unchanged(arguments, missing):
    Path("titles.csv").write_text("item,title\n,Up\n")
    with duckdb.connect(missing.path) as connection:
        connection.execute("create table mine as select 1 as user, 2 as item, 4 as rating")
    expected = missing.path.read_bytes()
    expect_cli_error(missing, *arguments)
    assert missing.path.read_bytes() == expected


@pytest.mark.slow
def test_append_does_not_change_splits_or_results(trained):
    views = "train test coldstart train_filtered split_stats predictions recommendations metrics"
    views += " user_factors item_factors"

    def fetch_views():
        return [fetch_rows(trained, f"from {view} order by all") for view in views.split()]

    expected = fetch_views()
    updated_ratings = generate_ratings().head(40).assign(rating=0.5, time=1_700_000_000)
    trained.ingest(updated_ratings, append=True)
    trained.ingest(build_frame(("new", 1, 4, 1), ("new", "new", 2, 2)), append=True)
    assert fetch_views() == expected
    assert {run["n_new_ratings"] for run in run_cli_json(trained, "runs")} == {42}


@pytest.mark.slow
def test_run_on_existing_split_ignores_later_batches(db):
    first_run = db.train("biased-mf")
    db.ingest(generate_ratings().assign(rating=1.0, time=1_700_000_000), append=True)
    assert db.train("biased-mf").metrics == first_run.metrics


@pytest.mark.slow
def test_implicit_events_and_ratings_cannot_be_mixed(empty):
    clicks = generate_ratings().drop(columns="rating")
    empty.ingest(clicks, implicit=True)
    with pytest.raises(recsql.RecsqlError, match="`implicit=True`"):
        empty.ingest(build_frame((1, 1, 4)), append=True)
    with pytest.raises(recsql.RecsqlError, match="implicit events have no ratings"):
        empty.train("bayes", all=True)
    study = empty.run(clicks, implicit=True)
    assert set(study.leaderboard.get_column("model")) == {
        "blend",
        "popular",
        "ease",
        "implicit-als",
    }
    assert not empty.recommend(1).is_fallback.any()


@pytest.mark.slow
def test_unrated_value_applies_to_later_ingests(empty):
    empty.ingest(build_frame(("a", "x", 5), ("a", "y", 0)), unrated=0)
    assert empty.ingest(build_frame(("b", "x", 0), ("c", "x", 4)), append=True).n_unrated == 1
    assert fetch_ratings(empty) == [("a", "x", 5), ("c", "x", 4)]


@pytest.mark.slow
def test_zero_rating_outside_stored_scale_logs_warning(empty, caplog):
    empty.ingest(build_frame(("a", "x", 5), ("a", "y", 1)))
    empty.ingest(build_frame(("b", "x", 0), ("b", "y", 3)), append=True)
    assert "outside the earlier scale" in caplog.text


def build_purchases(*events):
    return pd.DataFrame(events, columns=["user", "item", "time"][: len(events[0])])


@pytest.mark.slow
def test_repeat_purchase_is_stored_and_duplicate_row_is_skipped(empty):
    first_export = build_purchases(
        ("a", "x", 2e9), ("a", "x", 2e9), ("a", "x", 3e9), ("b", "x", 3e9)
    )
    summary = empty.ingest(first_export, implicit=True)
    assert (summary.n_loaded, summary.n_superseded) == (4, 0)
    expected = digest_tables(empty)
    assert empty.ingest(first_export, implicit=True).n_already_stored == 4
    assert digest_tables(empty) == expected
    second_export = build_purchases(
        ("a", "x", 3e9), ("a", "x", 3e9), ("b", "x", 3e9), ("a", "x", 4e9)
    )
    summary = empty.ingest(second_export, implicit=True, append=True)
    assert (summary.n_loaded, summary.n_already_stored, summary.n_replaced) == (2, 2, 0)
    query = "select user_id, epoch(happened_at), sum(weight) from event_history group by all"
    assert sorted(fetch_rows(empty, query)) == [
        ("a", 2e9, 2),
        ("a", 3e9, 2),
        ("a", 4e9, 1),
        ("b", 3e9, 1),
    ]
    assert fetch_rows(empty, "select count(superseded_in) from rating_history") == [(0,)]
    assert fetch_rows(empty, "select n_ratings from items") == [(2,)]
    assert fetch_rows(empty, "select batch from ingests order by batch") == [(1,), (2,)]


@pytest.mark.slow
@pytest.mark.parametrize("time_column", ["none", "order"])
def test_untimed_events_are_deduplicated_by_pair_count(time_column, empty):
    options = {"implicit": True, "append": True, "time_column": time_column}
    loaded_counts = [
        empty.ingest(build_purchases(*[("a", "x")] * row_count), **options).n_loaded
        for row_count in (2, 2, 3)
    ]
    assert loaded_counts == [2, 0, 1]


@pytest.mark.slow
def test_append_reuses_id_column_that_stored_profile_matched_by_name(empty):
    daily_export = pd.DataFrame(
        {"customer_id": ["c"], "customer_unique_id": ["u"], "product_id": ["x"]}
    )
    empty.ingest(daily_export, implicit=True, user_column="customer_id")
    with duckdb.connect(empty.path) as connection:
        json_patch = '{"options": {"user_column": null}}'
        connection.execute(
            "update _store.batches set reading = json_merge_patch(reading, ?)", [json_patch]
        )
    empty.ingest(daily_export.assign(product_id="y"), append=True)
    assert fetch_rows(empty, "select distinct user_id from event_history") == [("c",)]
