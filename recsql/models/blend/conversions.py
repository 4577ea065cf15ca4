"""Edge weights from the items that users interacted with to the items of their goal events."""

from typing import Any

import numpy as np
from scipy import sparse

from recsql.data.interactions import Interactions

# Each user's items are sampled down to about these counts before they are paired.
_MAX_SOURCES_PER_USER = 100
_MAX_TARGETS_PER_USER = 10
# Exponents of the popularity discount, and the count that is added to popularity first.
_SOURCE_EXPONENT = 0.7
_TARGET_EXPONENT = 0.3
_SHRINKAGE = 3
_ACTIVITY_EXPONENT = 0.25


def compute_conversion_weights(interactions: Interactions, rng: np.random.Generator) -> Any:
    """Return, per item pair, the users with any event on the first and a goal event on the second.

    Users with many items get less weight, and the sum is discounted by both items' popularity.
    """

    def sample_matrix(pairs: Interactions, max_per_user: int, exponent: float) -> Any:
        is_sampled = rng.random(len(pairs)) * pairs.user_counts[pairs.users] < max_per_user
        sample = pairs.filter_rows(is_sampled)
        item_weights = (sample.item_counts[sample.items] + _SHRINKAGE) ** -exponent
        user_weights = sample.user_counts[sample.users] ** -_ACTIVITY_EXPONENT
        return sample.matrix((item_weights * user_weights).astype(np.float32))

    sources = sample_matrix(interactions, _MAX_SOURCES_PER_USER, _SOURCE_EXPONENT)
    targets = sample_matrix(interactions.goal_pairs, _MAX_TARGETS_PER_USER, _TARGET_EXPONENT)
    weights = sparse.csr_array(sources.T @ targets)
    weights -= sparse.diags_array(weights.diagonal())
    return weights
