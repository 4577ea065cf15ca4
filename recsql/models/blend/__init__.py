"""A two-stage model: an item graph retrieves candidates, and a small neural network ranks them.

1. Hold out validation data from the training set, by the run's split method (`validation.py`).
2. Build the graph on the remainder (`item_graph.py`), and collect each user's candidates and hits
   (`training_examples.py`). If that yields too few users, hold out more and repeat.
3. Train the network on those examples (`ranker.py`).
4. Rebuild the graph on the full training set, and keep the network.
5. If user attributes predict the events, fit their effects (`attribute_effects.py`).
"""

import time
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from recsql.common.messages import log_warning
from recsql.common.options import option
from recsql.common.progress import track_progress
from recsql.data.attributes import AttributeFeature
from recsql.data.interactions import MIN_REAL_TIMESTAMP_US, Interactions
from recsql.data.robust_statistics import cap_repeats, compute_time_span
from recsql.kernels import Array
from recsql.models.base import FitContext, RankingModel
from recsql.models.blend import attribute_effects, item_features, item_graph, ranker, validation
from recsql.models.blend.attribute_terms import AttributeTerms
from recsql.models.blend.feature_names import N_SIGNALS, list_feature_names
from recsql.models.blend.history_features import FeatureScales, compute_history_features
from recsql.models.blend.network import Network
from recsql.models.blend.scorer import BlendScorer
from recsql.models.blend.training_examples import (
    SUFFICIENT_TARGET_WEIGHT,
    SUFFICIENT_USER_COUNT,
    USERS_PER_ROUND,
    TrainingExamples,
    collect_examples,
    compute_signal_rms,
    estimate_example_bytes,
)
from recsql.models.scorers.history_weights import HistoryWeights

_MAX_HOLDOUT_ROUNDS = 3
_MIN_REMAINING_FRACTION = 0.4
# The network is trained only if this many users have a hit among their candidates.
_MIN_TRAINING_USERS = 100
# The rating that has weight 0, as a fraction of the range from the minimum to the mean.
_PIVOT_FRACTION = 0.3

# Coefficients of the memory and time estimates.
_BYTES_PER_RATING = 150
_BYTES_PER_EDGE = 50
_BASE_FIT_SECONDS = 8
_FIT_SECONDS_PER_RATING = 8e-6
_FIT_SECONDS_PER_EDGE = 2e-6
_RANKING_SECONDS_PER_USER = 2e-4

# The signals' weights in candidate retrieval, and the network.
type _ScorerWeights = tuple[Array, Network]


@dataclass(frozen=True, kw_only=True)
class Blend(RankingModel):
    """Retrieves candidates from an item graph and ranks them with a small neural network."""

    name: ClassVar[str] = "blend"
    needs_ages: ClassVar[bool] = True
    needs_log: ClassVar[bool] = True
    has_reliable_similarities: ClassVar[bool] = True
    scores_new_items: ClassVar[bool] = True

    neighbors: int = option(800, "Maximum number of edges per item.", 1, 10_000, search=(100, 1500))
    history: int = option(
        100, "Number of a user's most recent items to use.", 1, 10_000, search=(20, 400)
    )
    candidates: int = option(
        250, "Number of candidates to retrieve from the graph.", 1, 10_000, search=(100, 500)
    )

    def estimate_fit_bytes(self, ratings: Interactions) -> float:
        n_edges = item_graph.compute_edge_budgets(ratings.item_counts, self.neighbors).sum()
        return float(
            _BYTES_PER_RATING * len(ratings)
            + _BYTES_PER_EDGE * n_edges
            + estimate_example_bytes(ratings.n_users)
        )

    def estimate_fit_seconds(self, ratings: Interactions) -> float:
        n_edges = item_graph.compute_edge_budgets(ratings.item_counts, self.neighbors).sum()
        return float(
            _BASE_FIT_SECONDS
            + len(ratings) * _FIT_SECONDS_PER_RATING
            + n_edges * _FIT_SECONDS_PER_EDGE
        )

    def estimate_ranking_seconds(self, ratings: Interactions, user_fraction: float) -> float:
        return user_fraction * ratings.n_users * _RANKING_SECONDS_PER_USER

    def fit(self, ratings: Interactions, context: FitContext) -> BlendScorer:
        with track_progress("Fitting blend"):
            scorer = self._fit_scorer(cap_repeats(ratings), context)
        penalties = attribute_effects.compute_penalties(ratings, context.attributes, context.rng)
        if penalties:
            with track_progress("Fitting attribute effects"):
                scorer.attribute_terms = self._fit_attribute_terms(
                    cap_repeats(ratings), context, scorer, penalties
                )
        elif context.attributes:
            log_warning("No user attribute has a significant effect, so blend uses none.")
        return scorer

    def _fit_scorer(self, ratings: Interactions, context: FitContext) -> BlendScorer:
        """Build the item graph and train the network, ignoring user attributes."""
        scales = _compute_scales(ratings, self.history)
        example_sets, initial_weights = self._collect_example_sets(ratings, scales, context)
        scorer = self._build_scorer(ratings, scales, context, initial_weights)
        if sum(map(len, example_sets)) < _MIN_TRAINING_USERS:
            log_warning(
                "There is too little data to train blend's ranker, so it uses fixed weights."
            )
            return scorer
        start_time = time.perf_counter()
        examples = TrainingExamples.from_batches(example_sets)
        example_sets.clear()
        scorer.network, losses = ranker.train_network(examples, scorer.network, context.rng)
        epoch_seconds = (time.perf_counter() - start_time) / len(losses)
        context.epoch_log += [(loss, epoch_seconds) for loss in losses]
        return scorer

    def _fit_attribute_terms(
        self,
        ratings: Interactions,
        context: FitContext,
        scorer: BlendScorer,
        penalties: dict[AttributeFeature, float],
    ) -> AttributeTerms:
        """Select the prior strength on validation data, then fit the effects on all `ratings`."""
        assert context.select_holdout is not None
        is_held_out = context.select_holdout(ratings)
        is_hidden = np.zeros(ratings.n_items, bool)
        inputs, targets = validation.split_inputs_and_targets(ratings, is_held_out, is_hidden)
        prior_strength = attribute_effects.MIN_PRIOR_STRENGTH
        if len(targets):
            weights = scorer.retrieval_weights, scorer.network
            validation_scorer = self._build_scorer(inputs, scorer.scales, context, weights)
            effects = attribute_effects.fit_effects(
                inputs, context.attributes, penalties, validation_scorer.popularity
            )
            prior_strength = attribute_effects.select_prior_strength(
                validation_scorer, effects, inputs, targets, context
            )
        effects = attribute_effects.fit_effects(
            ratings, context.attributes, penalties, scorer.popularity
        )
        return AttributeTerms(effects, prior_strength)

    def _collect_example_sets(
        self, ratings: Interactions, scales: FeatureScales, context: FitContext
    ) -> tuple[list[TrainingExamples], _ScorerWeights | None]:
        """Return the examples of each holdout round, and the initial weights that all share."""
        assert context.select_holdout is not None
        is_hidden = validation.sample_simulated_new_items(ratings, context.rng)
        example_sets: list[TrainingExamples] = []
        inputs = ratings
        initial_weights = None
        n_users = 0
        target_weight = 0.0
        # With many users, sampling more of them is cheaper than another holdout round.
        n_users_with_targets = np.count_nonzero(ratings.goal_pairs.user_counts)
        n_rounds = _MAX_HOLDOUT_ROUNDS if n_users_with_targets <= USERS_PER_ROUND else 1
        for _ in range(n_rounds):
            is_held_out = context.select_holdout(inputs)
            inputs, targets = validation.split_inputs_and_targets(inputs, is_held_out, is_hidden)
            if not len(targets):
                break
            if example_sets and len(inputs) < _MIN_REMAINING_FRACTION * len(ratings):
                break
            scorer = self._build_scorer(inputs, scales, context, initial_weights, targets)
            initial_weights = scorer.retrieval_weights, scorer.network
            example_sets += [
                collect_examples(scorer, inputs, targets, is_allowed, context.repeats, context.rng)
                for is_allowed in _build_candidate_masks(inputs, is_hidden)
            ]
            n_users += len(example_sets[-1])
            target_weight += example_sets[-1].targets.sum()
            if n_users >= SUFFICIENT_USER_COUNT or target_weight >= SUFFICIENT_TARGET_WEIGHT:
                break
        return example_sets, initial_weights

    def _build_scorer(
        self,
        interactions: Interactions,
        scales: FeatureScales,
        context: FitContext,
        weights: _ScorerWeights | None,
        targets: Interactions | None = None,
    ) -> BlendScorer:
        """Build the graph and the item features of `interactions`, and return their scorer.

        Args:
            weights: The scorer's weights. If None, initial weights are scaled to the signals.
            targets: If given, the scorer serves only these users, so only the items in their
                histories get outgoing edges.
        """
        scales = replace(scales, now_us=compute_time_span(interactions)[1])
        if targets is None:
            users = np.flatnonzero(interactions.user_counts)
            is_source = np.ones(interactions.n_items, bool)
        else:
            users = np.flatnonzero(targets.user_counts)
            is_source = np.zeros(interactions.n_items, bool)
            is_source[compute_history_features(interactions.select_users(users), scales).items] = 1
        edges = item_graph.build_edges(interactions, self.neighbors, context.rng, is_source)
        items, item_feature_names = item_features.compute_item_features(interactions, scales)
        feature_names = list_feature_names(item_feature_names, scales.has_goal)
        if weights is not None:
            return BlendScorer(edges, items, scales, *weights, self.candidates)
        unscaled_weights = ranker.create_initial_weights(feature_names, np.ones(N_SIGNALS))
        scorer = BlendScorer(edges, items, scales, *unscaled_weights, self.candidates)
        signal_rms = compute_signal_rms(scorer, interactions, users, context.repeats, context.rng)
        scorer.retrieval_weights, scorer.network = ranker.create_initial_weights(
            feature_names, signal_rms
        )
        return scorer


def _build_candidate_masks(inputs: Interactions, is_hidden: Array) -> list[Array]:
    """Return one mask of allowed items per example set. The last mask is the general one."""
    # Hidden items compete only with new items, unless they simulate recently added ones.
    # Otherwise the network would overestimate all unsold stock.
    general_mask = ~is_hidden | (inputs.is_recently_added is not None)
    if is_hidden.any():
        return [inputs.item_counts == 0, general_mask]
    return [general_mask]


def _compute_scales(interactions: Interactions, max_history_items: int) -> FeatureScales:
    history_weights = HistoryWeights.from_ratings(interactions, 1, 1, _PIVOT_FRACTION)
    start_us, end_us = compute_time_span(interactions)
    time_unit_us = 0.0
    if start_us > MIN_REAL_TIMESTAMP_US:
        _, timestamps_us = interactions.timeline
        time_unit_us = float(timestamps_us.clip(start_us, end_us).std())
    return FeatureScales(
        rating_pivot=history_weights.pivot,
        rating_unit=history_weights.unit,
        median_weight=0.0 if interactions.weights is None else history_weights.usual_weight,
        now_us=0,
        time_unit_us=time_unit_us,
        max_history_items=max_history_items,
        has_goal=interactions.goals is not None,
    )
