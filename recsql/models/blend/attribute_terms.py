"""The terms that user attributes add to blend's scores.

With no history:  score = popularity + Σ absolute effects
With n items:     score = network + k / (k + n) × log(1 + Σ relative effects)

k is the prior strength. SQL equivalent: sql/store/views/models/blend/attribute_terms.sql.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recsql.common.scoring_constants import MIN_ATTRIBUTE_LIFT, N_ATTRIBUTE_CANDIDATES
from recsql.data.attributes import AttributeEffects, build_feature_matrix
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.models.scorers.top_k import TopKRequest


@dataclass(frozen=True)
class AttributeTerms:
    effects: AttributeEffects
    # The history length at which the attribute term has weight 0.5.
    prior_strength: float

    @property
    def is_numeric_by_attribute(self) -> dict[str, bool]:
        return {feature.name: feature.content is None for feature in self.effects.features}

    def encode_users(self, users: Users) -> Any:
        """Return the sparse users × attribute features indicator matrix."""
        return build_feature_matrix(self.effects.features, users.attributes, len(users))

    def extend_candidates(
        self, candidates: Array, user_features: Any, request: TopKRequest
    ) -> Array:
        """Append each user's allowed items with the largest effects. Rows stay padded with −1."""
        total_effects = (user_features @ self.effects.absolute).astype(np.float32)
        extended = np.pad(candidates, ((0, 0), (0, N_ATTRIBUTE_CANDIDATES)), constant_values=-1)
        for user, row in enumerate(extended):
            user_slice = slice(*total_effects.indptr[user : user + 2])
            items = total_effects.indices[user_slice]
            effects = total_effects.data[user_slice]
            excluded_items = request.excluded.items[request.excluded.get_user_slice(user)]
            is_eligible = (effects > 0) & (request.tiers[items] > 0)
            is_eligible &= ~np.isin(items, excluded_items)
            items = items[is_eligible]
            effects = effects[is_eligible]
            top_items = items[np.lexsort((items, -effects))[:N_ATTRIBUTE_CANDIDATES]]
            added_items = top_items[~np.isin(top_items, row)]
            n_candidates = np.count_nonzero(row >= 0)
            row[n_candidates : n_candidates + len(added_items)] = added_items
        return extended

    def compute_log_lifts(self, user_features: Any, candidates: Array) -> Array:
        """Return the log of each candidate's probability for its user over that for all users."""
        lifts = 1 + _gather_entries(user_features @ self.effects.relative, candidates)
        log_lifts: Array = np.log(np.maximum(lifts, MIN_ATTRIBUTE_LIFT))
        return log_lifts

    def adjust_scores(
        self, network_scores: Array, popularity: Array, users: Users, candidates: Array
    ) -> Array:
        """Return the final scores of `candidates`, by the formulas in the module docstring."""
        user_features = self.encode_users(users)
        history_lengths = users.histories.user_counts
        weights = self.prior_strength / (self.prior_strength + history_lengths[:, None])
        log_lifts = self.compute_log_lifts(user_features, candidates)
        scores: Array = (network_scores + weights * log_lifts).astype(np.float32)
        cold_users = np.flatnonzero(history_lengths == 0)
        if len(cold_users):
            total_effects = user_features[cold_users] @ self.effects.absolute
            effects = _gather_entries(total_effects, candidates[cold_users])
            scores[cold_users] = popularity[candidates[cold_users]] + effects
        return scores


def _gather_entries(matrix: Any, columns: Array) -> Array:
    """Return `matrix[i, columns[i, j]]` for all i and j. `matrix` is sparse."""
    matrix.sum_duplicates()
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    entries: Array = matrix[rows, columns.ravel()].reshape(columns.shape)
    return entries
