"""The recommendation pipeline: histories, candidates, scoring, fallback, reranking, pagination."""

from typing import NamedTuple

import numpy as np

from recsql.kernels import Array
from recsql.kernels.threads import split_range
from recsql.recommend import fallback, pagination, scoring
from recsql.recommend.batches import Batch
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.ranked_lists import RankedLists
from recsql.recommend.request import ListRequest

# Bounds the memory of one pass: its number of lists times its depth.
_MAX_ENTRIES_PER_PASS = 2**21


class _Pass(NamedTuple):
    """Rows of the batch to rank to `depth`."""

    rows: Array
    depth: int
    # The previous pass's lists of these rows, one for each candidate set.
    previous_lists: list[RankedLists]


def run_pipeline(
    batch: Batch, request: ListRequest, candidate_cache: CandidateCache
) -> RankedLists:
    """Return the requested page of each list in `batch`. A single request is a batch of one.

    Args:
        batch: The output of the history stage. Callers run that stage, since serving reads stored
            and live events (`history_loader.py`) whereas evaluation reads a training set.
        request: The filters, rules and page, which all the lists share.
        candidate_cache: The catalog and the run to rank with.
    """
    candidates = candidate_cache.get_candidates(request)
    reranker = candidate_cache.create_reranker(request, candidates)
    item_count = len(candidates.mask)
    length = min(request.offset + request.n, item_count)
    depth = pagination.get_initial_depth(request, scoring.get_stable_depth(batch, candidates))

    final_lists = RankedLists.create_empty(len(batch), length)
    passes = _plan_passes(np.arange(len(batch)), depth, [], item_count)
    while passes:
        rows, depth, previous_lists = passes.pop()
        subset = batch if len(rows) == len(batch) else batch[rows]
        lists = []
        for candidate_set in reranker.candidate_sets if reranker else [candidates]:
            scored_lists = scoring.score_candidates(subset, candidate_set, min(depth, item_count))
            lists.append(fallback.fill_lists(scored_lists, subset, candidate_set))
        if previous_lists:
            lists = list(map(pagination.extend_lists, previous_lists, lists, strict=True))

        if reranker:
            result_lists, is_final = reranker.rerank_lists(lists, subset, depth >= item_count)
        else:
            result_lists = lists[0]
            is_final = np.full(len(rows), depth >= request.offset + request.n or depth > item_count)
        final_lists.set_rows(rows, result_lists)

        # A later page, or a rule that skips many items, needs deeper lists.
        pending_rows = np.flatnonzero(~is_final)
        if len(pending_rows):
            pending_lists = [ranked_lists.select_entries(pending_rows) for ranked_lists in lists]
            next_depth = depth * pagination.DEPTH_GROWTH
            passes += _plan_passes(rows[pending_rows], next_depth, pending_lists, item_count)
    return pagination.get_page(final_lists, request)


def _plan_passes(
    rows: Array, depth: int, previous_lists: list[RankedLists], item_count: int
) -> list[_Pass]:
    rows_per_pass = 1 + _MAX_ENTRIES_PER_PASS // max(min(depth, item_count), 1)
    return [
        _Pass(rows[row_slice], depth, [lists.select_entries(row_slice) for lists in previous_lists])
        for row_slice in split_range(len(rows), rows_per_pass)
    ]
