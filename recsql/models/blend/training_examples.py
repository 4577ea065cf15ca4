"""The network's training examples: users' candidates, labeled by whether they were held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.kernels.threads import map_parallel, split_range
from recsql.models.blend.feature_names import N_SIGNALS
from recsql.models.blend.history_features import compute_history_features
from recsql.models.blend.scorer import BlendScorer
from recsql.models.scorers.top_k import TopKRequest

# Users are sampled in rounds, until SUFFICIENT_USER_COUNT have a hit among their candidates.
USERS_PER_ROUND = 25_000
SUFFICIENT_USER_COUNT = 3000
_MAX_ROUNDS = 4
# Fewer users suffice if each has many hits. A user's weight is the square root of the hit count.
SUFFICIENT_TARGET_WEIGHT = 6000
_USER_BATCH_SIZE = 256
_RMS_SAMPLE_USERS = 300
# The number of sampled candidates per user. At most half are hits.
_CANDIDATES_PER_EXAMPLE = 96


@dataclass(frozen=True)
class TrainingExamples:
    """One row per user, with a sample of the user's candidates."""

    features: Array
    # Each candidate's weight in the loss, or 0 if it is no hit.
    targets: Array
    # Added to a score: the log of the candidate's inverse sampling rate, or −∞ for padding.
    offsets: Array

    @classmethod
    def from_batches(cls, batches: Sequence[TrainingExamples]) -> TrainingExamples:
        return cls(
            np.concatenate([batch.features for batch in batches]),
            np.concatenate([batch.targets for batch in batches]),
            np.concatenate([batch.offsets for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Array) -> TrainingExamples:
        return TrainingExamples(self.features[rows], self.targets[rows], self.offsets[rows])


def estimate_example_bytes(n_users: int) -> int:
    max_features = 2 * N_SIGNALS  # More than half of the features are signals.
    max_examples = min(n_users, USERS_PER_ROUND + SUFFICIENT_USER_COUNT)
    n_values = max_examples * _CANDIDATES_PER_EXAMPLE * max_features
    # Concatenating the batches holds two copies.
    return 2 * n_values * np.dtype(np.float32).itemsize


def compute_signal_rms(
    scorer: BlendScorer,
    interactions: Interactions,
    users: Array,
    allow_repeats: bool,
    rng: np.random.Generator,
) -> Array:
    """Return each signal's root mean square over the candidates of a sample of `users`."""
    users = rng.permutation(users)[:_RMS_SAMPLE_USERS]
    request = _create_request(interactions, np.ones(interactions.n_items), allow_repeats)[users]
    history = compute_history_features(interactions.select_users(users), scorer.scales)
    candidates = scorer.retrieve_candidates(history, request, scorer.select_popular_items(request))
    features = scorer.compute_features(history, candidates)[candidates >= 0]
    signals = features[:, :N_SIGNALS].astype(float)
    signal_rms = np.sqrt((signals**2).sum(axis=0) / max(len(signals), 1))
    return np.where(signal_rms > 1e-9, signal_rms, 1)


def collect_examples(
    scorer: BlendScorer,
    inputs: Interactions,
    targets: Interactions,
    is_allowed: Array,
    allow_repeats: bool,
    rng: np.random.Generator,
) -> TrainingExamples:
    """Return the examples of the users who have a target among their candidates.

    Args:
        inputs: The histories from which candidates and features are computed.
        targets: The held-out items.
        is_allowed: A mask of the items that may be candidates.
    """
    users = rng.permutation(np.unique(targets.users[is_allowed[targets.items]]))
    request = _create_request(inputs, is_allowed, allow_repeats)
    popular_items = scorer.select_popular_items(request)

    def collect_batch(task: tuple[Array, np.random.Generator]) -> TrainingExamples:
        batch_users, batch_rng = task
        history = compute_history_features(inputs.select_users(batch_users), scorer.scales)
        candidates = scorer.retrieve_candidates(history, request[batch_users], popular_items)
        is_hit = flag_hits(candidates, targets.select_users(batch_users))
        has_hit = is_hit.any(axis=1)
        candidates, target_weights, offsets = _sample_candidates(
            candidates[has_hit], is_hit[has_hit], batch_rng
        )
        history = compute_history_features(inputs.select_users(batch_users[has_hit]), scorer.scales)
        features = scorer.compute_features(history, candidates)
        return TrainingExamples(features, target_weights, offsets)

    batches: list[TrainingExamples] = []
    for round_slice in split_range(max(len(users), 1), USERS_PER_ROUND)[:_MAX_ROUNDS]:
        batch_slices = split_range(round_slice.stop - round_slice.start, _USER_BATCH_SIZE)
        user_batches = [users[round_slice][batch_slice] for batch_slice in batch_slices]
        tasks = zip(user_batches, rng.spawn(len(user_batches)), strict=True)
        batches += map_parallel(collect_batch, tasks)
        if sum(map(len, batches)) >= SUFFICIENT_USER_COUNT:
            break
    return TrainingExamples.from_batches(batches)


def flag_hits(candidates: Array, targets: Interactions) -> Array:
    """Return a mask of the `candidates` that are among the same user's `targets`."""
    candidate_keys = np.arange(len(candidates))[:, None] * targets.n_items + candidates
    target_keys = targets.users.astype(np.int64) * targets.n_items + targets.items
    is_hit: Array = np.isin(candidate_keys, target_keys, kind="sort") & (candidates >= 0)
    return is_hit


def _create_request(inputs: Interactions, is_allowed: Array, allow_repeats: bool) -> TopKRequest:
    if allow_repeats:
        excluded = Interactions.create_empty(inputs.n_users, inputs.n_items)
    else:
        excluded = inputs.goal_pairs
    return TopKRequest(1, is_allowed.astype(np.int8), excluded)


def _sample_candidates(
    candidates: Array, is_hit: Array, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Return each user's hits and sampled negatives, with their target weights and offsets."""
    padding = (0, 0), (0, max(0, _CANDIDATES_PER_EXAMPLE - candidates.shape[1]))
    candidates = np.pad(candidates, padding, constant_values=-1)
    is_hit = np.pad(is_hit, padding)
    is_hit &= np.cumsum(is_hit, axis=1) <= _CANDIDATES_PER_EXAMPLE // 2
    n_negatives = ((candidates >= 0) & ~is_hit).sum(axis=1, keepdims=True)
    # Hits sort first and padding last.
    sort_keys = rng.random(candidates.shape) + (candidates < 0) - is_hit
    sampled_columns = np.argsort(sort_keys, axis=1)[:, :_CANDIDATES_PER_EXAMPLE]
    candidates = np.take_along_axis(candidates, sampled_columns, 1)
    is_hit = np.take_along_axis(is_hit, sampled_columns, 1)
    n_sampled = ((candidates >= 0) & ~is_hit).sum(axis=1, keepdims=True)
    offsets = np.where(is_hit, 0, np.log(np.maximum(n_negatives, 1) / np.maximum(n_sampled, 1)))
    offsets[candidates < 0] = -np.inf
    # A user's total weight grows sublinearly with the number of hits.
    target_weights = is_hit / np.sqrt(is_hit.sum(axis=1, keepdims=True))
    return candidates, target_weights.astype(np.float32), offsets.astype(np.float32)
