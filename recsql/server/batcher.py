"""Scores concurrent `/recommend` requests in batches."""

import asyncio
from dataclasses import replace
from typing import Any, NamedTuple

from recsql.common.rows import Rows
from recsql.recommend.request import ListRequest, UserContext, normalize_attributes
from recsql.server.watcher import ServerState, Watcher

# Bounds the memory of one batch, however many connections are open.
MAX_BATCH_SIZE = 64
# A request needs one iteration of the event loop to be read, and another to reach its route.
_MAX_IDLE_ITERATIONS = 2


class ListResult(NamedTuple):
    request: ListRequest
    run_id: int | None
    rows: Rows


# The fields of each HTTP request, and the future of its result.
PendingRequests = list[tuple[dict[str, Any], asyncio.Future[ListResult]]]


class RequestBatcher:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._pending_requests: PendingRequests = []

    def submit_request(self, fields: dict[str, Any]) -> asyncio.Future[ListResult]:
        loop = asyncio.get_running_loop()
        if not self._pending_requests:
            loop.call_soon(self._collect_requests, 0, 0)
        future: asyncio.Future[ListResult] = loop.create_future()
        self._pending_requests.append((fields, future))
        return future

    def _collect_requests(self, previous_count: int, idle_iterations: int) -> None:
        """Yield to the event loop until no more requests arrive: a batch's cost is mostly fixed."""
        pending_count = len(self._pending_requests)
        idle_iterations = idle_iterations + 1 if pending_count == previous_count else 0
        if idle_iterations < _MAX_IDLE_ITERATIONS and pending_count < MAX_BATCH_SIZE:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._collect_requests, pending_count, idle_iterations)
        else:
            self._flush_requests()

    def _flush_requests(self) -> None:
        active_requests = [
            (fields, future) for fields, future in self._pending_requests if not future.cancelled()
        ]
        self._pending_requests = []
        for start in range(0, len(active_requests), MAX_BATCH_SIZE):
            _process_batch(self._watcher.state, active_requests[start : start + MAX_BATCH_SIZE])


def _process_batch(state: ServerState, batch: PendingRequests) -> None:
    """Set the result or the exception of each future in `batch`."""
    try:
        requests = [_build_request(state, **fields) for fields, _ in batch]
        results = _compute_results(state, requests)
    except Exception as error:
        if len(batch) == 1:
            batch[0][1].set_exception(error)
            return
        # One invalid request must not fail the rest of its batch.
        for pending_request in batch:
            _process_batch(state, [pending_request])
    else:
        for index, (_, future) in enumerate(batch):
            future.set_result(results[index])


def _build_request(
    state: ServerState,
    user: str | None = None,
    items: list[str] | None = None,
    attributes: dict[str, Any] | None = None,
    **options: Any,
) -> ListRequest:
    user_context = UserContext(
        user,
        tuple(items or ()),
        attributes=normalize_attributes(attributes or {}),
        events=state.recent_activity.get_events(user),
    )
    request = state.snapshot.build_request("recommend", user_context, **options)
    if request.not_shown_for and user is not None:
        item_ids = state.recent_activity.get_impression_items(request)
        return replace(request, user_context=user_context._replace(impressions=item_ids))
    return request


def _compute_results(state: ServerState, requests: list[ListRequest]) -> dict[int, ListResult]:
    """Return the results by index in `requests`, with one scoring call per run."""
    results: dict[int, ListResult] = {}
    for run_id in {request.run for request in requests}:
        indices = [index for index, request in enumerate(requests) if request.run == run_id]
        recommender = state.snapshot.get_recommender("recommend", run_id)
        ranked_lists = recommender.recommend_items([requests[index] for index in indices])
        for index, rows in zip(indices, ranked_lists, strict=True):
            results[index] = ListResult(requests[index], recommender.run_id, rows)
    return results
