"""The names of blend's features.

A run stores the names of the features that it was fitted with, and both Python and the macros look
up its weights by name. So a released name must not change. To add a feature, name it here or in
`item_features.py`, and compute it.
"""

from collections.abc import Collection, Sequence

import numpy as np

from recsql.common.scoring_constants import EDGE_TYPES, WEIGHTINGS
from recsql.data.interactions import N_STAGES
from recsql.kernels import Array

# A signal is the weight of one edge type to the candidate, summed over a history in one weighting.
SIGNALS = tuple(f"{weighting}.{edge_type}" for weighting in WEIGHTINGS for edge_type in EDGE_TYPES)
# The frequency, recency and weight of the user's events on the candidate itself.
PAIR_FEATURES = (
    "own.recent",
    "own.longer",
    "own.occasions",
    "own.share",
    "own.recency",
    "own.amount",
)
# Only with a goal: the count and recency of those events at each funnel stage.
FUNNEL_FEATURES = tuple(
    f"own.{statistic}_{stage}" for statistic in ("count", "recency") for stage in range(N_STAGES)
)
USER_FEATURES = "user.last_time", "user.items", "user.moments", "user.last_items", "user.repeats"

N_EDGE_TYPES = len(EDGE_TYPES)
N_SIGNALS = len(SIGNALS)


def list_feature_names(item_feature_names: Collection[str], has_goal: bool) -> list[str]:
    """Return the names of all features, in column order.

    Each item feature that is a time gets a gap feature: the user's last event time minus that time.
    """
    funnel_names = FUNNEL_FEATURES if has_goal else ()
    gap_names = [
        name.replace("item.", "gap.") for name in item_feature_names if name.endswith("_time")
    ]
    return [
        *SIGNALS,
        *PAIR_FEATURES,
        *funnel_names,
        *USER_FEATURES,
        *item_feature_names,
        *gap_names,
    ]


def reindex_by_name(values: Array, names: Sequence[str], new_names: Sequence[str]) -> Array:
    """Reorder the last axis of `values` from `names` to `new_names`. Missing names get zeros."""
    reindexed = np.zeros((*values.shape[:-1], len(new_names)), np.float32)
    reindexed[..., [new_names.index(name) for name in names]] = values
    return reindexed
