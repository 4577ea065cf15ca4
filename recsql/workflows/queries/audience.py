"""The `audience` command: ranks users for an item, by affinity and by recent activity."""

from typing import Any

import numpy as np

from recsql.common.errors import OptionError
from recsql.common.ids import normalize_id
from recsql.common.options import require_known_options
from recsql.common.progress import track_progress
from recsql.common.rows import Rows
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.threads import split_range, use_thread_pool
from recsql.recommend import sql_conditions
from recsql.recommend.recommender import Recommender
from recsql.recommend.request import ListRequest, UserContext
from recsql.search import item_lookup
from recsql.store.database_file import DatabaseFile
from recsql.store.event_log import build_goal_events_query
from recsql.store.time_span import find_current_time
from recsql.workflows.queries.backend_cache import BackendCache

_USER_BATCH_SIZE = 20_000
# Keeps the logarithm finite.
_MIN_ACTIVITY = 1e-9


def list_audience(
    backends: BackendCache, item: Any, *, n: int = 100, where: str | None = None, **options: Any
) -> Rows:
    """Return the top `n` users for `item`, among those that match the SQL condition `where`."""
    require_known_options(options, ["n", "run", "repeats", "where"], "audience")
    recommender, request = backends.get_recommender("recommend", ListRequest(n=n, **options))
    item_id = item_lookup.resolve_item_id(recommender.titles, normalize_id(item))
    if item_id not in recommender.titles:
        raise OptionError(f"There is no item {item_id!r}. Add a new one with `ingest(items=...)`.")
    return _rank_users(backends.file, recommender, item_id, request, where)


def _rank_users(
    file: DatabaseFile,
    recommender: Recommender,
    item_id: str,
    request: ListRequest,
    where: str | None,
) -> Rows:
    """Rank users by log(activity) plus the z-score of their affinity to the item.

    Users for whom the item is excluded, for example as a seen item, are omitted.
    """
    with file.read() as session:
        columns = session.fetch_arrays(
            "workflows/queries/user_activity",
            batch=recommender.history_loader.event_log.batch,
            current_timestamp_us=find_current_time(session, build_goal_events_query(session)) or 0,
        )
        user_ids = columns["user_id"]
        is_eligible = np.ones(len(user_ids), bool)
        if where is not None:
            matching_ids = sql_conditions.find_matching_users(session, where)
            is_eligible[:] = [user_id in matching_ids for user_id in user_ids]

    [item] = recommender.catalog.get_indices([item_id])
    affinities = np.zeros(len(user_ids))
    with (
        track_progress("Scoring users", len(user_ids)) as advance_progress,
        use_thread_pool(file.limits.thread_count),
    ):
        for user_slice in split_range(len(user_ids), _USER_BATCH_SIZE):
            contexts = [UserContext(user_id) for user_id in user_ids[user_slice]]
            batch = recommender.history_loader.load_batch(contexts, request)
            affinities[user_slice] = _compute_affinities(recommender, batch.users, item)
            is_eligible[user_slice][batch.excluded.users[batch.excluded.items == item]] = False
            advance_progress(len(contexts))

    scores = np.log(np.maximum(columns["activity"], _MIN_ACTIVITY))
    is_scored = np.isfinite(affinities)
    if is_scored.any() and (std := affinities[is_scored].std()):
        scores[is_scored] += (affinities[is_scored] - affinities[is_scored].mean()) / std
    order = np.argsort(-scores[is_eligible], kind="stable")[: request.n]
    top_users = np.flatnonzero(is_eligible)[order]
    ranks = np.arange(1, len(top_users) + 1)
    return Rows.from_arrays(
        {"rank": ranks, "user_id": user_ids[top_users], "score": scores[top_users]}
    )


def _compute_affinities(recommender: Recommender, users: Users, item: int) -> Array:
    """Return the run's scores or, for an item that it lacks, the similarity to each history."""
    loaded_run = recommender.loaded_run
    if item < len(loaded_run.items):
        affinities = np.full(len(users), np.nan)
        rows = np.flatnonzero(loaded_run.scorer.can_score(users))
        if len(rows):
            affinities[rows] = loaded_run.scorer.score(users[rows], np.array([item]))[:, 0]
        return affinities
    vectors = recommender.candidate_cache.load_item_vectors()
    histories = users.histories
    squared_similarities = (vectors @ vectors[item : item + 1].toarray()[0])[histories.items] ** 2
    user_totals = np.bincount(histories.users, squared_similarities, len(users))
    similarities: Array = np.sqrt(user_totals / np.sqrt(1 + histories.user_counts))
    return similarities
