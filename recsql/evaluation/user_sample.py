"""Scores a sample of users or items with a run in memory, so that two runs can be compared."""

from dataclasses import dataclass

import numpy as np

from recsql.data.attributes import select_attribute_rows
from recsql.data.index import Columns, Index
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.models.scorers.top_k import fill_lists
from recsql.recommend import scoring
from recsql.recommend.batches import UserBatch
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.candidates import Candidates
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.loaded_run import LoadedRun
from recsql.recommend.pipeline import run_pipeline
from recsql.recommend.request import ListRequest
from recsql.store import datasets, run_state, user_attributes
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery
from recsql.store.event_log import EventLog

_LIST_LENGTH = 10


@dataclass(frozen=True)
class UserSample:
    """Users with their histories. Lists are returned as rows of item keys, padded with 0."""

    users: Index
    events: Columns
    attributes: Columns
    repeats: bool
    unlisted_item_keys: list[int]

    @classmethod
    def from_user_keys(
        cls, session: Session, user_keys: Array, split_id: int | None, log: EventLog
    ) -> UserSample:
        """Load the users' training events in `split_id`, or all their events if it is None."""
        events = SqlQuery(
            "select * from $events where user_key in (from $users)",
            events=datasets.build_training_set_query(split_id, log.batch),
            users=run_state.to_frame({"user_key": user_keys}),
        )
        return cls(
            Index(user_keys),
            datasets.fetch_event_columns(session, events, log.is_implicit, True, log.funnel),
            select_attribute_rows(user_attributes.load_by_user_key(session), user_keys),
            log.repeats,
            datasets.load_unlisted_item_keys(session),
        )

    def recommend_items(self, run: LoadedRun) -> Array:
        request = ListRequest(n=_LIST_LENGTH)
        lists = run_pipeline(self._build_batch(run), request, self._create_cache(run))
        return _to_item_keys(run, lists.items)

    def recommend_popular_items(self, run: LoadedRun) -> Array:
        """Return the lists of the model `popular`, as if fitted on the training data of `run`."""
        lists = ScoredLists.create_empty(len(self.users), _LIST_LENGTH)
        candidates = self._get_candidates(run)
        fill_lists(lists, candidates.most_popular, candidates.mask, self._build_batch(run).excluded)
        return _to_item_keys(run, lists.items)

    def find_similar_items(self, run: LoadedRun, item_keys: Array) -> Array:
        item_indices = run.items.get_indices(item_keys)
        lists = scoring.find_similar_items(item_indices, _LIST_LENGTH, self._get_candidates(run))
        return _to_item_keys(run, lists.items)

    def predict_ratings(self, run: LoadedRun, item_keys: Array) -> Array:
        """Return a row of predictions per user, for items taken cyclically from `item_keys`."""
        user_indices = np.repeat(np.arange(len(self.users)), _LIST_LENGTH)
        item_indices = run.items.get_indices(np.resize(item_keys, len(user_indices)))
        users = self._build_batch(run).users
        scores, _ = scoring.predict_ratings(run, users, user_indices, item_indices)
        return scores.reshape(-1, _LIST_LENGTH)

    def _build_batch(self, run: LoadedRun) -> UserBatch:
        histories = Interactions.from_columns(self.events, self.users, run.items, keep_log=True)
        training_indices = run.users.get_indices(self.users.keys)
        users = Users(histories, training_indices, training_indices >= 0, self.attributes)
        blocked_items = Interactions.create_empty(histories.n_users, histories.n_items)
        return UserBatch.from_histories(users, histories.goal_pairs, blocked_items, self.repeats)

    def _get_candidates(self, run: LoadedRun) -> Candidates:
        return self._create_cache(run).get_candidates(ListRequest())

    def _create_cache(self, run: LoadedRun) -> CandidateCache:
        is_listed = ~np.isin(run.items.keys, self.unlisted_item_keys)
        return CandidateCache(ItemCatalog.from_training_set(run, is_listed), run)


def _to_item_keys(run: LoadedRun, item_indices: Array) -> Array:
    return np.where(item_indices < 0, 0, run.items.keys[item_indices])
