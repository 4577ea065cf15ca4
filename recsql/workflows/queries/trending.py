"""The `trending` command."""

from dataclasses import replace
from typing import Any

from recsql.common.rows import Rows
from recsql.production.impressions import ImpressionBuffer
from recsql.recommend.request import UserContext, normalize_attributes
from recsql.workflows.queries.backend_cache import BackendCache
from recsql.workflows.queries.request_builder import RequestBuilder
lazy from recsql.recommend.trending import Trending


def list_trending_items(
    backends: BackendCache,
    *,
    attributes: Any = None,
    impressions: ImpressionBuffer | None = None,
    **options: Any,
) -> Rows:
    context = UserContext(attributes={} if attributes is None else normalize_attributes(attributes))
    request = RequestBuilder(backends.file, "trending", options).build_request()
    trending, request = backends.get_count_backend(Trending, replace(request, user_context=context))
    rows = trending.list_items(request)
    if impressions:
        impressions.add_list(request, None, rows)
    return rows
