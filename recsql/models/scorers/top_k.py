"""Selects each user's top n items, ordered by tier, then score, then item index."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recsql.common.progress import track_progress
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.kernels import Array
from recsql.kernels.compiler import compile_inline, compile_kernel
from recsql.kernels.simd import LANES, broadcast_scalar, has_lane_at_least, load_lanes
from recsql.kernels.threads import map_parallel, split_range

_SCORES_PER_BLOCK = 2**21
_MIN_USERS_PER_BLOCK = 16
# Insertion takes about n² steps for a list of length n, so long lists use a full sort. Its cost
# is modeled as this many insertion steps per item, for at least the minimum number of items.
_SORT_COST_PER_ITEM = 100
_MIN_SORT_ITEM_COUNT = 1000


@dataclass(frozen=True)
class TopKRequest:
    """The list length and the item filters for a batch of users."""

    n: int
    # An int8 per item. Higher tiers rank first, and items of tier 0 are excluded.
    tiers: Array
    # The items to exclude for each user.
    excluded: Interactions

    def __getitem__(self, user_indices: slice | Array) -> TopKRequest:
        return replace(self, excluded=self.excluded.select_users(user_indices))

    def create_empty_lists(self) -> ScoredLists:
        return ScoredLists.create_empty(self.excluded.n_users, self.n)


def rank_user_blocks(
    score_users: Callable[[slice], Array], request: TopKRequest, block_size: int | None = None
) -> ScoredLists:
    """Compute top-n lists in blocks of `block_size` users, which `score_users` scores in full."""
    n_items = len(request.tiers)
    block_size = block_size or max(_SCORES_PER_BLOCK // n_items, _MIN_USERS_PER_BLOCK)
    should_sort = request.n**2 > _SORT_COST_PER_ITEM * max(n_items, _MIN_SORT_ITEM_COUNT)
    lists = request.create_empty_lists()
    user_slices = split_range(len(lists.items), block_size)
    with track_progress("Ranking items", len(user_slices)) as advance_progress:

        def rank_block(user_slice: slice) -> None:
            scores = score_users(user_slice)
            if should_sort:
                _sort_block(lists[user_slice], scores, request[user_slice])
            else:
                _merge_block(lists[user_slice], scores, 0, request[user_slice])
            advance_progress(1)

        map_parallel(rank_block, user_slices)
    return lists


def rank_item_blocks(
    score_items: Callable[[slice], Array], block_size: int, request: TopKRequest
) -> ScoredLists:
    """Compute top-n lists in blocks of `block_size` items, which `score_items` scores in full."""
    lists = request.create_empty_lists()
    lock = threading.Lock()
    item_slices = split_range(len(request.tiers), block_size)
    with track_progress("Ranking items", len(item_slices)) as advance_progress:

        def rank_block(item_slice: slice) -> None:
            scores = score_items(item_slice)
            with lock:
                _merge_block(lists, scores, item_slice.start, request)
            advance_progress(1)

        map_parallel(rank_block, item_slices)
    return lists


def sort_items(scores: Array, tiers: Array) -> Array:
    """Return the indices of the items outside tier 0 in rank order, for one vector of `scores`."""
    order = np.lexsort((-scores, -tiers))
    return order[: np.count_nonzero(tiers)].astype(np.int32)


def fill_lists(
    lists: ScoredLists, candidates: ScoredLists, is_allowed: Array, excluded: Interactions
) -> None:
    """Append `candidates` to the incomplete `lists`, in place and without duplicates.

    Args:
        lists: The lists to fill.
        candidates: One row per user, or a single row for all users.
        is_allowed: A mask of the items that may be appended.
        excluded: The items to exclude for each user.
    """
    exclusions = (excluded.starts, excluded.items)
    _append_candidates(
        lists.items, lists.scores, candidates.items, candidates.scores, is_allowed, exclusions
    )


def _sort_block(lists: ScoredLists, scores: Array, request: TopKRequest) -> None:
    for user, user_scores in enumerate(np.asarray(scores, np.float32)):
        tiers = request.tiers * (user_scores > -np.inf)
        excluded_items = request.excluded.items[request.excluded.get_user_slice(user)]
        tiers[excluded_items[excluded_items < len(tiers)]] = 0
        top_items = sort_items(user_scores, tiers)[: request.n]
        lists.items[user, : len(top_items)] = top_items
        lists.scores[user, : len(top_items)] = user_scores[top_items]


def _merge_block(lists: ScoredLists, scores: Array, first_item: int, request: TopKRequest) -> None:
    merge_scores(
        (lists.items, lists.scores, lists.lengths),
        np.ascontiguousarray(scores, np.float32),
        first_item,
        (request.excluded.starts, request.excluded.items),
        request.tiers,
        request.tiers.max(),
    )


@compile_kernel
def merge_scores(
    lists: tuple[Array, Array, Array],
    block_scores: Array,
    first_item: int,
    exclusions: tuple[Array, Array],
    tiers: Array,
    max_tier: int,
) -> None:
    """Merge `block_scores`, whose column 0 is item `first_item`, into the top-n `lists`."""
    items, scores, lengths = lists
    excluded_starts, excluded_items = exclusions
    max_length = items.shape[1]
    block_width = block_scores.shape[1]
    for user in range(len(block_scores)):
        user_scores = block_scores[user]
        length = lengths[user]
        excluded_index = excluded_starts[user]
        excluded_end = excluded_starts[user + 1]
        threshold = np.finfo(np.float32).min
        for start in range(0, block_width, LANES):
            if start + LANES <= block_width and not has_lane_at_least(
                load_lanes(block_scores, user, start), broadcast_scalar(threshold)
            ):
                continue
            # Once the list is full of top-tier items, its last score lets most vectors be skipped.
            if length == max_length and tiers[items[user, max_length - 1]] == max_tier:
                threshold = scores[user, max_length - 1]
            for column in range(start, min(start + LANES, block_width)):
                item = first_item + column
                score = user_scores[column]
                if not (score >= threshold and tiers[item]):
                    continue
                while excluded_index < excluded_end and excluded_items[excluded_index] < item:
                    excluded_index += 1
                if excluded_index == excluded_end or excluded_items[excluded_index] != item:
                    length = insert_item(items, scores, user, length, item, score, tiers)


@compile_inline
def insert_item(
    items: Array, scores: Array, row: int, length: int, item: int, score: float, tiers: Array
) -> int:
    """Insert `item` into the sorted list `row` if it is in the top n. Return the new length."""
    max_length = items.shape[1]
    position = length
    while position and _is_ranked_higher(
        item, score, items[row, position - 1], scores[row, position - 1], tiers
    ):
        position -= 1
        if position + 1 < max_length:
            items[row, position + 1] = items[row, position]
            scores[row, position + 1] = scores[row, position]
    if position < max_length:
        items[row, position] = item
        scores[row, position] = score
    return min(length + 1, max_length)


@compile_inline
def _is_ranked_higher(
    item: int, score: float, other_item: int, other_score: float, tiers: Array
) -> bool:
    if tiers[item] != tiers[other_item]:
        return bool(tiers[item] > tiers[other_item])
    return score > other_score or (score == other_score and item < other_item)


@compile_kernel
def _append_candidates(
    items: Array,
    scores: Array,
    candidate_items: Array,
    candidate_scores: Array,
    is_allowed: Array,
    exclusions: tuple[Array, Array],
) -> None:
    excluded_starts, excluded_items = exclusions
    max_length = items.shape[1]
    # For each item, the last user who excluded it. This avoids clearing a mask for each user.
    last_excluding_user = np.full(len(is_allowed), -1, np.int32)
    for user in range(len(items)):
        if items[user, max_length - 1] >= 0:
            continue
        length = 0
        candidate_row = min(user, len(candidate_items) - 1)
        while items[user, length] >= 0:
            last_excluding_user[items[user, length]] = user
            length += 1
        for entry in range(excluded_starts[user], excluded_starts[user + 1]):
            if excluded_items[entry] < len(last_excluding_user):
                last_excluding_user[excluded_items[entry]] = user
        for column in range(candidate_items.shape[1]):
            item = candidate_items[candidate_row, column]
            if item < 0 or length == max_length:
                break
            if is_allowed[item] and last_excluding_user[item] != user:
                items[user, length] = item
                scores[user, length] = candidate_scores[candidate_row, column]
                length += 1
