"""Maps the database's user and item keys to a model's array indices."""

import numpy as np

from recsql.kernels import Array

Columns = dict[str, Array]


class Index:
    """A bidirectional mapping in which index i corresponds to `keys[i]`."""

    def __init__(self, keys: Array) -> None:
        self.keys = np.asarray(keys, np.int32)
        # The last element is a sentinel to which all larger keys are clipped.
        self._index_by_key = np.full(self.keys.max(initial=0) + 2, -1, np.int32)
        self._index_by_key[self.keys] = np.arange(len(keys))

    @classmethod
    def from_present_keys(cls, ordered_keys: Array, present_keys: Array) -> Index:
        """Index the elements of `ordered_keys` that occur in `present_keys`, in that order."""
        is_present = np.zeros(ordered_keys.max(initial=0) + 1, bool)
        is_present[present_keys] = True
        return cls(ordered_keys[is_present[ordered_keys]])

    def __len__(self) -> int:
        return len(self.keys)

    def get_indices(self, keys: Array) -> Array:
        """Return the index of each key, or -1 for an unknown key."""
        indices: Array = self._index_by_key.take(keys, mode="clip")
        return indices

    def append_keys(self, keys: Array) -> Index:
        """Return a copy with the unknown `keys` appended. `keys` must be distinct."""
        return Index(np.append(self.keys, keys[self.get_indices(keys) < 0]))
