"""Stage 2: selects the items that pass a request's filters, which are the same for every user."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsql.data.lists import ScoredLists
from recsql.kernels import Array
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.loaded_run import LoadedRun
from recsql.recommend.request import ListRequest


@dataclass(frozen=True, eq=False)
class Candidates:
    """A subset of the catalog, with the run that scores it."""

    # None for lists that are computed from event counts.
    run: LoadedRun | None
    catalog: ItemCatalog
    # One element per catalog item.
    mask: Array
    # True if the caller selected the items, which are then listed even if they have no events.
    is_explicit: bool = False

    @classmethod
    def from_request(
        cls, loaded_run: LoadedRun | None, catalog: ItemCatalog, request: ListRequest
    ) -> Candidates:
        """Apply `genre` and `where`, the filters that many requests share."""
        mask = catalog.is_listed
        if request.genre:
            requested_genres = set(map(str.lower, request.genre))
            key_arrays = [
                keys for genre, keys in catalog.genres.items() if genre.lower() in requested_genres
            ]
            # No item has the key 0. It keeps the concatenation from being empty.
            item_keys = np.concatenate([[0], *key_arrays])
            mask = mask & catalog.build_mask(catalog.items.get_indices(item_keys))
        matching_ids = request.conditions.matching_ids
        if matching_ids is not None:
            mask = mask & catalog.build_mask(catalog.get_indices(matching_ids))
        return cls(loaded_run, catalog, mask, is_explicit=matching_ids is not None)

    def filter_by_ids(self, request: ListRequest) -> Candidates:
        """Apply `among` and `exclude`."""
        catalog = self.catalog
        mask = self.mask
        if request.among is not None:
            mask = mask & catalog.build_mask(catalog.get_indices(request.among))
        if request.exclude:
            mask = mask & ~catalog.build_mask(catalog.get_indices(request.exclude))
        if mask is self.mask:
            return self
        return Candidates(self.run, catalog, mask, self.is_explicit or request.among is not None)

    @property
    def loaded_run(self) -> LoadedRun:
        assert self.run is not None
        return self.run

    @cached_property
    def item_indices(self) -> Array:
        return np.flatnonzero(self.mask)

    @cached_property
    def tiers(self) -> Array:
        """For each of the run's items: 0 if filtered out, 1 if below `min_support`, else 2."""
        tiers: Array = self.loaded_run.tiers * self.mask[: len(self.loaded_run.items)]
        return tiers

    @cached_property
    def most_popular(self) -> ScoredLists:
        """A single list of the candidates, scored by their user counts."""
        return self._filter_ranking(
            self.catalog.popularity_order, self.catalog.user_counts, self.is_explicit
        )

    @cached_property
    def currently_popular(self) -> ScoredLists | None:
        """A single list of the candidates by current popularity, if the scorer estimates it."""
        ranking = self.loaded_run.current_popularity
        return None if ranking is None else self._filter_ranking(*ranking, include_zeros=False)

    def _filter_ranking(self, order: Array, scores: Array, include_zeros: bool) -> ScoredLists:
        is_included = self.mask[: len(scores)] & (include_zeros | (scores != 0))
        items = order[is_included[order]]
        return ScoredLists(items[None], scores[items][None].astype(np.float32))
