"""Caches the candidates and rule arrays of a request's filters, which many requests share."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from recsql.data.index import Index
from recsql.recommend.candidates import Candidates
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.loaded_run import LoadedRun
from recsql.recommend.request import Conditions, ListRequest
from recsql.recommend.reranking import ItemRules, Reranker
from recsql.search import item_similarity
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session

_MAX_CACHED_GENRE_FILTERS = 32


class CandidateCache:
    """Caches by `Conditions` object. An entry lives as long as its key.

    Args:
        catalog: The items that lists may contain.
        loaded_run: The run that scores them, or None for lists computed from event counts.
        load_item_vectors: Returns the vectors by which `variety` compares items. Only requests
            with that option need it.
    """

    def __init__(
        self,
        catalog: ItemCatalog,
        loaded_run: LoadedRun | None,
        load_item_vectors: Callable[[], Any] = lambda: None,
    ) -> None:
        self.catalog = catalog
        self.load_item_vectors = cache(load_item_vectors)
        self._loaded_run = loaded_run
        self._candidates = WeakKeyDictionary[Conditions, dict[Hashable, Candidates]]()
        self._rules = WeakKeyDictionary[Conditions, ItemRules]()

    @classmethod
    def load(
        cls, file: DatabaseFile, session: Session, loaded_run: LoadedRun | None = None
    ) -> CandidateCache:
        """Create an empty cache over the file's current catalog."""
        run_items = loaded_run.items if loaded_run else Index(np.zeros(0, np.int32))
        catalog = ItemCatalog.load(session, run_items)
        return cls(
            catalog, loaded_run, partial(item_similarity.load_item_vectors, file, catalog.items)
        )

    def get_candidates(self, request: ListRequest) -> Candidates:
        candidates_by_genre = self._candidates.setdefault(request.conditions, {})
        candidates = candidates_by_genre.get(request.genre)
        if candidates is None:
            candidates = Candidates.from_request(self._loaded_run, self.catalog, request)
            if len(candidates_by_genre) < _MAX_CACHED_GENRE_FILTERS:
                candidates_by_genre[request.genre] = candidates
        return candidates.filter_by_ids(request)

    def create_reranker(self, request: ListRequest, candidates: Candidates) -> Reranker | None:
        """Create the reranker of `request`, or return None if it has no rules."""
        if not request.has_rules:
            return None
        conditions = request.conditions
        if conditions not in self._rules:
            self._rules[conditions] = ItemRules.from_conditions(
                self.catalog, conditions, self.load_item_vectors
            )
        return Reranker(self._rules[conditions], candidates, request)
