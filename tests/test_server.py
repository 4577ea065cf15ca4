"""Tests of `recsql serve`, run as a subprocess on the loopback interface."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path

import duckdb
import pytest
from helpers import (
    Server,
    build_frame,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    generate_titles,
    run_cli,
    run_server,
)

import recsql

IN_STOCK_ARGUMENT = "among := (select list(item_id) from shelf)"


def execute_statement(db, statement):
    with db._file.write() as session:
        session.connection.execute(statement)


def fetch_macro_records(db, macro_call):
    with duckdb.connect(str(db.path), read_only=True) as connection:
        result = connection.sql(f"from {macro_call}")
        records = [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]
    assert records
    return to_approx_records(records)


def to_approx_records(records):
    def to_approx(value):
        return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value

    return [{name: to_approx(value) for name, value in record.items()} for record in records]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("server") / "shop.duckdb")
    db.ingest(generate_ratings(), generate_titles())
    db.train(recsql.BiasedMF(min_support=4), all=True)
    execute_statement(
        db, "create table shelf as select range::text as item_id from range(1, 46, 2)"
    )
    return db


@pytest.fixture
def shop_copy(shop, tmp_path):
    return recsql.Database(shutil.copy(shop.path, tmp_path))


@pytest.fixture(scope="module")
def server(shop):
    with run_server(shop) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "body", "macro_call"),
    [
        ("/recommend?user=1", None, "recommend(1)"),
        ("/recommend?user=01&n=3", None, "recommend('01', n := 3)"),
        ("/recommend?user=2&repeats=true", None, "recommend(2, repeats := true)"),
        ("/recommend?user=2&filter=in_stock", None, f"recommend(2, {IN_STOCK_ARGUMENT})"),
        (
            "/recommend?user=2&genre=Drama&genre=horror",
            None,
            "recommend(2, genre := ['Drama', 'Horror'])",
        ),
        ("/recommend", {"user": 3, "genre": "Drama"}, "recommend(3, genre := 'Drama')"),
        (
            "/recommend",
            {"user": "3", "among": [40, "41", 42.0]},
            "recommend(3, among := [40, 41, 42])",
        ),
        ("/recommend", {"items": [4, "7"], "n": 5}, "recommend_for(['4', '7'], n := 5)"),
        ("/recommend", {"items": ["unknown"]}, "recommend_for(['unknown'])"),
        ("/similar?item=2&n=4", None, "similar_items(2, n := 4)"),
        ("/similar?item=2&filter=in_stock", None, f"similar_items(2, {IN_STOCK_ARGUMENT})"),
        ("/predict?user=1&item=2", None, "predict(1, 2)"),
        ("/predict?user=nobody&item=2", None, "predict('nobody', 2)"),
    ],
)
def test_routes_match_sql_macros(server, shop, path, body, macro_call):
    assert server.answer(path, body) == fetch_macro_records(shop, macro_call)


def test_filter_without_matches_returns_no_rows(server):
    assert server.answer("/recommend?user=1&genre=Polka") == []
    assert server.answer("/recommend", {"user": 1, "among": []}) == []


def test_health_reports_live_runs(server, shop):
    live_ids = dict(fetch_rows(shop, "select question, run_id from deployments where is_live"))
    assert server.answer("/health") == {
        "run_ids": live_ids,
        "is_current": True,
        "broken_filters": [],
    }


def test_openapi_schema_describes_routes(server):
    paths = server.answer("/openapi.json")["paths"]
    task_paths = {"/recommend", "/similar", "/trending", "/predict"}
    assert set(paths) == task_paths | {"/events", "/health", "/metrics"}
    parameters = paths["/predict"]["get"]["parameters"]
    assert [parameter["name"] for parameter in parameters] == ["user", "item"]
    with server.connect() as connection:
        connection.request("GET", "/docs")
        assert b"/openapi.json" in connection.getresponse().read()


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_detail"),
    [
        ("/recommend", None, 422, "user"),
        ("/recommend?user=1&where=true", None, 422, "where"),
        ("/recommend?user=1&user=2", None, 422, "user"),
        ("/recommend?user=1&filter=true", None, 400, "in_stock"),
        ("/recommend?user=1&n=0", None, 422, "n:"),
        ("/similar?item=1&n=1001", None, 422, "1000"),
        ("/similar?item=1&repeats=1", None, 422, "repeats"),
        ("/predict?user=1&item=" + "x" * 1001, None, 422, "1000"),
        ("/health?" + "x" * 16_001, None, 414, "16,000"),
        ("/recommend?n=3", {"user": 1}, 422, "URL"),
        ("/recommend", {}, 422, "one of user, items and attributes"),
        ("/recommend", {"user": 1, "exclude_query": "from ratings"}, 422, "exclude_query"),
        ("/recommend", {"user": 1, "where": "true"}, 422, "where"),
        ("/recommend", {"user": True}, 422, "user"),
        ("/recommend", {"items": [1.5]}, 422, "items.0"),
        ("/recommend", {"items": "12"}, 422, "items"),
        ("/recommend", {"items": [1] * 1001}, 422, "1000"),
        ("/recommend", {"user": 1, "among": [1] * 10_001}, 422, "10000"),
        ("/recommend", {"user": 1, "genre": ["Drama"] * 101}, 422, "100"),
        ("/recommend", "user=1", 422, "JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_request_is_rejected_with_reason(
    server, path, body, expected_status, expected_detail
):
    status, response = server.ask(path, body)
    assert status == expected_status
    assert expected_detail in response["detail"]


def test_request_at_size_limits_succeeds(server):
    body = {"items": [1] * 1000, "among": list(range(10_000)), "n": 1000}
    assert len(server.answer("/recommend", body)) > 10


@pytest.mark.parametrize(
    ("header", "body_bytes"),
    [
        (("Content-Length", "1000001"), b""),
        (("Transfer-Encoding", "chunked"), b"%x\r\n%s\r\n" % (1_000_001, b" " * 1_000_001)),
    ],
    ids=["content-length", "chunked"],
)
def test_oversized_body_is_rejected_before_fully_read(server, header, body_bytes):
    with server.connect() as connection:
        connection.putrequest("POST", "/recommend")
        connection.putheader(*header)
        connection.endheaders(body_bytes)
        assert connection.getresponse().status == 413


def test_concurrent_responses_match_sequential_responses(server):
    paths = [f"/recommend?user={user_id}&n={user_id}" for user_id in range(1, 41)]
    # Every fifth request is invalid.
    paths[4::5] = [f"{path}&filter=no" for path in paths[4::5]]
    with ThreadPoolExecutor(8) as pool:
        concurrent_responses = list(pool.map(server.ask, paths * 3))
    sequential_responses = list(map(server.ask, paths)) * 3
    for (status, body), (expected_status, expected_body) in zip(
        concurrent_responses, sequential_responses, strict=True
    ):
        assert status == expected_status
        assert body == (to_approx_records(expected_body) if status == 200 else expected_body)


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("shop.example", 400), ("127.0.0.1.example", 400)],
)
def test_host_header_is_validated(server, host, expected_status):
    assert server.ask("/health", Host=host)[0] == expected_status


@pytest.mark.slow
def test_configured_token_is_required_and_user_ids_are_not_logged(shop_copy):
    proxy_headers = {"Authorization": "Bearer s3cret", "Host": "shop.example"}
    with run_server(shop_copy, token="s3cret") as server:
        for invalid_header in ("", "Bearer s3cre", "Basic s3cret", "Bearer é"):
            assert server.ask("/recommend?user=1", Authorization=invalid_header)[0] == 401
        for body in ({"user": "ann"}, {"items": ["ann", 1]}):
            assert server.ask("/recommend", body, **proxy_headers)[0] == 200
        assert server.ask("/health", Host="10.0.0.7") == (200, {"status": "ok"})
        execute_statement(shop_copy, "drop table shelf")
        deadline = time.monotonic() + 60
        while not server.ask("/health", **proxy_headers)[1]["broken_filters"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert server.ask("/health") == (503, {"status": "degraded"})
        stdout, stderr, exit_code = server.stop(signal.SIGINT)
        assert (stdout, exit_code) == ("", 0)
        assert all("in_stock" in line for line in stderr.splitlines())


@pytest.mark.parametrize("framing", ["single write", "late body", "chunked"])
def test_request_with_upgrade_header_keeps_body(server, framing):
    head = (
        b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\n"
        b"Upgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
    )
    head_with_length = head + b"Content-Length: 11\r\n\r\n"
    body = b'{"user": 3}'
    parts = {
        "single write": [head_with_length + body],
        "late body": [head_with_length[:90], head_with_length[90:], body],
        "chunked": [head + b"Transfer-Encoding: chunked\r\n\r\nb\r\n%s\r\n0\r\n\r\n" % body],
    }
    with server.sending(b"") as connection:
        for _ in range(2):
            for part in parts[framing]:
                connection.sendall(part)
                time.sleep(0.02)
            response = HTTPResponse(connection)
            response.begin()
            assert json.load(response) == server.answer("/recommend", {"user": 3})


SHORT_TIMEOUT_SCRIPT = """
import resource, sys, recsql
from recsql.server import connections, serve
assert connections.KEEP_ALIVE_SECONDS > 60
connections.REQUEST_TIMEOUT_SECONDS = 1
connections.KEEP_ALIVE_SECONDS = 3
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
serve(recsql.Database(sys.argv[1]), port=0, on_ready=lambda url: print("Listening on", url))
"""
INCOMPLETE_REQUESTS = [
    b"",
    b"GET /health HTTP/1.1\r\nHo",
    b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 11\r\n\r\n{",
]


def wait_until_closed(connection):
    with suppress(ConnectionResetError):
        assert connection.recv(1) == b""


@pytest.mark.slow
def test_stalled_connections_time_out_without_blocking_clients(shop):
    command = [sys.executable, "-uc", SHORT_TIMEOUT_SCRIPT, shop.path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        stack.callback(process.kill)
        server = Server(process)
        stalled_connections = [
            stack.enter_context(server.sending(data)) for data in INCOMPLETE_REQUESTS * 100
        ]
        keep_alive_connection = stack.enter_context(server.connect())

        def get_status():
            keep_alive_connection.request("GET", "/recommend?user=1")
            with keep_alive_connection.getresponse() as response:
                response.read()
                return response.status

        assert get_status() == 200
        for connection in stalled_connections:
            wait_until_closed(connection)
        time.sleep(0.3)
        assert get_status() == 200
        wait_until_closed(keep_alive_connection.sock)
        assert server.stop(signal.SIGHUP) == ("", "", 0)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_non_loopback_host_requires_token(shop, monkeypatch, host):
    monkeypatch.setenv("RECSQL_TOKEN", " ")
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("A socket was created."))
    assert "RECSQL_TOKEN" in expect_cli_error(shop, "serve", "--host", host)


def test_startup_failure_reports_cause(shop, server, monkeypatch):
    assert f"Can't listen on port {server.port}" in expect_cli_error(
        shop, "serve", "--port", server.port
    )
    assert "NAME=CONDITION" in expect_cli_error(
        shop, "serve", "--port", 0, "--filter", "stock >= 1"
    )
    assert "color" in expect_cli_error(shop, "serve", "--port", 0, "--filter", "red=color = 'red'")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert ".[serve]" in expect_cli_error(shop, "serve", "--port", 0)


@pytest.mark.slow
def test_server_keeps_serving_with_broken_filter_or_missing_file(shop_copy):
    db = shop_copy
    filtered_path = "/recommend?user=1&filter=in_stock"
    with run_server(db) as server:
        execute_statement(db, "drop table shelf")
        db.ingest(build_frame(("ann", 1, 5, 1_700_000_000)), append=True)
        assert server.caught_up()["broken_filters"] == ["in_stock"]
        assert server.ask(filtered_path)[0] == server.ask("/health")[0] == 503
        assert server.answer("/recommend?user=ann") == fetch_macro_records(db, "recommend('ann')")

        moved_path = db.path.rename("moved.duckdb")
        assert any("previous snapshot" in line for line in server.process.stderr)
        assert not server.ask("/health")[1]["is_current"]
        assert server.answer("/recommend?user=1")

        execute_statement(
            recsql.Database(moved_path), "create table shelf as select '44' as item_id"
        )
        moved_path.rename(db.path)
        assert server.caught_up()["broken_filters"] == []
        assert [row["item_id"] for row in server.answer(filtered_path + "&repeats=1")] == ["44"]


@pytest.mark.slow
def test_watcher_detects_change_immediately_after_load(shop_copy, monkeypatch):
    from recsql.server.watcher import Watcher

    load_snapshot = shop_copy.load_snapshot

    def load_snapshot_and_modify(*arguments):
        snapshot = load_snapshot(*arguments)
        execute_statement(shop_copy, "delete from shelf")
        return snapshot

    monkeypatch.setattr(shop_copy, "load_snapshot", load_snapshot_and_modify)
    watcher = Watcher(shop_copy, {}, None)
    assert not watcher.is_current(watcher.state)


@contextmanager
def send_background_requests(server):
    stop_event = threading.Event()

    def send_until_stopped(path):
        request_count = 0
        with server.connect() as connection:
            while not stop_event.wait(0.005):
                connection.request("GET", path)
                response = connection.getresponse()
                assert (response.status, len(json.load(response))) == (200, 3)
                request_count += 1
        return request_count

    paths = [
        "/recommend?user=7&n=3",
        "/recommend?user=2&n=3&filter=in_stock",
        "/similar?item=1&n=3",
    ]
    with ThreadPoolExecutor(len(paths)) as pool:
        request_counts = pool.map(send_until_stopped, paths)
        try:
            yield
        finally:
            stop_event.set()
        assert all(list(request_counts))


@pytest.mark.slow
def test_requests_succeed_during_append_refresh_rollback_and_erase(shop_copy):
    db = shop_copy
    Path("new.csv").write_text("user,item,rating,time\nann,1,5,1700000000\nann,2,1,1700000001\n")

    def run_and_verify_lists(*arguments):
        result = run_cli(db, *arguments)
        assert result.exit_code == 0, result.stderr
        run_ids = server.caught_up()["run_ids"]
        for user in ("ann", "7"):
            assert server.answer(f"/recommend?user={user}") == fetch_macro_records(
                db, f"recommend('{user}')"
            )
        return run_ids

    def is_unknown_user(user):
        return server.answer(f"/recommend?user={user}") == server.answer("/recommend?user=nobody")

    with run_server(db) as server:
        with send_background_requests(server):
            assert is_unknown_user("ann")
            initial_run_ids = run_and_verify_lists("ingest", "new.csv", "--append")
            assert not is_unknown_user("ann")
            assert run_and_verify_lists("refresh") != initial_run_ids
            assert run_and_verify_lists("deploy", "--rollback") == initial_run_ids
            assert not is_unknown_user("7")
            run_and_verify_lists("erase", "--user", "7")
            assert is_unknown_user("7")
        assert server.stop(signal.SIGTERM)[2] == 0
