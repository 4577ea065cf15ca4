"""The in-memory catalog: the items that lists may contain."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from recsql.data.index import Index
from recsql.kernels import Array
from recsql.recommend.loaded_run import LoadedRun
from recsql.store.engine.session import Session


@dataclass(frozen=True)
class ItemCatalog:
    """Arrays with one element per item.

    The run's items come first and keep their indices. The other items follow in id order.
    """

    items: Index
    user_counts: Array
    # Item indices by descending `user_counts`, with ties in id order.
    popularity_order: Array
    # False for a retired item.
    is_listed: Array
    ids: Array = field(default_factory=lambda: np.zeros(0, object))
    titles: Array = field(default_factory=lambda: np.zeros(0, object))
    # The item keys of each genre.
    genres: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def load(cls, session: Session, run_items: Index) -> ItemCatalog:
        columns = session.fetch_arrays("recommend/items")
        items = run_items.append_keys(columns["item_key"])
        rows = Index(columns["item_key"]).get_indices(items.keys)
        user_counts = columns["n_ratings"][rows]
        titles = columns["title"][rows]
        genres = session.fetch_arrays(
            "select genre, list(item_key) as item_keys from _store.items, unnest(genres) t(genre) "
            "group by genre order by genre"
        )
        return cls(
            items,
            user_counts,
            np.lexsort((rows, -user_counts)).astype(np.int32),
            columns["is_listed"][rows],
            columns["item_id"][rows],
            np.where(np.ma.getmaskarray(titles), None, np.ma.getdata(titles)),  # type: ignore
            dict(zip(genres["genre"], genres["item_keys"], strict=True)),
        )

    @classmethod
    def from_training_set(cls, loaded_run: LoadedRun, is_listed: Array) -> ItemCatalog:
        """Use only the training set's items and counts, so that no test data leaks into lists."""
        popularity_order, _ = loaded_run.by_support
        return cls(loaded_run.items, loaded_run.support, popularity_order, is_listed)

    def __len__(self) -> int:
        return len(self.items)

    def get_indices(self, item_ids: Iterable[str]) -> Array:
        """Return the catalog index of each id, or -1 for an unknown id."""
        return np.array([self._indices_by_id.get(item_id, -1) for item_id in item_ids], np.int32)

    def build_mask(self, indices: Array) -> Array:
        """Return a mask over the catalog that is true at `indices`. -1 is ignored."""
        mask = np.zeros(len(self) + 1, bool)
        mask[indices] = True
        return mask[:-1]

    @cached_property
    def popularity_ranks(self) -> Array:
        return np.argsort(self.popularity_order)

    @cached_property
    def titles_by_id(self) -> dict[str, str | None]:
        return dict(zip(self.ids, self.titles, strict=True))

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        return {item_id: index for index, item_id in enumerate(self.ids)}
