"""Concatenates blocks of users into one `Interactions` without a second copy in memory."""

from dataclasses import replace

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.grouping import get_entry_positions
from recsql.kernels.threads import split_csr_rows, split_range

_ROW_BATCH_SIZE = 2**20


class InteractionsBuilder:
    """Appends blocks of users to preallocated columns of `max_rows` rows."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._row_count = 0
        self._columns: dict[str, Array] = {}
        self._user_counts: list[Array] = []
        self._log_builder: InteractionsBuilder | None = None

    def add_block(self, block: Interactions) -> None:
        for name, column in block.get_columns().items():
            if name not in self._columns:
                # Pages that are never written use no physical memory.
                self._columns[name] = np.empty(self._max_rows, column.dtype)
            self._columns[name][self._row_count : self._row_count + len(block)] = column
        self._row_count += len(block)
        self._user_counts.append(block.user_counts)
        if block.log is not None:
            self._log_builder = self._log_builder or InteractionsBuilder(self._max_rows)
            self._log_builder.add_block(block.log)

    def build_interactions(
        self, user_order: Array, new_item_indices: Array, n_items: int
    ) -> Interactions:
        """Join the blocks, with the users in `user_order` and item i as `new_item_indices[i]`."""
        user_counts = np.concatenate(self._user_counts)
        source_starts = np.append(0, np.cumsum(user_counts))
        starts = np.append(0, np.cumsum(user_counts[user_order]))
        columns = {name: self._columns.pop(name)[: self._row_count] for name in list(self._columns)}
        if n_items < len(new_item_indices):
            for row_slice in split_range(self._row_count, _ROW_BATCH_SIZE):
                columns["items"][row_slice] = new_item_indices[columns["items"][row_slice]]
        if (np.diff(user_order) < 0).any():
            for name, column in columns.items():
                columns[name] = np.empty_like(column)
                for user_slice in split_csr_rows(starts, _ROW_BATCH_SIZE):
                    source_rows, _ = get_entry_positions(source_starts, user_order[user_slice])
                    row_slice = slice(starts[user_slice.start], starts[user_slice.stop])
                    columns[name][row_slice] = column[source_rows]
        log = None
        if self._log_builder is not None:
            log = self._log_builder.build_interactions(user_order, new_item_indices, n_items)
        template = Interactions.create_empty(0, n_items)
        return replace(template, starts=starts, log=log, **columns)  # type: ignore[arg-type]
