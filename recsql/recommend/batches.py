"""The pipeline's input: the subjects of the lists, with one row for each list."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.kernels import Array

# Item indices, and a score for each.
type ItemScores = tuple[Array, Array]


@dataclass(frozen=True)
class UserBatch:
    """Users with their histories, for whom a run scores the candidates."""

    users: Users
    # The items on which each user has a rating or a goal event. `max_repeats` counts these.
    seen_items: Interactions
    excluded: Interactions

    @classmethod
    def from_histories(
        cls, users: Users, seen_items: Interactions, blocked_items: Interactions, repeats: bool
    ) -> UserBatch:
        """Exclude `blocked_items` and, unless `repeats` is true, `seen_items`."""
        excluded = blocked_items if repeats else _merge_pairs(seen_items, blocked_items)
        return cls(users, seen_items, excluded)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | Array) -> UserBatch:
        seen_items = self.seen_items.select_users(rows)
        return UserBatch(self.users[rows], seen_items, self.excluded.select_users(rows))


@dataclass(frozen=True)
class ItemBatch:
    """Source items, for which a run finds similar items."""

    # Catalog indices, or -1 for no item.
    source_items: Array

    def __len__(self) -> int:
        return len(self.source_items)

    def __getitem__(self, rows: slice | Array) -> ItemBatch:
        return replace(self, source_items=self.source_items[rows])


@dataclass(frozen=True)
class CountBatch(ItemBatch):
    """Source items whose scores are computed from event counts, without a run."""

    compute_scores: Callable[[int], ItemScores]


type Batch = UserBatch | ItemBatch


def _merge_pairs(first: Interactions, second: Interactions) -> Interactions:
    if not len(second):
        return first
    users = np.concatenate([first.users, second.users])
    items = np.concatenate([first.items, second.items])
    shape = first.n_users, first.n_items
    return Interactions.from_rows(users, items, np.ones(len(items)), shape)
