"""The HTTP routes. They parse their own fields: FastAPI's parsing adds 25 % to each request."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter

from recsql.common.errors import BrokenFilterError, BusyError, RecsqlError, SpoolError
from recsql.common.rows import Rows
from recsql.common.version import VERSION
from recsql.production import impressions
from recsql.recommend.request import UserContext, normalize_attributes
from recsql.server import events
from recsql.server.batcher import ListResult, RequestBatcher
from recsql.server.metrics import ServerMetrics
from recsql.server.schemas import (
    PostedEvent,
    PredictParameters,
    RecommendBody,
    RecommendParameters,
    RequestSchema,
    SimilarParameters,
    TrendingParameters,
    parse_body,
    parse_query_string,
    to_openapi_body,
    to_openapi_parameters,
)
from recsql.server.watcher import Watcher

Records = list[dict[str, Any]]
_RECORDS_ADAPTER = TypeAdapter(Records)
_EXAMPLE_BASKET = {"items": ["85123A", "22423"], "n": 10}
_EXAMPLE_EVENTS = [
    {"user": "12347", "item": "22423", "weight": 2, "price": 12.75, "id": "order-81/1"}
]
_NO_STORE_HEADERS = {"Cache-Control": "private, no-store"}


class _DirectRoute(APIRoute):
    """Passes the HTTP request directly to the endpoint, with no dependency injection."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        return self.endpoint


def create_app(watcher: Watcher, metrics: ServerMetrics) -> FastAPI:
    app = FastAPI(title="recsql", version=VERSION, redoc_url=None, redirect_slashes=False)
    app.router.route_class = _DirectRoute
    batcher = RequestBatcher(watcher)

    def send_list(http_request: Request, task: str, result: ListResult) -> Response:
        """Record `result` as an impression, and return it as a response."""
        request, run_id, rows = result
        user_id = request.user_context.user_id
        item_ids = rows.get_column("item_id")
        impression = impressions.create_impression(request, run_id, user_id, item_ids)
        # The response to HEAD has no body, so its list is not an impression.
        if http_request.method != "HEAD":
            if watcher.recorder:
                should_cache = watcher.state.snapshot.excludes_impressions
                watcher.recorder.add_impression(impression, should_cache)
            metrics.count_rows(rows.get_column("is_fallback"))
        watcher.cache_warmer.register_request(task, request)
        header_values = {
            "X-Request-Id": impression.request_id,
            "X-Run-Id": run_id,
            "X-Scenario": request.scenario,
        }
        headers = {name: quote(str(value)) for name, value in header_values.items() if value}
        if task == "recommend" or user_id is not None or request.cart:
            headers |= _NO_STORE_HEADERS
        return _to_json_response(rows, headers)

    # A route's `name` determines its summary and its operation id in the OpenAPI schema.
    @app.get(
        "/recommend",
        name="recommend",
        response_model=Records,
        openapi_extra=to_openapi_parameters(RecommendParameters),
    )
    async def get_recommendations(http_request: Request) -> Response:
        """Return the best items for a user."""
        fields = parse_query_string(RecommendParameters, http_request).get_explicit_fields()
        return send_list(http_request, "recommend", await batcher.submit_request(fields))

    @app.post(
        "/recommend",
        name="recommend_for",
        response_model=Records,
        openapi_extra=to_openapi_body(RecommendBody, _EXAMPLE_BASKET),
    )
    async def get_recommendations_for_body(http_request: Request) -> Response:
        """Return the best items for a user, a basket, attributes, or any combination of them."""
        fields = (await parse_body(RecommendBody, http_request)).get_explicit_fields()
        if all(fields.get(name) is None for name in ("user", "items", "attributes")):
            raise HTTPException(422, "Send at least one of user, items and attributes.")
        return send_list(http_request, "recommend", await batcher.submit_request(fields))

    @app.get(
        "/similar",
        name="similar",
        response_model=Records,
        openapi_extra=to_openapi_parameters(SimilarParameters),
    )
    async def get_similar_items(http_request: Request) -> Response:
        """Return the items that are most similar to one item."""
        fields = parse_query_string(SimilarParameters, http_request).get_explicit_fields()
        snapshot = watcher.state.snapshot
        item_id = fields.pop("item")
        user_context = UserContext(fields.pop("user", None))
        request = snapshot.build_request("similar", user_context, **fields)

        def compute_result() -> ListResult:
            backend = snapshot.get_similarity_backend(request)
            return ListResult(request, backend.run_id, backend.list_similar_items(item_id, request))

        result = await run_in_threadpool(compute_result) if request.together else compute_result()
        return send_list(http_request, "similar", result)

    @app.get(
        "/trending",
        name="trending",
        response_model=Records,
        openapi_extra=to_openapi_parameters(TrendingParameters),
    )
    async def get_trending_items(http_request: Request) -> Response:
        """Return the items with the most users in a recent time window."""
        fields = parse_query_string(TrendingParameters, http_request).get_explicit_fields()
        snapshot = watcher.state.snapshot
        attributes = dict(assignment.split("=", 1) for assignment in fields.pop("attribute", ()))
        user_id = fields.pop("user", None)
        user_context = UserContext(user_id, attributes=normalize_attributes(attributes))
        request = snapshot.build_request("trending", user_context, **fields)
        rows = await run_in_threadpool(lambda: snapshot.trending.list_items(request))
        return send_list(http_request, "trending", ListResult(request, None, rows))

    @app.get(
        "/predict",
        name="predict",
        response_model=Records,
        openapi_extra=to_openapi_parameters(PredictParameters),
    )
    async def predict_rating(http_request: Request) -> Response:
        """Return a user's predicted rating of an item."""
        parameters = parse_query_string(PredictParameters, http_request)
        state = watcher.state
        recent_events = state.recent_activity.get_events(parameters.user)
        user_context = UserContext(parameters.user, events=recent_events)
        recommender = state.snapshot.get_recommender("predict")
        rows = recommender.predict_ratings([user_context], [parameters.item])
        return _to_json_response(rows, _NO_STORE_HEADERS)

    @app.post("/events", openapi_extra=to_openapi_body(PostedEvent, _EXAMPLE_EVENTS))
    async def post_events(http_request: Request) -> Response:
        """Record clicks, purchases or ratings. The response is sent once they are on disk."""
        return JSONResponse(await events.record_events(watcher, http_request))

    @app.get("/metrics", response_class=PlainTextResponse)
    async def read_metrics(http_request: Request) -> Response:
        """Return request counts, latency, fallbacks, spool size and run age, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health", name="health")
    async def get_health(http_request: Request) -> Response:
        """Return the live runs, and whether the server has loaded the database's latest state."""
        parse_query_string(RequestSchema, http_request)
        state = watcher.state
        broken_filters = state.snapshot.broken_filters
        body: dict[str, Any] = {"status": "degraded" if broken_filters else "ok"}
        if http_request.scope["is_trusted"]:
            body = {
                "run_ids": state.snapshot.run_ids,
                "is_current": watcher.is_current(state),
                "broken_filters": broken_filters,
            }
        return JSONResponse(body, 503 if broken_filters else 200, _NO_STORE_HEADERS)

    @app.exception_handler(RecsqlError)
    async def handle_error(http_request: Request, error: RecsqlError) -> Response:
        status = 503 if isinstance(error, BrokenFilterError | BusyError | SpoolError) else 400
        return JSONResponse({"detail": str(error)}, status)

    return app


def _to_json_response(rows: Rows, headers: dict[str, str]) -> Response:
    return Response(_RECORDS_ADAPTER.dump_json(rows.to_records()), 200, headers, "application/json")
