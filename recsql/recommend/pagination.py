"""Stage 6: selects a page, so that consecutive pages neither repeat nor skip an item.

Past its stable depth, a scorer may find better items than those above. They must not push others
onto an earlier page, so lists are deepened in fixed steps, and each step only appends.
"""

import numpy as np

from recsql.recommend.ranked_lists import RankedLists
from recsql.recommend.request import ListRequest

DEPTH_GROWTH = 4
_MIN_RERANKING_DEPTH = 64


def get_initial_depth(request: ListRequest, stable_depth: float) -> int:
    """Return the depth of the first pass. `stable_depth` is infinite for most scorers."""
    page_end = request.offset + request.n
    if not request.has_rules:
        return page_end if page_end <= stable_depth else max(int(stable_depth), request.n)
    # A scorer with a stable depth scores that many items anyway.
    if np.isfinite(stable_depth):
        return int(stable_depth)
    return max(_MIN_RERANKING_DEPTH, 2 * page_end)


def extend_lists(lists: RankedLists, deeper_lists: RankedLists) -> RankedLists:
    """Append to each of `lists` the items of `deeper_lists` that it lacks."""
    merged = RankedLists(*(np.hstack(pair) for pair in zip(lists, deeper_lists, strict=True)))
    rows = np.arange(len(merged.items))[:, None]
    pair_keys = (rows << 32) + merged.items
    width = lists.width
    is_dropped = merged.items < 0
    is_dropped[:, width:] |= np.isin(pair_keys[:, width:], pair_keys[:, :width])
    merged.items[is_dropped] = -1
    columns = np.argsort(is_dropped, axis=1, kind="stable")[:, : deeper_lists.width]
    return merged.select_entries((rows, columns))


def get_page(lists: RankedLists, request: ListRequest) -> RankedLists:
    """Return rows `offset` to `offset + n` of each ranked list."""
    return lists.select_entries(np.s_[:, request.offset : request.offset + request.n])
