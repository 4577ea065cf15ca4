"""Stage 3: scores candidates, for users' lists, similar items and rating predictions."""

import numpy as np

from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.scorers.top_k import TopKRequest, fill_lists, insert_item
from recsql.recommend.batches import Batch, CountBatch, UserBatch
from recsql.recommend.candidates import Candidates
from recsql.recommend.loaded_run import LoadedRun

# A run's shortlists have about this many rows in total, within the limits on their depth.
_TARGET_SHORTLIST_ROWS = 150_000
_MIN_SHORTLIST_DEPTH = 100
_MAX_SHORTLIST_DEPTH = 2000
_SOURCE_BATCH_SIZE = 32


def score_candidates(batch: Batch, candidates: Candidates, depth: int) -> ScoredLists:
    """Return the `depth` best candidates of each list, or as many as have a score."""
    match batch:
        case UserBatch():
            return _score_for_users(batch, depth, candidates)
        case CountBatch():
            return _score_by_counts(batch, depth, candidates)
        case _:
            return find_similar_items(batch.source_items, depth, candidates)


def get_stable_depth(batch: Batch, candidates: Candidates) -> float:
    """Return the depth up to which a shorter list is a prefix of a longer one."""
    return candidates.loaded_run.scorer.stable_depth if isinstance(batch, UserBatch) else np.inf


def _score_by_counts(batch: CountBatch, depth: int, candidates: Candidates) -> ScoredLists:
    """Rank the candidates that have a positive score, breaking ties by popularity."""
    lists = ScoredLists.create_empty(len(batch), depth)
    for row, source_item in enumerate(batch.source_items):
        items, scores = batch.compute_scores(source_item)
        is_listed = candidates.mask[items] & (scores > 0)
        items = items[is_listed]
        scores = scores[is_listed]
        order = np.lexsort((candidates.catalog.popularity_ranks[items], -scores))[:depth]
        lists.items[row, : len(order)] = items[order]
        lists.scores[row, : len(order)] = scores[order]
    return lists


def _score_for_users(batch: UserBatch, depth: int, candidates: Candidates) -> ScoredLists:
    """Return each user's top items. The list is empty for a user that the scorer cannot score."""
    loaded_run = candidates.loaded_run
    lists = ScoredLists.create_empty(len(batch), depth)
    rows = np.flatnonzero(loaded_run.scorer.can_score(batch.users))
    if not len(rows):
        return lists
    scorable = batch if len(rows) == len(batch) else batch[rows]
    if loaded_run.scorer.is_ranked_in_sql:
        top_k_request = TopKRequest(depth, candidates.tiers, scorable.excluded)
        top_items = loaded_run.scorer.select_top_k(scorable.users, top_k_request)
    else:
        # The macros can only filter a stored shortlist, and both backends must return equal rows.
        top_items = ScoredLists.create_empty(len(rows), depth)
        shortlists = get_shortlists(loaded_run, scorable.users)
        fill_lists(top_items, shortlists, candidates.mask, scorable.excluded)
    lists.set_rows(rows, top_items)
    return lists


def get_shortlists(loaded_run: LoadedRun, users: Users, min_depth: int = 0) -> ScoredLists:
    """Return each user's unfiltered top items: the stored ones if valid, else computed ones."""
    stored_lists = loaded_run.shortlists
    item_count = len(loaded_run.items)
    depth = min(max(min_depth, compute_shortlist_depth(len(loaded_run.users))), item_count)
    stored_depth = stored_lists.items.shape[1] if stored_lists else 0
    lists = ScoredLists.create_empty(len(users), max(depth, stored_depth))
    is_stored = users.is_unchanged & (stored_lists is not None)
    if stored_lists is not None:
        lists.set_rows(np.flatnonzero(is_stored), stored_lists[users.training_indices[is_stored]])
    missing_rows = np.flatnonzero(~is_stored & loaded_run.scorer.can_score(users))
    if len(missing_rows):
        missing_users = users[missing_rows]
        if loaded_run.repeats:
            excluded = Interactions.create_empty(len(missing_users), item_count)
        else:
            excluded = missing_users.histories.goal_pairs
        top_k_request = TopKRequest(depth, loaded_run.tiers, excluded)
        lists.set_rows(missing_rows, loaded_run.scorer.select_top_k(missing_users, top_k_request))
    return lists


def compute_shortlist_depth(user_count: int) -> int:
    depth = _TARGET_SHORTLIST_ROWS // max(user_count, 1)
    return min(max(_MIN_SHORTLIST_DEPTH, depth), _MAX_SHORTLIST_DEPTH)


def find_similar_items(source_items: Array, depth: int, candidates: Candidates) -> ScoredLists:
    """Return the `depth` most similar candidates of each source, breaking ties by support.

    `source_items` are catalog indices, or -1 for an unknown item.
    """
    loaded_run = candidates.loaded_run
    # The kernel breaks ties by index, so items are renumbered by their support rank.
    support_order, support_ranks = loaded_run.by_support
    lists = ScoredLists.create_empty(len(source_items), depth)
    known_rows = np.flatnonzero((source_items >= 0) & (source_items < len(support_order)))
    tiers = candidates.tiers[support_order]

    def rank_rows(row_slice: slice) -> None:
        rows = known_rows[row_slice]
        matrix = loaded_run.scorer.compute_similarities(source_items[rows], loaded_run.support)
        similarities = (
            matrix.indptr.astype(np.int64),
            support_ranks[matrix.indices],
            matrix.data.astype("f4"),
        )
        source_ranks = support_ranks[source_items[rows]]
        _insert_similar_items(lists.items, lists.scores, rows, source_ranks, similarities, tiers)

    map_parallel(rank_rows, split_range(len(known_rows), _SOURCE_BATCH_SIZE))
    lists.items[:] = np.where(lists.items < 0, -1, support_order[lists.items])
    return lists


@compile_kernel
def _insert_similar_items(
    items: Array,
    scores: Array,
    rows: Array,
    source_items: Array,
    similarities: tuple[Array, ...],
    tiers: Array,
) -> None:
    """Write the top entries of each CSR row of `similarities` to `rows` of the lists."""
    starts, targets, values = similarities
    for source, row in enumerate(rows):
        length = 0
        for entry in range(starts[source], starts[source + 1]):
            target = targets[entry]
            if tiers[target] and target != source_items[source] and np.isfinite(values[entry]):
                length = insert_item(items, scores, row, length, target, values[entry], tiers)


def predict_ratings(
    loaded_run: LoadedRun, users: Users, rows: Array, items: Array
) -> tuple[Array, Array]:
    """Return the rating of each pair of `users[rows]` and `items`, and a mask of the fallbacks.

    `items` are indices into the run's items, or -1 for an unknown item.
    """
    is_scorable = loaded_run.scorer.can_score(users)[rows] & (items >= 0)
    scores = np.full(len(rows), -np.inf)
    scores[is_scorable] = loaded_run.scorer.score_pairs(
        users, rows[is_scorable], items[is_scorable]
    )
    is_fallback = ~np.isfinite(scores)
    baseline = loaded_run.baseline
    user_bias = baseline.compute_user_state(users).bias
    assert user_bias is not None
    # The index -1 selects the appended 0.
    item_bias = np.append(baseline.item_bias, 0.0)[items[is_fallback]]
    scores[is_fallback] = baseline.intercept + item_bias + user_bias[rows[is_fallback]]
    if loaded_run.is_clipped:
        scores = np.clip(scores, *loaded_run.scale)
    return scores, is_fallback
