"""MovieLens downloads and their cache, against a local HTTP server."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pooch.downloaders
import pytest
from helpers import expect_cli_error, fetch_ratings, run_cli


@pytest.fixture
def server(monkeypatch):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ml-1m/ratings.dat", "1::10::4::5\n")
    body = buffer.getvalue()
    data_offset = body.index(b"ratings.dat") + len("ratings.dat")
    corrupt_body = body[:data_offset] + b"\xff" * 4 + body[data_offset + 4 :]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http_server.requests.append(self.path)
            if http_server.failure_mode == "timeout":
                self.rfile.read()
                return
            self.send_response(404 if http_server.failure_mode == "not found" else 200)
            if http_server.failure_mode != "truncated, no length":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(
                {None: body, "corrupt": corrupt_body}.get(http_server.failure_mode, body[:-30])
            )

        def log_message(self, *_):
            pass

    http_server = HTTPServer(("127.0.0.1", 0), Handler)
    http_server.requests = []
    http_server.failure_mode = None
    http_server.corrupt_body = corrupt_body
    threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("RECSQL_MOVIELENS_URL", f"http://127.0.0.1:{http_server.server_port}/data")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield http_server
    http_server.shutdown()
    http_server.server_close()


@pytest.mark.slow
def test_dataset_is_downloaded_once(server, empty):
    assert "license" in run_cli(empty, "ingest", "ml-1m").stderr
    assert run_cli(empty, "ingest", "ml-1m").exit_code == 0
    assert server.requests == ["/data/ml-1m.zip"]
    assert fetch_ratings(empty) == [("1", "10", 4)]


def test_corrupt_cached_zip_is_downloaded_again(server, empty, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "ml-1m.zip").write_bytes(server.corrupt_body)
    assert run_cli(empty, "ingest", "ml-1m").exit_code == 0
    assert fetch_ratings(empty) == [("1", "10", 4)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure_mode", ["not found", "truncated", "truncated, no length", "corrupt", "timeout"]
)
def test_failed_download_reports_error_and_leaves_no_files(
    failure_mode, server, missing, tmp_path, monkeypatch
):
    server.failure_mode = failure_mode
    if failure_mode == "timeout":
        monkeypatch.setattr(pooch.downloaders, "DEFAULT_TIMEOUT", 0.2)
    assert "RECSQL_MOVIELENS_URL" in expect_cli_error(missing, "ingest", "ml-1m")
    assert not missing.path.exists()
    assert not list((tmp_path / "cache").iterdir())
    server.failure_mode = None
    assert run_cli(missing, "ingest", "ml-1m").exit_code == 0
