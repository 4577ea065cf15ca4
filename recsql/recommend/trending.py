"""Lists the items with the most users in a recent time window. It needs no run."""

from functools import lru_cache, partial

import numpy as np

from recsql.common.errors import RecsqlError
from recsql.common.rows import Rows
from recsql.data.index import Index
from recsql.recommend import ranked_lists
from recsql.recommend.batches import CountBatch, ItemScores
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.pipeline import run_pipeline
from recsql.recommend.request import ListRequest
from recsql.recommend.user_attributes import AttributeLoader
from recsql.store.database_file import DatabaseFile
from recsql.store.engine import sql_template
from recsql.store.event_log import build_goal_events_query
from recsql.store.time_span import find_current_time

_MAX_CACHED_COUNTS = 64


class Trending:
    """Reads the counts of each window and attribute filter on first use, and caches them."""

    def __init__(self, file: DatabaseFile) -> None:
        with file.read() as session:
            events = build_goal_events_query(session)
            self._attribute_loader = AttributeLoader(file, session, {})
            self._candidate_cache = CandidateCache.load(file, session)
        self.catalog = self._candidate_cache.catalog
        # Caching a bound method would make a reference cycle, which delays freeing a snapshot.
        count_users = partial(_count_recent_users, file, events, self.catalog.items)
        self._count_users = lru_cache(_MAX_CACHED_COUNTS)(count_users)

    def list_items(self, request: ListRequest) -> Rows:
        attributes = sorted(
            self._attribute_loader.validate_attribute(name, value)
            for name, value in request.user_context.attributes.items()
            if value
        )
        user_counts = self._count_users(request.parse_hours("window"), tuple(attributes))
        batch = CountBatch(np.array([-1]), lambda _: user_counts)
        lists = run_pipeline(batch, request, self._candidate_cache)
        _, columns = ranked_lists.to_columns(lists, self.catalog, request, "score")
        return Rows.from_arrays(columns)


def _count_recent_users(
    file: DatabaseFile,
    events: sql_template.SqlQuery,
    catalog_items: Index,
    hours: int,
    attributes: tuple[tuple[str, str], ...],
) -> ItemScores:
    with file.read() as session:
        current_timestamp_us = find_current_time(session, events)
        if current_timestamp_us is None:
            raise RecsqlError("`trending` needs timestamps, and the database has none.")
        counts = session.fetch_arrays(
            "recommend/trending",
            events=events,
            current_timestamp_us=current_timestamp_us,
            hours=hours,
            names=[name for name, _ in attributes],
            values=[value for _, value in attributes],
        )
    items = catalog_items.get_indices(counts["item_key"])
    return items[items >= 0], counts["n_users"][items >= 0]
