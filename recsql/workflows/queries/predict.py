"""The `predict` command."""

from typing import Any

from recsql.common.errors import OptionError
from recsql.common.ids import is_collection, normalize_ids
from recsql.common.messages import log_warning
from recsql.common.rows import Rows
from recsql.recommend.request import ListRequest, UserContext
from recsql.search import item_lookup
from recsql.workflows.queries.backend_cache import BackendCache


def predict_ratings(
    backends: BackendCache, user: Any, item: Any, *, run: int | None = None
) -> Rows:
    """Predict each pair of `user` and `item`. A single value is broadcast over a collection."""
    user_ids = normalize_ids(user)
    item_names = normalize_ids(item)
    request = ListRequest(run=run)
    if is_collection(user) and is_collection(item) and len(user_ids) != len(item_names):
        raise OptionError("Give as many users as items, or one of either.")
    is_single_pair = not (is_collection(user) or is_collection(item))
    with backends.open_backend("predict", request, allow_macros=is_single_pair) as (backend, _):
        titles = backend.titles
        if is_single_pair:
            item_ids = [item_lookup.resolve_item_id(titles, *item_names)]
        else:
            item_ids = item_lookup.resolve_item_ids(titles, item_names)
        if not is_collection(user):
            user_ids = user_ids * len(item_ids)
        if not is_collection(item):
            item_ids = item_ids * len(user_ids)
        predictions = backend.predict_ratings(list(map(UserContext, user_ids)), item_ids)

    fallback_count = sum(predictions.get_column("is_fallback"))
    if fallback_count and is_single_pair:
        log_warning(
            f"Either user {user_ids[0]} or item {item_ids[0]} is unknown to the run, so this is "
            "the baseline's fallback."
        )
    elif fallback_count:
        log_warning(
            f"Either the user or the item is unknown to the run, so {fallback_count:,} of these "
            "are the baseline's fallback."
        )
    values = [
        (user_id, item_id, titles.get(item_id), *row)
        for user_id, item_id, row in zip(user_ids, item_ids, predictions.values, strict=True)
    ]
    return Rows(["user_id", "item_id", "title", *predictions.columns], values)
