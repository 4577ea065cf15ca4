"""A batch of users to score: their histories, and their indices in the fitted model."""

from dataclasses import dataclass, field

import numpy as np

from recsql.data.attributes import select_attribute_rows
from recsql.data.index import Columns
from recsql.data.interactions import Interactions
from recsql.kernels import Array


@dataclass(frozen=True)
class Users:
    # Items have the indices of the fitted model.
    histories: Interactions
    # Each user's index in the training set, or -1 for a new user.
    training_indices: Array
    # Whether the history equals the training history, so that the stored vector is still valid.
    is_unchanged: Array
    # Columns by attribute name, in the format that `data/attributes.py` describes.
    attributes: Columns = field(default_factory=dict)

    @classmethod
    def from_histories(cls, histories: Interactions, attributes: Columns | None = None) -> Users:
        training_indices = np.full(histories.n_users, -1)
        return cls(histories, training_indices, training_indices >= 0, attributes or {})

    @classmethod
    def from_training(cls, training: Interactions, n_cold_users: int = 0) -> Users:
        """Return the training users, followed by `n_cold_users` users with no history."""
        training_indices = np.append(np.arange(training.n_users), np.full(n_cold_users, -1))
        return cls(
            training.pad_users(len(training_indices)), training_indices, training_indices >= 0
        )

    def __len__(self) -> int:
        return len(self.training_indices)

    def __getitem__(self, user_indices: slice | Array) -> Users:
        return Users(
            self.histories.select_users(user_indices),
            self.training_indices[user_indices],
            self.is_unchanged[user_indices],
            select_attribute_rows(self.attributes, user_indices),
        )
