"""Runs sample requests on a new snapshot, so that no client waits for I/O or JIT compilation."""

from recsql.common.errors import BusyError, RecsqlError
from recsql.production.snapshot import Snapshot
from recsql.recommend.request import ListRequest, UserContext

_MAX_REGISTERED_REQUESTS = 32
# On a small database, it is cheap to fill every cache.
_SMALL_DATABASE_REQUESTS = [
    ("recommend", ListRequest(variety=0.5)),
    ("similar", ListRequest(variety=0.5)),
    ("similar", ListRequest(together=True)),
    ("trending", ListRequest()),
]


class CacheWarmer:
    def __init__(self) -> None:
        self._registered_requests: dict[tuple[str, str], tuple[str, ListRequest]] = {}

    def register_request(self, task: str, request: ListRequest) -> None:
        """Save `request` for later warm-ups if it needs more data than runs and histories."""
        needs_extra_data = request.variety or request.together or task == "trending"
        is_full = len(self._registered_requests) >= _MAX_REGISTERED_REQUESTS
        if not needs_extra_data or request.scenario or is_full:
            return
        attributes = request.user_context.attributes if task == "trending" else {}
        cache_key = repr((bool(request.variety), request.together, request.window, attributes))
        anonymous_request = ListRequest(
            user_context=UserContext(attributes=attributes),
            variety=request.variety,
            together=request.together,
            window=request.window,
        )
        self._registered_requests[task, cache_key] = (task, anonymous_request)

    def warm_snapshot(self, snapshot: Snapshot, raise_if_busy: bool) -> None:
        """Fill the caches of `snapshot`. With `raise_if_busy`, a locked database is an error."""
        for task in snapshot.run_ids:
            _warm_live_run(snapshot, task)
        requests = [(scenario.task, scenario.request) for scenario in snapshot.scenarios.values()]
        requests += self._registered_requests.copy().values()
        if snapshot.is_small:
            requests += _SMALL_DATABASE_REQUESTS
        for task, request in requests:
            # Any other error is raised again when a client sends such a request.
            try:
                _run_request(snapshot, task, request)
            except RecsqlError as error:
                if raise_if_busy and isinstance(error, BusyError):
                    raise


def _warm_live_run(snapshot: Snapshot, task: str) -> None:
    recommender = snapshot.get_recommender(task)
    item_id = recommender.catalog.ids[0]
    if task == "recommend":
        for user_context in (UserContext(), UserContext(basket=(item_id,))):
            unfiltered_request = ListRequest(user_context=user_context)
            filtered_request = ListRequest(user_context=user_context, among=item_id)
            recommender.recommend_items([unfiltered_request, filtered_request])
    elif task == "similar":
        recommender.list_similar_items(item_id, ListRequest(n=1000))
    else:
        recommender.predict_ratings([UserContext("")], [item_id])


def _run_request(snapshot: Snapshot, task: str, request: ListRequest) -> None:
    if task == "recommend":
        snapshot.get_recommender(task, request.run).recommend_items([request])
    elif task == "similar":
        snapshot.get_similarity_backend(request).list_similar_items("", request)
    else:
        snapshot.trending.list_items(request)
