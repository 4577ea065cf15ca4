"""Top-n lists for a batch of users."""

from dataclasses import dataclass

import numpy as np

from recsql.kernels import Array


@dataclass(frozen=True)
class ScoredLists:
    """One row of items and scores per user, in rank order. Short lists are padded with item -1."""

    items: Array
    scores: Array

    @classmethod
    def create_empty(cls, n_users: int, list_length: int) -> ScoredLists:
        shape = (n_users, list_length)
        return cls(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))

    @property
    def lengths(self) -> Array:
        item_counts: Array = (self.items >= 0).sum(axis=1)
        return item_counts

    def get_entry_indices(self) -> tuple[Array, ...]:
        """Return the row indices and the column indices of all entries except padding."""
        return np.nonzero(self.items >= 0)

    def set_rows(self, row_indices: slice | Array, source: ScoredLists) -> None:
        """Copy `source` into the rows at `row_indices`, truncated to the smaller width."""
        width = min(self.items.shape[1], source.items.shape[1])
        self.items[row_indices, :width] = source.items[:, :width]
        self.scores[row_indices, :width] = source.scores[:, :width]

    def __getitem__(self, row_indices: slice | Array) -> ScoredLists:
        return ScoredLists(self.items[row_indices], self.scores[row_indices])
