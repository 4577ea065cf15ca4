"""Serves requests from one loaded run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from recsql.common.rows import Rows
from recsql.data.index import Columns
from recsql.kernels import Array
from recsql.recommend import ranked_lists, scoring
from recsql.recommend.batches import ItemBatch, UserBatch
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.history_loader import HistoryLoader
from recsql.recommend.loaded_run import LoadedRun
from recsql.recommend.pipeline import run_pipeline
from recsql.recommend.request import ListRequest, UserContext
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.runs import RunRecord


class Recommender:
    """A run and its catalog in memory. Its methods identify users and items by id."""

    def __init__(
        self, file: DatabaseFile, session: Session, run: RunRecord, loaded_run: LoadedRun
    ) -> None:
        self.run = run
        self.run_id = run.run_id
        self.loaded_run = loaded_run
        self.candidate_cache = CandidateCache.load(file, session, loaded_run)
        self.catalog = self.candidate_cache.catalog
        self.history_loader = HistoryLoader(file, session, run, loaded_run, self.catalog)
        self.is_implicit = self.history_loader.event_log.is_implicit

    @property
    def titles(self) -> dict[str, str | None]:
        return self.catalog.titles_by_id

    @property
    def genres(self) -> Collection[str]:
        return self.catalog.genres.keys()

    def recommend_items(self, requests: Sequence[ListRequest]) -> list[Rows]:
        """Return one list per request. Requests with equal `batch_key` are scored together."""
        indices_by_batch_key = defaultdict(list)
        for index, request in enumerate(requests):
            indices_by_batch_key[request.batch_key].append(index)
        responses: dict[int, Rows] = {}
        for indices in indices_by_batch_key.values():
            request = requests[indices[0]]
            contexts = [requests[index].user_context for index in indices]
            batch = self.history_loader.load_batch(contexts, request)
            list_indices, columns = self.rank_for_users(batch, request)
            lists = ranked_lists.split_by_list(list_indices, columns, len(indices))
            responses.update(zip(indices, lists, strict=True))
        return [responses[index] for index in range(len(requests))]

    def rank_for_users(self, batch: UserBatch, request: ListRequest) -> tuple[Array, Columns]:
        """Return the users' lists, flattened by `ranked_lists.to_columns`."""
        lists = run_pipeline(batch, request, self.candidate_cache)
        return ranked_lists.to_columns(lists, self.catalog, request, "score")

    def list_similar_items(self, item_id: str, request: ListRequest) -> Rows:
        _, columns = self.rank_for_items([item_id], request)
        return Rows.from_arrays(columns)

    def rank_for_items(
        self, item_ids: Sequence[str], request: ListRequest
    ) -> tuple[Array, Columns]:
        """Return each item's similar items, flattened by `ranked_lists.to_columns`."""
        batch = ItemBatch(self.catalog.get_indices(item_ids))
        lists = run_pipeline(batch, request, self.candidate_cache)
        return ranked_lists.to_columns(lists, self.catalog, request, "similarity")

    def predict_ratings(self, contexts: Sequence[UserContext], item_ids: Sequence[str]) -> Rows:
        """Return `prediction` and `is_fallback` for each pair of `contexts` and `item_ids`."""
        user_ids = np.array([context.user_id for context in contexts], object)
        _, first_indices, user_indices = np.unique(user_ids, return_index=True, return_inverse=True)
        distinct_contexts = [contexts[index] for index in first_indices]
        batch = self.history_loader.load_batch(distinct_contexts, ListRequest(repeats=True))
        predictions, is_fallback = scoring.predict_ratings(
            self.loaded_run, batch.users, user_indices, self._get_run_indices(item_ids)
        )
        return Rows.from_arrays({"prediction": predictions, "is_fallback": is_fallback})

    def find_top_contributors(
        self, request: ListRequest, item_ids: Sequence[str]
    ) -> dict[str, tuple[str, float]]:
        """Map each item id to the title and rating of the history item that contributes most."""
        user = self.history_loader.load_batch([request.user_context], request).users
        contributors = {}
        for item_id, item in zip(item_ids, self._get_run_indices(item_ids).tolist(), strict=True):
            terms = self.loaded_run.scorer.explain_score(user, item)
            if terms is not None and terms.contributions.max(initial=0) > 0:
                top_item = terms.items[np.lexsort((terms.items, -terms.contributions))[0]]
                title = self.catalog.titles[top_item] or self.catalog.ids[top_item]
                rating = user.histories.values[user.histories.items == top_item][0]
                contributors[item_id] = title, rating
        return contributors

    def load_history_items(self, context: UserContext) -> dict[str, bool]:
        """Map the id of each item in the user's stored history to whether it is a seen item."""
        stored_user = UserContext(context.user_id)
        batch = self.history_loader.load_batch([stored_user], ListRequest(repeats=False))
        history_ids = self.catalog.ids[batch.users.histories.items]
        seen_ids = self.catalog.ids[batch.excluded.items]
        return dict.fromkeys(history_ids, False) | dict.fromkeys(seen_ids, True)

    def find_unknown_items(self, item_ids: Sequence[str]) -> list[str]:
        """Return the `item_ids` that are not among the run's items."""
        indices = self._get_run_indices(item_ids)
        return [item_id for item_id, index in zip(item_ids, indices, strict=True) if index < 0]

    def _get_run_indices(self, item_ids: Sequence[str]) -> Array:
        """Return each id's index among the run's items, or -1."""
        indices = self.catalog.get_indices(item_ids)
        return np.where(indices < len(self.loaded_run.items), indices, -1)


def load_recommender(
    file: DatabaseFile,
    session: Session,
    run: RunRecord,
    previous_recommenders: Iterable[Recommender],
) -> tuple[Recommender, Recommender | None]:
    """Create a recommender for `run`, reusing the loaded run of a previous one if possible.

    Returns:
        The new recommender, and the previous one whose loaded run it shares, or None.
    """
    # Only an erasure changes a stored run, and it lowers the user count.
    user_count = session.fetch_value(
        "select count(*) from _store.run_users where run_id = $run_id and batch = $batch",
        run_id=run.run_id,
        batch=run.batch,
    )
    for previous in previous_recommenders:
        if previous.run == run and len(previous.loaded_run.users) == user_count:
            return Recommender(file, session, run, previous.loaded_run), previous
    return Recommender(file, session, run, LoadedRun.load(session, run)), None
