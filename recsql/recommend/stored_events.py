"""Users' stored events in memory, as flat columns that are fast to load and to extend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from recsql.data.index import Columns, Index
from recsql.kernels import Array
from recsql.kernels.grouping import get_entry_positions, group_rows
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import datasets, event_log, run_state
from recsql.store.engine import sql_template
from recsql.store.engine.session import Session
from recsql.store.runs import RunRecord

_NEGATIVE_ITEMS_QUERY = (
    "select user_key, item_key from _store.events "
    "where weight < 0 and superseded_in is null and user_key in (from $requested)"
)


class RowsByUser(NamedTuple):
    """Columns that are grouped by user, with the offset at which each user's rows start."""

    starts: Array
    columns: Columns

    @classmethod
    def from_columns(cls, columns: Columns, users: Index) -> RowsByUser:
        """Group `columns`, which is consumed. An extra last user has no rows."""
        user_indices = users.get_indices(columns.pop("user_key"))
        if (user_indices[1:] < user_indices[:-1]).any():
            starts, order = group_rows(user_indices, len(users) + 1)
            return cls(starts, {name: columns.pop(name)[order] for name in list(columns)})
        starts = np.searchsorted(user_indices, np.arange(len(users) + 2, dtype=np.int32))
        return cls(starts, columns)

    def select_users(self, user_indices: Array) -> Columns:
        """Return these users' rows, with the position in `user_indices` as `user_key`."""
        positions, row_counts = get_entry_positions(self.starts, user_indices)
        user_positions = np.repeat(np.arange(len(user_indices), dtype=np.int32), row_counts)
        columns = {name: column[positions] for name, column in self.columns.items()}
        return {"user_key": user_positions} | columns


@dataclass(frozen=True)
class StoredEvents:
    """The events of a set of users. The index after the last user stands for any other user."""

    indices_by_user_id: dict[str | None, int]
    # The scorer's input.
    history: RowsByUser
    seen_items: RowsByUser
    # Items that were disliked or fully returned.
    negative_items: RowsByUser
    training_indices: Array
    is_unchanged: Array

    @classmethod
    def load(
        cls, session: Session, run: RunRecord, loaded_run: LoadedRun, user_columns: Columns
    ) -> StoredEvents:
        """Load the events of `user_columns`, which has `user_id` and `user_key`."""
        users = Index(user_columns["user_key"])
        frame = run_state.to_frame({"user_key": users.keys})

        def load_rows(query: str) -> RowsByUser:
            return RowsByUser.from_columns(session.fetch_arrays(query, requested=frame), users)

        history, training_indices, is_unchanged = load_histories(session, run, loaded_run, users)
        return cls(
            {user_id: index for index, user_id in enumerate(user_columns["user_id"])},
            RowsByUser.from_columns(history, users),
            load_rows("recommend/seen_items"),
            load_rows(_NEGATIVE_ITEMS_QUERY),
            np.append(training_indices, -1),
            np.append(is_unchanged, False),
        )


def load_histories(
    session: Session, run: RunRecord, loaded_run: LoadedRun, users: Index
) -> tuple[Columns, Array, Array]:
    """Load each user's training events, or their current events if they changed after the fit.

    Returns:
        The event columns, each user's index in the run or -1, and a mask of the run's users
        whose history is unchanged.
    """
    log = event_log.load_event_log(session)
    is_changed = np.zeros(len(users), bool)
    if log.batch > run.batch and len(users):
        changed_users = session.fetch_arrays(
            "recommend/changed_users", run_id=run.run_id, batch=run.batch
        )
        is_changed = np.isin(users.keys, changed_users["user_key"])
    events = sql_template.SqlQuery(
        "recommend/histories",
        requested=run_state.to_frame({"user_key": users.keys, "is_changed": is_changed}),
        split_id=run.split_id,
        batch=run.batch,
        latest_batch=log.batch,
    )
    training_indices = loaded_run.users.get_indices(users.keys)
    columns = datasets.fetch_event_columns(session, events, log.is_implicit, True, run.funnel)
    return columns, training_indices, (training_indices >= 0) & ~is_changed


class EventSelection:
    """The rows of `user_ids`, each from the last of `segments` that contains the user."""

    def __init__(self, segments: Sequence[StoredEvents], user_ids: Sequence[str | None]) -> None:
        self._segment_indices: list[tuple[StoredEvents, Array]] = []
        self.training_indices = np.full(len(user_ids), -1)
        self.is_unchanged = np.zeros(len(user_ids), bool)
        is_unresolved = np.ones(len(user_ids), bool)
        for segment in reversed(segments):
            missing_index = len(segment.indices_by_user_id)
            indices = np.array(
                [segment.indices_by_user_id.get(user_id, missing_index) for user_id in user_ids],
                int,
            )
            is_in_segment = is_unresolved & (indices < missing_index)
            if is_in_segment.any() or segment is segments[0]:
                indices[~is_in_segment] = missing_index
                is_unresolved &= ~is_in_segment
                self._segment_indices.append((segment, indices))
                self.training_indices = np.maximum(
                    self.training_indices, segment.training_indices[indices]
                )
                self.is_unchanged |= segment.is_unchanged[indices]

    def get_rows(self, table: Literal["history", "seen_items", "negative_items"]) -> Columns:
        """Return the selected rows of `table`, with the position in `user_ids` as `user_key`."""
        parts = [
            getattr(segment, table).select_users(indices)
            for segment, indices in self._segment_indices
        ]
        return concatenate_columns(parts)


def concatenate_columns(parts: Sequence[Columns]) -> Columns:
    """Concatenate the rows of `parts`, with the columns and dtypes of the first part."""
    if len(parts) == 1:
        return parts[0]
    return {
        name: np.concatenate([part[name] for part in parts], dtype=column.dtype, casting="unsafe")
        for name, column in parts[0].items()
    }
