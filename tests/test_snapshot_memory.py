"""A replaced snapshot is freed by reference counting, with no help from the garbage collector."""

import asyncio
import gc
import json
import weakref
from contextlib import closing

import pandas as pd
import pytest

from recsql.server.metrics import ServerMetrics
from recsql.server.recorder import Recorder
from recsql.server.routes import create_app
from recsql.server.watcher import Watcher

# A URL, a JSON body or None, and the expected status.
REQUESTS = [
    ("/recommend?user=1&variety=0.5&filter=in_stock", None, 200),
    ("/recommend?user=1&scenario=home", None, 200),
    ("/recommend", {"items": [1, 2], "genre": "Drama"}, 200),
    ("/similar?item=1&variety=0.5", None, 200),
    ("/similar?item=1&together=1", None, 200),
    ("/trending?variety=0.5", None, 200),
    ("/events", [{"user": 1, "item": 2}], 200),
    ("/health", None, 200),
    ("/recommend?user=1&filter=unknown", None, 400),
    ("/recommend", {"attributes": {"unknown": 1}}, 400),
    ("/trending?attribute=unknown=1", None, 400),
    ("/predict?user=1&item=2", None, 400),
    ("/events", [{"user": "guest", "item": 2}], 422),
]


@pytest.fixture
def _disabled_collector():
    gc.disable()
    yield
    gc.enable()


async def send_request(app, url, body):
    path, _, query = url.partition("?")
    scope = {
        "type": "http",
        "method": "GET" if body is None else "POST",
        "path": path,
        "query_string": query.encode(),
        "headers": [(b"content-type", b"application/json")],
        "is_trusted": True,
    }
    messages = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode()}

    async def send(message):
        messages.append(message)

    await app(scope, receive, send)
    return messages[0]["status"]


def get_weak_references(snapshot):
    recommender = snapshot.get_recommender("recommend")
    components = {
        "snapshot": snapshot,
        "recommender": recommender,
        "catalog": recommender.catalog,
        "histories": recommender.history_loader,
        "trending": snapshot.trending,
        "co-purchases": snapshot.co_purchases,
        "catalog of trending": snapshot.trending.catalog,
    }
    return {name: weakref.ref(component) for name, component in components.items()}


@pytest.mark.slow
@pytest.mark.usefixtures("_disabled_collector")
def test_replaced_snapshot_is_freed_without_garbage_collection(events):
    events.ingest(items=pd.DataFrame({"item": range(1, 46), "stock": 5}))
    events.train("blend", all=True)
    events.scenario("home", where="stock > 0", variety=0.5, promote="item_id = '3'")

    async def serve_requests(watcher):
        app = create_app(watcher, ServerMetrics(watcher))
        references = get_weak_references(watcher.state.snapshot)
        collector_stats = gc.get_stats()
        for url, body, expected_status in REQUESTS:
            assert await send_request(app, url, body) == expected_status, url
        watcher._load_state(watcher.state.snapshot)
        # Lets the event loop drop the callbacks of the last request.
        await asyncio.sleep(0)
        assert gc.get_stats() == collector_stats
        assert [name for name, reference in references.items() if reference()] == []

    with closing(Recorder(events.path, 1_000_000)) as recorder:
        asyncio.run(serve_requests(Watcher(events, {"in_stock": "stock > 0"}, recorder)))
