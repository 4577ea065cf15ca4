"""Ranked lists as arrays, and their conversion to rows."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from recsql.common.rows import Rows
from recsql.data.index import Columns
from recsql.kernels import Array
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.request import ListRequest

# The origin of an entry is `MODEL` or `FALLBACK`, plus the bit `PROMOTED` if it fills a slot.
MODEL = np.int8(0)
FALLBACK = np.int8(1)
PROMOTED = np.int8(2)


class RankedLists(NamedTuple):
    """Arrays with one list per row, best first. A short list is padded with the item -1."""

    items: Array
    scores: Array
    origins: Array

    @classmethod
    def create_empty(cls, list_count: int, length: int) -> RankedLists:
        shape = list_count, length
        return cls(np.full(shape, -1, np.int32), np.zeros(shape, "f4"), np.zeros(shape, np.int8))

    def set_rows(self, rows: Array, lists: RankedLists) -> None:
        """Overwrite `rows` with `lists`, truncated to this width."""
        width = min(self.width, lists.width)
        for target, source in zip(self, lists, strict=True):
            target[rows, :width] = source[:, :width]

    @property
    def width(self) -> int:
        return int(self.items.shape[1])

    def select_entries(self, index: Any) -> RankedLists:
        """Apply the NumPy index expression `index` to each array."""
        return RankedLists(self.items[index], self.scores[index], self.origins[index])


def to_columns(
    lists: RankedLists, catalog: ItemCatalog, request: ListRequest, score_column: str
) -> tuple[Array, Columns]:
    """Flatten `lists`. Return each row's list index, and the same columns as the macros."""
    list_indices, positions = np.nonzero(lists.items >= 0)
    items, scores, origins = lists.select_entries((list_indices, positions))
    columns = {
        "rank": positions + request.offset + 1,
        "item_id": catalog.ids[items],
        "title": catalog.titles[items],
        score_column: scores.astype(np.float64),
        "is_fallback": origins & FALLBACK > 0,
    }
    if request.promote is not None:
        columns["is_promoted"] = origins & PROMOTED > 0
    return list_indices, columns


def split_by_list(list_indices: Array, columns: Columns, list_count: int) -> list[Rows]:
    """Split the output of `to_columns` into one `Rows` per list."""
    rows = Rows.from_arrays(columns)
    boundaries = np.searchsorted(list_indices, np.arange(list_count + 1)).tolist()
    return [Rows(rows.columns, rows.values[start:end]) for start, end in pairwise(boundaries)]


def to_stored_columns(lists: RankedLists, catalog: ItemCatalog, user_keys: Array) -> Columns:
    """Flatten `lists` into the columns of `_store.recommendations`."""
    list_indices, positions = np.nonzero(lists.items >= 0)
    items, scores, origins = lists.select_entries((list_indices, positions))
    return {
        "user_key": user_keys[list_indices],
        "rank": (positions + 1).astype(np.int32),
        "item_key": catalog.items.keys[items],
        "score": scores,
        "is_fallback": origins & FALLBACK > 0,
    }
