"""Stage 4: pads incomplete lists with popular items, and flags those rows as fallbacks."""

import numpy as np

from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.kernels import Array
from recsql.models.scorers import top_k
from recsql.recommend.batches import Batch, CountBatch, UserBatch
from recsql.recommend.candidates import Candidates
from recsql.recommend.ranked_lists import FALLBACK, MODEL, RankedLists


def fill_lists(lists: ScoredLists, batch: Batch, candidates: Candidates) -> RankedLists:
    """Fill the empty positions of `lists` in place, and return the lists with each row's origin."""
    origins = np.where(lists.items < 0, FALLBACK, MODEL)
    match batch:
        case UserBatch():
            _fill_user_lists(lists, batch, candidates)
        case CountBatch():
            _append_unscored(lists, candidates.most_popular.items, batch.source_items, candidates)
        case _:
            _fill_item_lists(lists, batch.source_items, candidates)
    return RankedLists(lists.items, lists.scores, origins)


def _fill_user_lists(lists: ScoredLists, batch: UserBatch, candidates: Candidates) -> None:
    """Fill empty lists by current popularity, and then all lists by overall popularity."""
    empty_rows = np.flatnonzero(lists.items[:, 0] < 0)
    if len(empty_rows) and candidates.currently_popular:
        filled_lists = lists[empty_rows]
        excluded = batch.excluded.select_users(empty_rows)
        top_k.fill_lists(filled_lists, candidates.currently_popular, candidates.mask, excluded)
        lists.set_rows(empty_rows, filled_lists)
    if _has_empty_positions(lists):
        top_k.fill_lists(lists, candidates.most_popular, candidates.mask, batch.excluded)


def _fill_item_lists(lists: ScoredLists, source_items: Array, candidates: Candidates) -> None:
    """Append the run's items by support, and then explicitly selected items that it lacks."""
    if not _has_empty_positions(lists):
        return
    items, _ = candidates.loaded_run.by_support
    if candidates.is_explicit:
        items = np.append(items, np.arange(len(items), len(candidates.mask)))
    _append_unscored(lists, items.astype(np.int32)[None], source_items, candidates)


def _append_unscored(
    lists: ScoredLists, items: Array, source_items: Array, candidates: Candidates
) -> None:
    """Fill `lists` from the one-row array `items` with NaN scores, skipping each list's source."""
    fallback_list = ScoredLists(items, np.full(items.shape, np.nan, np.float32))
    has_source = source_items >= 0
    known_sources = source_items[has_source].astype(np.int32)
    starts = np.append(0, np.cumsum(has_source))
    excluded = Interactions(starts, known_sources, known_sources, len(candidates.mask))
    top_k.fill_lists(lists, fallback_list, candidates.mask, excluded)


def _has_empty_positions(lists: ScoredLists) -> bool:
    return bool((lists.items[:, -1] < 0).any())
