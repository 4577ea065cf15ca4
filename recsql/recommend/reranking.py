"""Stage 5: reranks lists by business rules: variety, caps, boosts and promotions.

A list is filled greedily. Each position gets the item of highest value that violates no cap:

    value = log(boost) − log(the model's rank + 1) − 3.8 × variety × similarity²

`similarity` is the item's maximum cosine to an item above it. The formula uses ranks, not scores,
so that a rule has the same effect on every model. The pipeline deepens the input lists until no
item below them could be selected.

`docs/architecture.md` lists the steps to add a rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.grouping import to_csr_arrays
from recsql.kernels.threads import map_parallel, split_range
from recsql.recommend import reranking_kernels
from recsql.recommend.batches import Batch, UserBatch
from recsql.recommend.candidates import Candidates
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.ranked_lists import PROMOTED, RankedLists
from recsql.recommend.request import Conditions, ListRequest

VARIETY_WEIGHT = 3.8
_LISTS_PER_TASK = 640
# Replaces a boost of 0, so that such items keep their relative order at the end of the list.
_MIN_BOOST = 1e-30


@dataclass(frozen=True)
class ItemRules:
    """The boost, cap groups, promotion flag and vector of each catalog item."""

    log_boosts: Array
    # CSR arrays with a row per item: the groups whose caps it counts towards.
    groups: tuple[Array, ...]
    group_count: int
    is_promoted: Array
    # Returns a sparse unit vector per item, whose dot products are the similarities.
    load_vectors: Callable[[], Any]
    # Caches whose entries live as long as their candidate sets.
    _promoted_candidates: WeakKeyDictionary[Candidates, Candidates] = field(
        default_factory=WeakKeyDictionary
    )
    _max_log_boosts: WeakKeyDictionary[Candidates, float] = field(default_factory=WeakKeyDictionary)

    @classmethod
    def from_conditions(
        cls, catalog: ItemCatalog, conditions: Conditions, load_vectors: Callable[[], Any]
    ) -> ItemRules:
        # An item that is not in the catalog has the index -1, which maps to an extra last element.
        row_count = len(catalog) + 1
        boosts = np.ones(row_count)
        boosts[catalog.get_indices(conditions.boosts)] = list(conditions.boosts.values())
        items = catalog.get_indices(item_id for item_id, _ in conditions.item_groups) % row_count
        groups = np.array([group for _, group in conditions.item_groups], int)
        group_count = int(groups.max(initial=0) + 1)
        entries = np.ones(len(groups)), (items, groups)
        return cls(
            np.log(np.maximum(boosts[:-1], _MIN_BOOST)),
            to_csr_arrays(sparse.csr_array(entries, (row_count, group_count))),
            group_count,
            catalog.build_mask(catalog.get_indices(conditions.promoted_ids or ())),
            load_vectors,
        )

    def get_promoted_candidates(self, candidates: Candidates) -> Candidates:
        if candidates not in self._promoted_candidates:
            mask = candidates.mask & self.is_promoted
            self._promoted_candidates[candidates] = replace(candidates, mask=mask, is_explicit=True)
        return self._promoted_candidates[candidates]

    def get_max_log_boost(self, candidates: Candidates) -> float:
        if candidates not in self._max_log_boosts:
            log_boosts = self.log_boosts[candidates.item_indices]
            self._max_log_boosts[candidates] = log_boosts.max(initial=-np.inf)
        return self._max_log_boosts[candidates]

    @cached_property
    def _vectors(self) -> tuple[Array, ...]:
        return to_csr_arrays(self.load_vectors())

    def get_kernel_arrays(self, with_vectors: bool) -> tuple[Any, ...]:
        """Return the `item_arrays` argument of `reranking_kernels.rerank_lists`."""
        # Without variety the kernel never reads the vectors, so any arrays of their type will do.
        vectors = self._vectors if with_vectors else self.groups
        return self.log_boosts, self.groups[:2], vectors


class Reranker:
    """Applies one request's rules to ranked lists."""

    def __init__(self, rules: ItemRules, candidates: Candidates, request: ListRequest) -> None:
        item_count = len(candidates.mask)
        slot_count = int(request.promote is not None) if request.slots is None else request.slots
        slot_count = min(slot_count, request.n, item_count)
        # Promoted items are ranked separately, since they may lie far down the main list.
        self.candidate_sets = [candidates]
        if slot_count:
            self.candidate_sets.append(rules.get_promoted_candidates(candidates))
        self._rules = rules
        self._request = request
        self._length = min(request.offset + request.n, item_count)
        self._settings = reranking_kernels.RerankSettings(
            page_size=request.n,
            slot_count=slot_count,
            max_per_group=request.at_most or item_count,
            max_repeats=item_count if request.max_repeats is None else request.max_repeats,
            group_count=rules.group_count,
            similarity_penalty=VARIETY_WEIGHT * request.variety,
            promoted_bit=PROMOTED,
        )

    def rerank_lists(
        self, lists: list[RankedLists], batch: Batch, is_exhaustive: bool
    ) -> tuple[RankedLists, Array]:
        """Return the reranked lists, and a mask of those that deeper input could not change.

        Args:
            lists: The ranked lists of each of `candidate_sets`.
            batch: The subjects of the lists.
            is_exhaustive: Whether `lists` contain every candidate.
        """
        main = self.candidate_sets[0]
        promoted = self.candidate_sets[-1]
        candidate_items = main.item_indices, promoted.item_indices
        max_log_boosts = (
            self._rules.get_max_log_boost(main),
            self._rules.get_max_log_boost(promoted),
        )
        item_arrays = self._rules.get_kernel_arrays(with_vectors=bool(self._request.variety))
        if isinstance(batch, UserBatch):
            seen_items = batch.seen_items
        else:
            seen_items = Interactions.create_empty(len(batch), len(main.mask))
        reranked = RankedLists.create_empty(len(batch), self._length)

        def rerank_rows(rows: slice) -> Array:
            row_seen_items = seen_items.select_users(rows)
            return reranking_kernels.rerank_lists(
                tuple(reranked.select_entries(rows)),
                (tuple(lists[0].select_entries(rows)), tuple(lists[-1].select_entries(rows))),
                is_exhaustive,
                candidate_items,
                max_log_boosts,
                item_arrays,
                (row_seen_items.starts, row_seen_items.items.astype(np.int32)),
                self._settings,
            )

        is_final = map_parallel(rerank_rows, split_range(len(batch), _LISTS_PER_TASK))
        return reranked, np.concatenate(is_final)
