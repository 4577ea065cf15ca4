"""Fits the effects of user attributes on item choice, and their weight against a user's history.

The effects are a ridge regression of the user-item matrix on the users' attribute features. An
attribute is used only if its between-group variance passes a permutation test, and the excess
variance sets its penalty. So attributes that are noise leave the model unchanged.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from recsql.data.attributes import (
    AttributeEffects,
    AttributeFeature,
    build_feature_matrix,
    extract_attribute_features,
    select_attribute_rows,
)
from recsql.data.index import Columns
from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.kernels.threads import split_range
from recsql.models.base import FitContext
from recsql.models.blend.attribute_terms import AttributeTerms
from recsql.models.blend.history_features import compute_history_features
from recsql.models.blend.scorer import BlendScorer
from recsql.models.blend.training_examples import flag_hits
from recsql.models.scorers.top_k import TopKRequest

_N_PERMUTATIONS = 30
_MIN_Z_SCORE = 4
_MAX_TESTED_USERS = 20_000
# Limits the dense features × items matrices.
_MAX_MATRIX_SIZE = 5_000_000
_ITEMS_PER_FEATURE = 500
# Added to an item's user count, so that a rare item's relative effect stays small.
_PRIOR_USER_COUNT = 5
# All-time popularity is clipped to within this factor of current popularity.
_MAX_POPULARITY_RATIO = 3
MIN_PRIOR_STRENGTH = 1.0
_PRIOR_STRENGTH_GRID = MIN_PRIOR_STRENGTH * 2.0 ** np.arange(9)
_MAX_VALIDATION_USERS = 2000
_USER_BATCH_SIZE = 64
_PADDING_SCORE = -1e9


def compute_penalties(
    interactions: Interactions, attributes: Columns, rng: np.random.Generator
) -> dict[AttributeFeature, float]:
    """Return the ridge penalty of each feature of the attributes with a significant effect."""
    if not attributes:
        return {}
    users = rng.permutation(interactions.n_users)[:_MAX_TESTED_USERS]
    positives = _build_positive_matrix(interactions)
    # Popular items dominate the lists, so they get more weight. Very active users do not.
    responses = positives[users] @ sparse.diags_array(np.sqrt(positives.sum(axis=0)))
    squared_norms = np.maximum((responses * responses).sum(axis=1), 1)
    responses = sparse.diags_array(squared_norms**-0.5) @ responses
    penalties: dict[AttributeFeature, float] = {}
    for name, column in attributes.items():
        if features := extract_attribute_features(name, column):
            membership = build_feature_matrix(features, {name: column[users]}, len(users))
            if penalty := _estimate_penalty(membership, responses, rng):
                penalties |= dict.fromkeys(features, penalty)
    return penalties


def _estimate_penalty(membership: Any, responses: Any, rng: np.random.Generator) -> float | None:
    """Return within-group over between-group variance (one-way ANOVA), or None if insignificant.

    Args:
        membership: A sparse users × groups indicator matrix.
        responses: A sparse users × items matrix.
    """
    group_sizes = membership.sum(axis=0)
    mean = responses.mean(axis=0)

    def sum_squares_between_groups(indicators: Any) -> float:
        sums = indicators.T.tocsr() @ responses
        squares = (sums * sums).sum(axis=1) / np.maximum(group_sizes, 1)
        return float(np.sum(squares - 2 * (sums @ mean) + group_sizes * (mean @ mean)))

    n_users = responses.shape[0]
    observed = sum_squares_between_groups(membership)
    permuted = np.array(
        [
            sum_squares_between_groups(membership[rng.permutation(n_users)])
            for _ in range(_N_PERMUTATIONS)
        ]
    )
    if permuted.mean() < 1e-9:
        return None
    # The cube root of a sum of squares is nearly normal (Wilson and Hilferty, 1931).
    cube_roots = np.cbrt(permuted)
    if np.cbrt(observed) <= cube_roots.mean() + _MIN_Z_SCORE * cube_roots.std() + 1e-6:
        return None
    fractions = group_sizes[group_sizes > 0] / n_users
    effective_group_size = n_users * np.sum(fractions * (1 - fractions)) / np.sum(1 - fractions)
    return float(effective_group_size / (observed / permuted.mean() - 1))


def _build_positive_matrix(interactions: Interactions) -> Any:
    """Return users × items, with 1 for a goal event or a rating at or above the user's mean."""
    pairs = interactions.goal_pairs
    user_totals = np.bincount(pairs.users, pairs.values, pairs.n_users)
    user_means = user_totals / np.maximum(pairs.user_counts, 1)
    return pairs.matrix(1.0 * (pairs.values >= user_means[pairs.users] - 1e-9))


def fit_effects(
    interactions: Interactions,
    attributes: Columns,
    penalties: dict[AttributeFeature, float],
    popularity: Array,
) -> AttributeEffects:
    """Return each feature's largest effects, among the most popular items that fit in memory."""
    features = list(penalties)
    positives = _build_positive_matrix(interactions)
    design = build_feature_matrix(features, attributes, interactions.n_users)
    item_counts = positives.sum(axis=0)
    items = np.sort(np.argsort(-item_counts, kind="stable")[: _MAX_MATRIX_SIZE // len(features)])
    excess_counts = (design.T @ positives[:, items]).toarray()
    excess_counts -= np.outer(design.sum(axis=0), item_counts[items] / interactions.n_users)

    # The features of one attribute share a component, so a small group shrinks toward the others.
    attribute_names = np.array([feature.name for feature in features])
    is_same_attribute = attribute_names[:, None] == attribute_names
    prior = np.eye(len(features)) - is_same_attribute / (is_same_attribute.sum(axis=0) + 1)
    gram_matrix = (design.T @ design).toarray() + prior * np.array(list(penalties.values()))
    # The number of additional users that the item would have if all users had the feature.
    extra_users = linalg.solve(gram_matrix, excess_counts, assume_a="pos") * interactions.n_users

    popularity_per_user = popularity.sum() / item_counts.sum()
    current_popularity = popularity[items]
    all_time_popularity = popularity_per_user * item_counts[items]
    # Effects are measured over all time, so they add to all-time popularity. That is clipped to
    # near the current value: an item that has stopped selling must not gain from its past.
    base_popularity = all_time_popularity.clip(
        current_popularity / _MAX_POPULARITY_RATIO, current_popularity * _MAX_POPULARITY_RATIO
    )
    decay = np.minimum(1, base_popularity / np.maximum(all_time_popularity, 1e-30))
    offsets = (base_popularity - current_popularity) / len(set(attribute_names))
    absolute_effects = decay * popularity_per_user * extra_users + offsets
    relative_effects = extra_users / (item_counts[items] + _PRIOR_USER_COUNT)

    magnitude_order = np.argsort(-np.abs(absolute_effects), axis=1, kind="stable")
    top_columns = np.sort(magnitude_order[:, :_ITEMS_PER_FEATURE])
    indices = items[top_columns].ravel()
    row_starts = np.arange(len(features) + 1) * top_columns.shape[1]

    def prune_effects(effects: Array) -> Any:
        values = np.take_along_axis(effects, top_columns, axis=1).astype(np.float32).ravel()
        shape = len(features), interactions.n_items
        return sparse.csr_array((values, indices, row_starts), shape)

    return AttributeEffects(
        features, prune_effects(absolute_effects), prune_effects(relative_effects)
    )


def select_prior_strength(
    scorer: BlendScorer,
    effects: AttributeEffects,
    inputs: Interactions,
    targets: Interactions,
    context: FitContext,
) -> float:
    """Return the `AttributeTerms.prior_strength` with the lowest cross-entropy on `targets`.

    `scorer` and `effects` must have been fitted on `inputs`.
    """
    users = context.rng.permutation(np.unique(targets.users))[:_MAX_VALIDATION_USERS]
    terms = AttributeTerms(effects, MIN_PRIOR_STRENGTH)
    losses = np.zeros(len(_PRIOR_STRENGTH_GRID))
    if context.repeats:
        excluded = Interactions.create_empty(inputs.n_users, inputs.n_items)
    else:
        excluded = inputs.goal_pairs
    request = TopKRequest(1, np.ones(inputs.n_items, np.int8), excluded)
    popular_items = scorer.select_popular_items(request)
    for batch_slice in split_range(len(users), _USER_BATCH_SIZE):
        user_indices = users[batch_slice]
        batch = Users.from_histories(
            inputs.select_users(user_indices),
            select_attribute_rows(context.attributes, user_indices),
        )
        history = compute_history_features(batch.histories, scorer.scales)
        user_features = terms.encode_users(batch)
        candidates = scorer.retrieve_candidates(history, request[user_indices], popular_items)
        candidates = terms.extend_candidates(candidates, user_features, request[user_indices])
        is_hit = flag_hits(candidates, targets.select_users(user_indices))
        target_weights = is_hit / np.sqrt(np.maximum(is_hit.sum(axis=1, keepdims=True), 1))
        scores = scorer.network.compute_scores(scorer.compute_features(history, candidates))
        scores[candidates < 0] = _PADDING_SCORE
        log_lifts = terms.compute_log_lifts(user_features, candidates)
        history_lengths = batch.histories.user_counts[:, None]
        for index, prior_strength in enumerate(_PRIOR_STRENGTH_GRID):
            weights = prior_strength / (prior_strength + history_lengths)
            log_probabilities = special.log_softmax(scores + weights * log_lifts, axis=1)
            losses[index] -= np.sum(target_weights * log_probabilities)
    return float(_PRIOR_STRENGTH_GRID[losses.argmin()])
