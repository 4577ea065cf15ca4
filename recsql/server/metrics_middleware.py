"""ASGI middleware that counts and times each request."""

import time
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsql.server.metrics import ServerMetrics


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, metrics: ServerMetrics, routes: Collection[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()
        # A label for each path would let clients exhaust the memory.
        route = scope["path"] if scope["path"] in self._routes else "other"

        async def send_and_record_metrics(message: Message) -> None:
            if "status" in message:
                self._metrics.request_counter.labels(route, message["status"]).inc()
                elapsed_seconds = time.perf_counter() - start_time
                self._metrics.latency_histogram.labels(route).observe(elapsed_seconds)
            await send(message)

        await self._app(scope, receive, send_and_record_metrics)
