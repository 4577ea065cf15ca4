"""The `explain` command: why an item is in a user's list, or why it is not."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from recsql.common.errors import RecsqlError
from recsql.common.ids import normalize_id
from recsql.common.messages import log_warning
from recsql.common.rows import Rows
from recsql.recommend.request import ListRequest, UserContext
from recsql.recommend.sql_backend import SqlBackend
from recsql.search import item_lookup
from recsql.store import runs
from recsql.workflows.queries.backend_cache import Backend, BackendCache

# The list lengths in which to search for the item. The first covers most lists and is cheaper.
_SEARCH_DEPTHS = (250, 5000)


class _ItemStatus(NamedTuple):
    message: str
    score: float | None = None
    rank: int | None = None


def explain_item(
    backends: BackendCache, user: Any, item: Any, n: int = 5, *, run: int | None = None
) -> Rows:
    """Return the top `n` terms of the item's score with its score and rank, and log its status."""
    user_id = normalize_id(user)
    item_id = normalize_id(item)
    request = ListRequest(n=n, run=run)
    try:
        with backends.file.read() as session:
            run_record = runs.resolve_run(session, "explain", request.run)
            item_id = item_lookup.resolve_item_id(SqlBackend(session, run_record).titles, item_id)
            terms = session.run(
                "from explain($user, $item, n := $n, run := $run)",
                user=user_id,
                item=item_id,
                n=request.n,
                run=run_record.run_id,
            )
    except RecsqlError:
        # A run that has no explanations can still report the item's status.
        with suppress(RecsqlError):
            _log_item_status(backends, user_id, item_id, request.run)
        raise
    score = None
    rank = None
    if "recommend" in run_record.answers:
        _, score, rank = _log_item_status(backends, user_id, item_id, run_record.run_id)
    terms = terms.append_column("score", [score for _ in terms.values])
    return terms.append_column("rank", [rank for _ in terms.values])


def _log_item_status(
    backends: BackendCache, user_id: str, item_name: str, run_id: int | None
) -> _ItemStatus:
    request = ListRequest(run=run_id, user_context=UserContext(user_id))
    with backends.open_backend("recommend", request) as (backend, request):
        [item_id] = item_lookup.resolve_item_ids(backend.titles, [item_name])
        status = _get_item_status(backend, request, item_id)
    log_warning(status.message)
    return status


def _get_item_status(backend: Backend, request: ListRequest, item_id: str) -> _ItemStatus:
    """Find the item's score and rank in the user's list, or the reason that it is excluded."""

    def list_items(**overrides: Any) -> Rows:
        return backend.recommend_items([replace(request, **overrides)])[0]

    user_id = request.user_context.user_id
    history_items = backend.load_history_items(request.user_context)
    if item_id not in backend.titles:
        return _ItemStatus(f"Item {item_id} is unknown, so it is in no list.")
    among = frozenset([item_id])
    records = list_items(among=among).to_records()
    if not records:
        if item_id in history_items and list_items(among=among, repeats=True):
            return _ItemStatus(
                f"User {user_id} has already had item {item_id}, so it is not listed."
            )
        if item_id in history_items and list_items(among=among, user_context=UserContext()):
            return _ItemStatus(
                f"User {user_id} disliked or returned item {item_id}, so it is not listed."
            )
        return _ItemStatus(f"Item {item_id} is retired, so it is in no list.")
    is_fallback = records[0]["is_fallback"]
    if not history_items and is_fallback:
        return _ItemStatus(f"User {user_id} is unknown, so their list is the most popular items.")
    if backend.find_unknown_items([item_id]):
        return _ItemStatus(
            f"Item {item_id} is unknown to {backend.run}, which has no score for it."
        )

    score = None if is_fallback else records[0]["score"]
    score_text = "has no score" if score is None else f"has the score {score:.4g}"
    prefix = f"For user {user_id}, item {item_id} {score_text}"
    for depth in _SEARCH_DEPTHS:
        listed_ids = list_items(n=depth).get_column("item_id")
        if item_id in listed_ids:
            rank = listed_ids.index(item_id) + 1
            return _ItemStatus(f"{prefix} and rank {rank:,} in {backend.run}.", score, rank)
    return _ItemStatus(f"{prefix}, and a rank past {_SEARCH_DEPTHS[-1]:,}.", score)
