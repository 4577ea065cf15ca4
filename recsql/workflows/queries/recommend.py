"""The `recommend` command: lists for a user, a basket, a guest's ratings, or many users."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from recsql.common.errors import OptionError
from recsql.common.ids import is_collection, normalize_id, normalize_ids
from recsql.common.options import check_boolean
from recsql.common.rows import ColumnBatch, Rows
from recsql.production.impressions import ImpressionBuffer
from recsql.recommend.request import ListRequest, UserContext, normalize_attributes
from recsql.recommend.sql_backend import SqlBackend
from recsql.search import item_lookup
from recsql.workflows.queries import list_warnings
from recsql.workflows.queries.backend_cache import Backend, BackendCache
from recsql.workflows.queries.request_builder import RequestBuilder
from recsql.workflows.queries.response import Content
lazy from recsql.search import guest_ratings
lazy from recsql.workflows.queries import batch_lists


def recommend_items(
    backends: BackendCache,
    user: Any = None,
    *,
    all_users: bool = False,
    item: Any = None,
    attributes: Any = None,
    ratings: Any = None,
    scale: tuple[float, float] | None = None,
    impressions: ImpressionBuffer | None = None,
    **options: Any,
) -> Content:
    """Return one list or, for several users, batches of lists. See `Database.recommend`.

    Args:
        impressions: If given, it collects the lists.
        options: The options of a `ListRequest`.
    """
    context = UserContext(attributes={} if attributes is None else normalize_attributes(attributes))
    request_builder = RequestBuilder(backends.file, "recommend", options)
    all_users = check_boolean("all_users", all_users)
    if scale is not None and ratings is None:
        raise OptionError("`scale` needs `ratings`.")
    if ratings is not None:
        if user is not None or item is not None or all_users:
            raise OptionError(
                "`ratings` describes an anonymous user, so it takes no user, `item` or `all_users`."
            )
        request = replace(request_builder.build_request(), user_context=context)
        return _recommend_for_guest(backends, ratings, scale, request, impressions)

    has_subject = all_users or any(value is not None for value in (user, item, attributes))
    if not has_subject or (user is not None and all_users):
        raise OptionError(
            "Give one of a user and `all_users=True`, or a basket by `item`, or `attributes`."
        )
    if item is not None:
        context = context._replace(basket=tuple(normalize_ids(item)))
    if all_users or is_collection(user):
        user_ids = None if all_users else normalize_ids(user)
        return _recommend_for_users(backends, user_ids, context, request_builder, impressions)
    if user is not None:
        context = context._replace(user_id=normalize_id(user))
    request = replace(request_builder.build_request(context.user_id), user_context=context)
    with backends.open_backend("recommend", request) as (backend, request):
        return _recommend_single_list(backend, _resolve_basket(backend, request), impressions)


def _recommend_for_users(
    backends: BackendCache,
    user_ids: list[str] | None,
    context: UserContext,
    request_builder: RequestBuilder,
    impressions: ImpressionBuffer | None,
) -> Iterator[ColumnBatch]:
    """Return the lists of `user_ids`, or of all users if None. An experiment's come arm by arm."""
    with backends.file.read() as session:
        rows = session.run("workflows/queries/user_event_counts", user_ids=user_ids)
    event_counts = dict(rows.values)
    user_ids_by_scenario: dict[str | None, list[str]] = {}
    for user_id in event_counts if user_ids is None else user_ids:
        scenario = request_builder.build_request(user_id).scenario
        user_ids_by_scenario.setdefault(scenario, []).append(user_id)
    arm_requests = [
        request_builder.build_request(arm_user_ids[0])
        for arm_user_ids in user_ids_by_scenario.values()
    ]
    if not arm_requests:
        arm_requests = [request_builder.build_request()]

    batch_iterators = []
    for arm_request in arm_requests:
        recommender, request = backends.get_recommender(
            "recommend", replace(arm_request, user_context=context)
        )
        request = _resolve_basket(recommender, request)
        arm_user_ids = user_ids_by_scenario.get(request.scenario, [])
        batches = batch_lists.generate_user_lists(
            backends.file, recommender, arm_user_ids, event_counts, request
        )
        if impressions:
            batches = impressions.record_batches(request, recommender.run_id, batches)
        if request.experiment:
            batches = batch_lists.add_arm_columns(batches, request, arm_requests)
        batch_iterators.append(batches)
    return chain.from_iterable(batch_iterators)


def _recommend_for_guest(
    backends: BackendCache,
    ratings_source: Any,
    source_scale: tuple[float, float] | None,
    request: ListRequest,
    impressions: ImpressionBuffer | None,
) -> Rows:
    recommender, request = backends.get_recommender("recommend", request)
    run = recommender.run
    event_log = recommender.history_loader.event_log
    dataset_scale = None if event_log.is_implicit else (run.min_rating, run.max_rating)
    ratings, seen_ids = guest_ratings.resolve_ratings(
        ratings_source, recommender.titles, source_scale, dataset_scale
    )
    list_warnings.warn_about_unknown_items(recommender.find_unknown_items(list(ratings)), run)
    repeats = event_log.repeats if request.repeats is None else request.repeats
    if not repeats:
        request = replace(request, exclude=frozenset(seen_ids).union(request.exclude or ()))
    request = replace(request, user_context=request.user_context._replace(ratings=ratings))
    return _recommend_single_list(recommender, request, impressions)


def _resolve_basket(backend: Backend, request: ListRequest) -> ListRequest:
    """Return `request` with the titles in its basket replaced by item ids."""
    context = request.user_context
    if not context.basket:
        return request
    item_ids = item_lookup.resolve_item_ids(backend.titles, list(context.basket), is_basket=True)
    list_warnings.warn_about_unknown_items(backend.find_unknown_items(item_ids), backend.run)
    return replace(request, user_context=context._replace(basket=tuple(item_ids)))


def _recommend_single_list(
    backend: Backend, request: ListRequest, impressions: ImpressionBuffer | None
) -> Rows:
    """Return one list and log its warnings. It has `because` if the run supports explanations."""
    [rows] = backend.recommend_items([request])
    context = request.user_context
    if impressions:
        impressions.add_list(request, backend.run.run_id, rows)
    if not rows:
        list_warnings.warn_about_empty_list(request, backend.is_implicit)
    list_warnings.warn_about_fallbacks(rows, _describe_subject(context), backend.run)
    if context.attributes and not isinstance(backend, SqlBackend):
        run_attributes = backend.loaded_run.scorer.attributes
        list_warnings.warn_about_unused_attributes(context.attributes, run_attributes, backend.run)
    if rows and "explain" in backend.run.answers:
        return _append_explanations(backend, request, rows)
    return rows


def _describe_subject(context: UserContext) -> str:
    if context.user_id:
        return f"user {context.user_id}"
    return "these attributes" if context.attributes and not context.basket else "these items"


def _append_explanations(backend: Backend, request: ListRequest, rows: Rows) -> Rows:
    """Add the column `because`: the user's own event on the item, or else its top contributor."""
    context = request.user_context
    scored_ids = [row["item_id"] for row in rows.to_records() if not row["is_fallback"]]
    explanations = {
        item_id: title if backend.is_implicit else f"{title}, rated {rating:g}"
        for item_id, (title, rating) in backend.find_top_contributors(request, scored_ids).items()
    }
    is_seen_by_id = backend.load_history_items(context)
    is_seen_by_id |= dict.fromkeys([*context.basket, *context.ratings], True)
    repeat_label = "bought before" if backend.is_implicit else "rated before"
    for item_id in is_seen_by_id.keys() & scored_ids:
        explanations[item_id] = repeat_label if is_seen_by_id[item_id] else "considered before"
    return rows.append_column("because", list(map(explanations.get, rows.get_column("item_id"))))
