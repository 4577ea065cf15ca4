"""The `similar` command: similar items, or items that are bought together."""

from collections.abc import Iterator
from typing import Any

from recsql.common.errors import OptionError
from recsql.common.ids import is_collection, normalize_id, normalize_ids
from recsql.common.messages import log_warning
from recsql.common.options import check_boolean
from recsql.common.rows import ColumnBatch
from recsql.production.impressions import ImpressionBuffer
from recsql.recommend.request import ListRequest
from recsql.search import item_lookup
from recsql.workflows.queries import list_warnings
from recsql.workflows.queries.backend_cache import BackendCache
from recsql.workflows.queries.request_builder import RequestBuilder
from recsql.workflows.queries.response import Content
lazy from recsql.recommend.co_purchases import CoPurchases
lazy from recsql.recommend.recommender import Recommender
lazy from recsql.workflows.queries import batch_lists


def list_similar_items(
    backends: BackendCache,
    item: Any = None,
    *,
    all_items: bool = False,
    impressions: ImpressionBuffer | None = None,
    **options: Any,
) -> Content:
    """Return one list or, for several items, batches of lists. See `Database.similar`."""
    request = RequestBuilder(backends.file, "similar", options).build_request()
    if (item is not None) == check_boolean("all_items", all_items):
        raise OptionError("Give either an item or `all_items=True`.")
    if all_items or is_collection(item):
        return _list_for_items(
            backends, None if all_items else normalize_ids(item), request, impressions
        )
    run_id = None
    if request.together:
        co_purchases, request = backends.get_count_backend(CoPurchases, request)
        item_id = item_lookup.resolve_item_id(co_purchases.titles, normalize_id(item))
        rows = co_purchases.list_similar_items(item_id, request)
    else:
        with backends.open_backend("similar", request) as (backend, request):
            item_id = item_lookup.resolve_item_id(backend.titles, normalize_id(item))
            rows = backend.list_similar_items(item_id, request)
        run_id = backend.run.run_id
        if not rows:
            log_warning(f"Run {run_id} has no other item that passes the filters.")
        list_warnings.warn_about_fallbacks(rows, f"item {item_id}", backend.run)
    if impressions:
        impressions.add_list(request, run_id, rows)
    return rows


def _list_for_items(
    backends: BackendCache,
    names: list[str] | None,
    request: ListRequest,
    impressions: ImpressionBuffer | None,
) -> Iterator[ColumnBatch]:
    """Return the lists of `names`, which are ids or titles. None selects all items."""
    backend: CoPurchases | Recommender
    if request.together:
        backend, request = backends.get_count_backend(CoPurchases, request)
    else:
        backend, request = backends.get_recommender("similar", request)
    item_ids = None if names is None else item_lookup.resolve_item_ids(backend.titles, names)
    batches = batch_lists.generate_item_lists(backends.file, backend, item_ids, request)
    return impressions.record_batches(request, backend.run_id, batches) if impressions else batches
