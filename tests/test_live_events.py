"""Tests of `serve --record` as a subprocess: events, impressions, erasure and replicas."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pandas as pd
import pytest
from helpers import (
    expect_cli_error,
    fetch_rows,
    generate_events,
    generate_titles,
    run_cli,
    run_server,
)

import recsql

JSON_HEADERS = {"Content-Type": "application/json"}


def run_recording_server(db, *flags):
    return run_server(db, named_filter="all=true", flags=("--record", *flags))


def post_events(server, *events):
    return server.ask("/events", json.dumps(events), **JSON_HEADERS)


def fetch_item_ids(server, user, extra_parameters=""):
    return [row["item_id"] for row in server.answer(f"/recommend?user={user}{extra_parameters}")]


def fetch_user_events(db, user):
    return fetch_rows(
        db, "select item_id, kind, weight from event_history where user_id = ? order by all", [user]
    )


@contextmanager
def lock_database(db):
    """Hold the write lock of `db` in a subprocess."""
    script = (
        "import sys, pathlib; from recsql.store.engine.connection import connect_with_retry; "
        "path = pathlib.Path(sys.argv[1]); "
        "connection = connect_with_retry(path, read_only=False, no_timeout=True); "
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, db.path], **pipes) as lock_process:
        assert lock_process.stdout.readline()
        try:
            yield
        finally:
            lock_process.communicate(b"\n")


@pytest.fixture(scope="module")
def shop_template(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("live") / "shop.duckdb")
    events = generate_events()
    events["kind"] = ["view" if index % 3 else "buy" for index in range(len(events))]
    db.ingest(
        events, generate_titles(), implicit=True, kind_weights="view=1,buy=5,dislike=-3,ping=0"
    )
    db.train("blend", all=True)
    db.scenario("home", n=3)
    db.scenario("fresh", n=3, not_shown_for="7d")
    db.experiment("trial", ["home", "fresh"])
    return db.path


@pytest.fixture
def shop(shop_template, tmp_path):
    return recsql.Database(shutil.copy(shop_template, tmp_path))


@pytest.fixture(scope="module")
def recording_server(shop_template, tmp_path_factory):
    db = recsql.Database(shutil.copy(shop_template, tmp_path_factory.mktemp("shared")))
    with run_recording_server(db) as server:
        yield db, server


@pytest.mark.slow
def test_posted_event_gives_same_list_before_and_after_flush(recording_server):
    db, server = recording_server
    assert all(row["is_fallback"] for row in server.answer("/recommend?user=ann"))
    initial_item_ids = fetch_item_ids(server, 1)
    events = [{"user": "ann", "item": item, "kind": "view"} for item in (7, 9)]
    events += [
        {"user": 1, "item": initial_item_ids[0], "kind": "Buy"},
        {"user": 1, "item": initial_item_ids[1], "kind": "dislike"},
    ]
    assert post_events(server, *events) == (200, {"n_events": 4, "n_new": 4})
    live_lists = {user: server.answer(f"/recommend?user={user}") for user in ("ann", 1)}
    assert not any(row["is_fallback"] for row in live_lists["ann"])
    assert {row["item_id"] for row in live_lists[1]}.isdisjoint(initial_item_ids[:2])
    db.take_in_spool()
    server.caught_up()
    for user, expected_rows in live_lists.items():
        assert server.answer(f"/recommend?user={user}") == expected_rows
        assert db.recommend(user).item_id.tolist() == [row["item_id"] for row in expected_rows]


@pytest.mark.slow
def test_retried_and_reingested_event_is_stored_once(recording_server):
    db, server = recording_server
    event = {"user": "bob", "item": 3, "kind": "buy", "id": "order-1"}
    assert [post_events(server, event, event)[1]["n_new"] for _ in range(2)] == [1, 0]
    db.take_in_spool()
    assert post_events(server, event)[1]["n_new"] == 0
    # The export has minute precision. Its second row is a different purchase, an hour earlier.
    minute = pd.Timestamp(datetime.now(UTC)).floor("min")
    times = [int((minute - pd.Timedelta(hours=hours)).timestamp()) for hours in (0, 1)]
    times[0] = min(
        times[0],
        int(
            fetch_rows(db, "select epoch(happened_at) from event_history where user_id = 'bob'")[0][
                0
            ]
        ),
    )
    export = pd.DataFrame({"user": "bob", "item": 3, "time": times, "kind": "buy"})
    summary = db.ingest(export, append=True)
    assert (summary.n_already_stored, summary.n_loaded) == (1, 1)
    post_events(server, {"user": "bob", "item": 3, "kind": "buy", "time": times[1]})
    db.take_in_spool()
    assert fetch_user_events(db, "bob") == [("3", "buy", 5)] * 2


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"kind": "stare"}, "one of view, buy"),
        ({"kind": None}, "one of view, buy"),
        ({"user": "guest"}, "stands for none"),
        ({"item": "9.78014E+12"}, "not an id"),
        ({"rating": 4}, "no rating"),
        ({"weight": 1e13}, "below"),
        ({"time": "yesterday"}, "time"),
        ({"color": "red"}, "color"),
    ],
)
def test_invalid_event_rejects_entire_request(recording_server, fields, reason):
    db, server = recording_server
    valid_event = {"user": "cy1", "item": 1, "kind": "view"}
    status, response = post_events(server, valid_event, valid_event | fields)
    assert status == 422
    assert response["detail"].startswith("1")
    assert reason in response["detail"]
    db.take_in_spool()
    assert fetch_user_events(db, "cy1") == []


def test_events_route_rejects_non_json_and_oversized_batch(recording_server):
    _, server = recording_server
    event = {"user": "di1", "item": 1, "kind": "view"}
    assert server.ask("/events", json.dumps([event]), **{"Content-Type": "text/plain"})[0] == 415
    assert post_events(server, *[event] * 1001)[0] == 422


def test_impressions_are_recorded_and_arms_match_export(recording_server):
    db, server = recording_server
    arms = db.recommend(all_users=True, scenario="trial").groupby("user_id").scenario.first()
    headers_by_user = {}
    for user in arms.index[10:30]:
        with server.connect() as connection:
            connection.request("GET", f"/recommend?user={user}&scenario=trial")
            headers_by_user[user] = connection.getresponse().headers
    served_arms = {user: headers["X-Scenario"] for user, headers in headers_by_user.items()}
    assert served_arms == dict(arms[10:30])
    pages = [fetch_item_ids(server, 40, "&scenario=fresh") for _ in range(2)]
    post_events(server, {"user": 40, "item": 1, "kind": "ping"})
    db.take_in_spool()
    server.caught_up()
    pages.append(fetch_item_ids(server, 40, "&scenario=fresh"))
    assert len({item for page in pages for item in page}) == 9
    stored_rows = fetch_rows(
        db,
        "select user_id, request_id, run_id::text from impressions where experiment = 'trial'",
    )
    assert set(stored_rows) == {
        (user, headers["X-Request-Id"], headers["X-Run-Id"])
        for user, headers in headers_by_user.items()
    }


def test_head_records_no_impression_and_personal_lists_are_not_cached(recording_server):
    db, server = recording_server

    def get_headers(method, path):
        with server.connect() as connection:
            connection.request(method, path)
            response = connection.getresponse()
            assert response.status == 200
            return response.headers

    for route in ("/recommend?", "/similar?item=1&", "/trending?"):
        for method in ("HEAD", "GET"):
            headers = get_headers(method, f"{route}user={method}-1")
            assert headers["Cache-Control"] == "private, no-store"
    assert "Cache-Control" not in get_headers("GET", "/similar?item=1")
    # Posting an event also commits the pending impressions.
    post_events(server, {"user": "GET-1", "item": 1, "kind": "ping"})
    db.take_in_spool()
    query = "select user_id, count(distinct request_id) from impressions group by user_id"
    list_counts = dict(fetch_rows(db, query))
    assert list_counts["GET-1"] == 3
    assert "HEAD-1" not in list_counts


@pytest.mark.slow
def test_head_request_to_health_needs_no_token(shop):
    with run_server(shop, token="secret", named_filter="all=true") as server:
        for path, expected_status in (("/health", 200), ("/recommend?user=1", 401)):
            with server.connect() as connection:
                connection.request("HEAD", path)
                assert connection.getresponse().status == expected_status


@pytest.mark.parametrize("size", ["0MB", "99KB"])
def test_spool_limit_below_minimum_is_rejected(shop, size):
    message = expect_cli_error(shop, "serve", "--record", "--port", 0, "--spool-limit", size)
    assert f"--spool-limit must be at least 100KB, not {size}" in message


def test_metrics_route_reports_values_without_unknown_paths(recording_server):
    from prometheus_client.parser import text_string_to_metric_families

    _, server = recording_server
    fetch_item_ids(server, "nobody")
    assert server.ask("/secret-path")[0] == 404
    with server.connect() as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    families = text_string_to_metric_families(text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert 0 < values["recsql_fallback_share"] <= 1
    assert "secret" not in text
    for name in ("requests_total", "request_seconds_sum", "spool_bytes", "run_age_seconds"):
        assert values[f"recsql_{name}"] > 0


@pytest.mark.slow
def test_erasure_clears_spool_impressions_and_server_memory(recording_server):
    db, server = recording_server
    fetch_item_ids(server, "only-looked-77")
    post_events(server, {"user": "gone-4711", "item": 5, "kind": "view", "id": "gone-4711/1"})
    fetch_item_ids(server, "gone-4711")
    db.erase(["gone-4711", "only-looked-77"])
    server.caught_up()
    with lock_database(db):
        assert all(row["is_fallback"] for row in server.answer("/recommend?user=gone-4711"))
    assert b"only-looked-77" not in b"".join(path.read_bytes() for path in db.path.parent.iterdir())


@pytest.mark.slow
def test_full_spool_returns_503_and_reads_succeed_while_locked(shop):
    events = [{"user": "eve1", "item": item, "kind": "view"} for item in range(500)]
    with run_recording_server(shop, "--spool-limit", "100KB") as server:
        with lock_database(shop):
            statuses = [post_events(server, *events)[0] for _ in range(8)]
            for path in ("recommend?user=eve1&variety=1", "trending", "similar?item=1&together=1"):
                assert server.answer(f"/{path}")
        assert statuses[0] == 200
        assert statuses[-1] == 503
        shop.take_in_spool()
        assert post_events(server, *events)[0] == 200
        server.stop(signal.SIGTERM)
    assert len(fetch_user_events(shop, "eve1")) == 500 * (statuses.count(200) + 1)


@pytest.mark.slow
def test_posted_ratings_require_record_and_survive_sigkill(db):
    db.train("biased-mf", all=True)
    with run_server(db, named_filter="all=true") as server:
        assert post_events(server, {"user": 1, "item": 1, "rating": 4})[0] == 403
        fetch_item_ids(server, 1)
    assert [path.name for path in db.path.parent.iterdir()] == [db.path.name]
    with run_recording_server(db) as server:
        assert (
            "far outside" in post_events(server, {"user": 1, "item": 1, "rating": 50})[1]["detail"]
        )
        post_events(server, *({"user": "fay1", "item": item, "rating": 5} for item in (1, 2, 3)))
        post_events(server, {"user": "fay1", "item": 1, "rating": 0.5})
        [live_row] = server.answer("/predict?user=fay1&item=9")
        server.stop(signal.SIGKILL)
    assert run_cli(db, "split").exit_code == 0
    assert fetch_rows(db, "select rating from ratings where user_id = 'fay1' order by item_id") == [
        (0.5,),
        (5,),
        (5,),
    ]
    assert db.predict("fay1", 9).prediction[0] == pytest.approx(live_row["prediction"])


@pytest.mark.slow
def test_replica_reloads_copy_and_replica_spool_is_ingested_once(shop, tmp_path):
    replica_path = shop.publish(tmp_path / "replica.duckdb", live_only=True)
    with run_recording_server(replica_path) as server:
        post_events(
            server, *({"user": user, "item": 4, "kind": "view"} for user in ("gil1", "hal-4711"))
        )
        expected_rows = server.answer("/recommend?user=gil1")
        for _ in range(2):
            assert run_cli(shop, "ingest", f"{replica_path}.spool").exit_code == 0
        post_events(server, {"user": "hal-4711", "item": 5, "kind": "view"})
        assert shop.erase("hal-4711").copies == [str(replica_path)]
        shop.publish(replica_path, live_only=True)
        server.caught_up()
        assert b"hal-4711" not in b"".join(path.read_bytes() for path in tmp_path.glob("*.duckdb*"))
        assert server.answer("/recommend?user=gil1") == expected_rows
    assert (
        fetch_user_events(shop, "gil1")
        == fetch_user_events(replica_path, "gil1")
        == [("4", "view", 1)]
    )


@pytest.mark.slow
def test_replayed_events_are_stored_once_despite_kills_refreshes_erasure_and_lock(
    public_data, empty
):
    sales = pd.read_csv(public_data / "online-retail/transactions.csv.gz", dtype=str).dropna(
        subset="CustomerID"
    )
    column_names = {
        "CustomerID": "user",
        "StockCode": "item",
        "Quantity": "weight",
        "InvoiceDate": "time",
    }
    sales = sales.rename(columns=column_names)[[*column_names.values()]].astype({"weight": int})
    earlier_sales = sales[sales.time < "2011-02"]
    february_sales = sales[sales.time.str.startswith("2011-02")]
    empty.ingest(earlier_sales, implicit=True)
    empty.train("implicit-als", all=True, top_n=0, factors=8, epochs=2)
    days = [
        day
        for _, day in february_sales.assign(id=february_sales.index).groupby(
            february_sales.time.str[:10]
        )
    ]
    erased_user = february_sales.user[february_sales.time < "2011-02-08"][
        lambda users: ~users.isin(february_sales.user[february_sales.time >= "2011-02-08"])
    ].iloc[0]

    def replay_orders(server, day):
        for (user, _), order in day.groupby(["user", "time"], sort=False):
            assert post_events(server, *order.to_dict("records"))[0] == 200
            assert set(fetch_item_ids(server, user)).isdisjoint(order.item[order.weight > 0])

    for first_day in range(0, len(days), 8):
        with run_recording_server(empty) as server:
            # Resend the day of the SIGKILL, as a client does that got no acknowledgment.
            for day_index in range(max(first_day - 1, 0), min(first_day + 8, len(days))):
                if day_index == 3:
                    with lock_database(empty):
                        replay_orders(server, days[day_index])
                else:
                    replay_orders(server, days[day_index])
                if day_index == 10:
                    empty.erase(erased_user)
                if day_index < first_day + 7:
                    empty.refresh()
            server.stop(signal.SIGKILL)
    assert empty.ingest(february_sales, append=True).n_loaded == 0
    expected = pd.concat([earlier_sales, february_sales]).query("user != @erased_user")
    all_events_query = "from event_history union all by name from negative_events"
    stored_rows = fetch_rows(
        empty,
        f"select user_id, item_id, weight, happened_at from ({all_events_query}) order by all",
    )
    assert stored_rows == sorted(
        expected.assign(time=pd.to_datetime(expected.time)).itertuples(False, None)
    )
