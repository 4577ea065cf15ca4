"""A database whose events have no kinds can accept auxiliary events later."""

import json
import re
import shutil

import pandas as pd
import pytest
from helpers import (
    expect_cli_error,
    fetch_rows,
    generate_events,
    run_cli,
    run_doc_command,
    run_server,
)

import recsql

TIMESTAMP = 1_700_000_000


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("kinds") / "shop.duckdb")
    db.ingest(generate_events().assign(quantity=1), implicit=True)
    db.train("popular", all=True)
    return db.path


@pytest.fixture
def shop(template_path, tmp_path):
    return recsql.Database(shutil.copy(template_path, tmp_path))


def post_event(server, **fields):
    body = json.dumps([{"user": "ann1", "time": TIMESTAMP} | fields])
    return server.ask("/events", body, **{"Content-Type": "application/json"})


def append_events(db, items, **columns):
    events = pd.DataFrame(
        {"user": "ann1", "item": items, "time": TIMESTAMP, "quantity": 1} | columns
    )
    return db.ingest(events, append=True)


def get_events(db):
    query = "select item_id, kind, weight from event_history where user_id = 'ann1' order by all"
    return fetch_rows(db, query)


def get_recommended_ids(db, user):
    return set(db.recommend(user, n=100).item_id)


@pytest.mark.slow
def test_posted_view_is_rejected_with_command_that_enables_it(shop):
    initial_ids = get_recommended_ids(shop, 1)
    with run_server(shop, named_filter="all=true", flags=["--record"]) as server:
        status, response = post_event(server, item=1, kind="view")
        assert status == 422
        assert post_event(server, item=2, kind="purchase")[0] == 200
        command = re.search("`(recsql .*)`", response["detail"])[1]
        run_doc_command(f"{command} --db {shop.path}")
        server.caught_up()
        assert post_event(server, item=1, kind="view")[0] == 200
        assert post_event(server, item=3, kind="purchase")[0] == 200
        assert post_event(server, item=4)[0] == 200
        assert post_event(server, item=5, kind="cart")[0] == 422
        recommended_ids = {row["item_id"] for row in server.answer("/recommend?user=ann1&n=100")}
    assert recommended_ids & {"1", "2", "3", "4"} == {"1"}
    shop.take_in_spool()
    assert get_recommended_ids(shop, "ann1") == recommended_ids
    assert get_recommended_ids(shop, 1) == initial_ids
    # The nightly export has no kinds. Its purchase of item 1 has the time of the view.
    summary = append_events(shop, [1, 2, 3, 4])
    assert (summary.n_loaded, summary.n_already_stored) == (1, 3)
    assert get_events(shop) == [
        ("1", "view", 0.1),
        ("1", None, 1),
        ("2", "purchase", 1),
        ("3", "purchase", 1),
        ("4", None, 1),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["view=1,purchase=10", "view=0.1"])
def test_weights_are_relative_to_kindless_events_and_apply_to_later_sources(shop, weights):
    append_events(shop, [3])
    assert shop.ingest(kind_weights=weights).goal == ("purchase",)
    append_events(shop, [1, 2, 3], kind=["view", "purchase", "purchase"])
    assert get_events(shop) == [("1", "view", 0.1), ("2", "purchase", 1), ("3", None, 1)]
    assert get_recommended_ids(shop, "ann1") & {"1", "2", "3"} == {"1"}


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["view=0.1,purchase=1", "view=0.1"])
def test_source_of_views_requires_weights_and_loads_as_auxiliary(shop, weights):
    views = {"user": "ann1", "item": [1], "time": TIMESTAMP, "quantity": 1, "kind": "view"}
    pd.DataFrame(views).to_csv("views.csv", index=False)
    command = "ingest", "views.csv", "--append"
    assert "--kind-weights view=0.1,purchase=1" in expect_cli_error(shop, *command)
    assert run_cli(shop, *command, "--kind-weights", weights).exit_code == 0
    append_events(shop, [2])
    assert get_recommended_ids(shop, "ann1") & {"1", "2"} == {"1"}


@pytest.mark.slow
def test_view_does_not_undo_return_of_kindless_purchase(shop):
    shop.ingest(kind_weights="view=0.1,purchase=1", repeats=True)
    append_events(shop, [1, 1], quantity=[1, -1], time=[TIMESTAMP, TIMESTAMP + 100])
    append_events(shop, [1], kind="view", time=TIMESTAMP + 200)
    assert "1" not in get_recommended_ids(shop, "ann1")


def test_kind_weights_option_is_rejected_for_ratings(db):
    assert "file of events" in expect_cli_error(db, "ingest", "--kind-weights", "view=1")
