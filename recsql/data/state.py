"""The state of a fitted model, in the structures that the database has tables for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recsql.data.attributes import AttributeEffects
from recsql.data.index import Index
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.kernels import Array


@dataclass(frozen=True)
class Side:
    """A bias and a vector for each user, or for each item. Both are stored as float32."""

    bias: Array | None = None
    vectors: Array | None = None


class ItemEdges(NamedTuple):
    """An item graph in CSR layout. Item i has edges to `targets[starts[i]:starts[i + 1]]`."""

    starts: Array
    targets: Array
    # Eight quantized int8 weights per edge.
    codes: Array


@dataclass(frozen=True)
class State:
    """A scorer's parameters as plain data. A scorer sets only the fields that it needs."""

    # Stored as JSON.
    settings: dict[str, Any] = field(default_factory=dict)
    users: Side = Side()
    items: Side = Side()
    # A SciPy CSR array of items × items.
    weights: Any = None
    arrays: dict[str, Array] = field(default_factory=dict)
    edges: ItemEdges | None = None
    # Loads the training set. Set only when a scorer is restored.
    training: Callable[[], Interactions] | None = None
    effects: AttributeEffects | None = None


@dataclass(frozen=True)
class RunState:
    """All data that a run stores for predictions and recommendations."""

    scorer: State
    users: Index
    items: Index
    # Each item's number of training ratings.
    support: Array
    # The biases of the baseline model, which is the fallback for unknown users and items.
    baseline_user_bias: Array
    baseline_item_bias: Array
    # Precomputed top items per user, for a scorer type that no SQL macro implements.
    shortlists: ScoredLists | None
