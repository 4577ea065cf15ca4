"""Blend's features of a user's history.

A time step is one distinct timestamp of a user. Step 0 is the latest.
SQL equivalent: sql/store/views/models/blend/history_features.sql.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from recsql.common.scoring_constants import (
    AMOUNT_HALF_LIFE,
    HASH_MULTIPLIER,
    PAIR_LONG_HALF_LIFE,
    PAIR_SHORT_HALF_LIFE,
    PRIOR_RATING_COUNT,
    RECENT_HALF_LIFE,
    WEIGHTINGS,
)
from recsql.data.interactions import N_STAGES, Interactions
from recsql.kernels import Array
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.grouping import sort_within_groups
from recsql.models.blend.feature_names import FUNNEL_FEATURES, PAIR_FEATURES, USER_FEATURES

_LAST_COLUMN = WEIGHTINGS.index("last")
_AMOUNT_COLUMN = WEIGHTINGS.index("amount")
# The key in `runs.settings` of each field of `FeatureScales`.
_SETTING_KEYS = {
    "rating_pivot": "pivot",
    "rating_unit": "unit",
    "median_weight": "usual_weight",
    "now_us": "now",
    "time_unit_us": "time_unit",
    "max_history_items": "most_items",
    "has_goal": "has_goal",
}


@dataclass(frozen=True)
class FeatureScales:
    """A run's constants for converting ratings, weights and timestamps to features."""

    # A rating is scaled to (rating − rating_pivot) / rating_unit, which is 1 at the mean.
    rating_pivot: float
    rating_unit: float
    # The median event weight, or 0 for ratings.
    median_weight: float
    # The end of the training data.
    now_us: int
    # 0 if the data has no timestamps.
    time_unit_us: float
    max_history_items: int
    has_goal: bool

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**{field: settings[key] for field, key in _SETTING_KEYS.items()})

    def to_settings(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in _SETTING_KEYS.items()}


class HistoryFeatures(NamedTuple):
    """Each user's most recent items, in CSR layout. Their outgoing edges lead to the candidates."""

    starts: Array
    items: Array
    # One row per entry of `items`, and one column per entry of WEIGHTINGS.
    item_weights: Array
    # One row per entry of `items`: PAIR_FEATURES and, with a goal, FUNNEL_FEATURES.
    pair_features: Array
    # One row per user: USER_FEATURES.
    user_features: Array


def compute_history_features(histories: Interactions, scales: FeatureScales) -> HistoryFeatures:
    """Select each user's `scales.max_history_items` most recent items, and compute features."""
    events, timestamps_us = histories.timeline
    steps, _ = compute_time_steps(events.starts, timestamps_us)
    history_lengths = np.minimum(histories.user_counts, scales.max_history_items)
    n_rows = history_lengths.sum()
    features = HistoryFeatures(
        starts=np.append(0, np.cumsum(history_lengths)),
        items=np.empty(n_rows, np.int32),
        item_weights=np.zeros((n_rows, len(WEIGHTINGS)), np.float32),
        pair_features=np.zeros((n_rows, len(PAIR_FEATURES)), np.float32),
        user_features=np.zeros((histories.n_users, len(USER_FEATURES)), np.float32),
    )
    funnel_features = np.zeros((n_rows, len(FUNNEL_FEATURES) if scales.has_goal else 0), np.float32)
    outputs = (
        features.starts,
        features.items,
        features.item_weights,
        _view_as_records(features.pair_features, PAIR_FEATURES),
        _view_as_records(features.user_features, USER_FEATURES),
        funnel_features,
    )
    weights = events.values if events.weights is None else events.weights
    stages = np.zeros(0, np.int8) if events.stages is None else events.stages
    columns = events.starts, events.items, events.values, weights, timestamps_us, steps, stages
    scale_values = (
        scales.rating_pivot,
        scales.rating_unit,
        scales.median_weight,
        float(scales.now_us),
        scales.time_unit_us,
    )
    _fill_history_features(outputs, columns, scale_values)
    if not scales.has_goal:
        return features
    funnel_features[:, :N_STAGES] = np.log1p(funnel_features[:, :N_STAGES])
    return features._replace(pair_features=np.hstack([features.pair_features, funnel_features]))


def _view_as_records(matrix: Array, names: tuple[str, ...]) -> Array:
    """Return a structured view of `matrix`, so that a kernel can set its columns by name."""
    return matrix.view([(name.partition(".")[2], np.float32) for name in names])[:, 0]


def compute_time_steps(starts: Array, timestamps_us: Array) -> tuple[Array, Array]:
    """Return each event's time step, and the number of the user's events in that step."""
    order = np.arange(len(timestamps_us), dtype=np.uint32)
    sort_within_groups(starts, order, -timestamps_us)
    steps, step_sizes = np.empty((2, len(timestamps_us)), np.int32)
    _fill_time_steps(starts, timestamps_us, order, steps, step_sizes)
    return steps, step_sizes


@compile_kernel
def _fill_time_steps(
    starts: Array, timestamps_us: Array, order: Array, steps: Array, step_sizes: Array
) -> None:
    for user in range(len(starts) - 1):
        start = starts[user]
        step = 0
        while start < starts[user + 1]:
            timestamp_us = timestamps_us[order[start]]
            stop = start + 1
            while stop < starts[user + 1] and timestamps_us[order[stop]] == timestamp_us:
                stop += 1
            for position in range(start, stop):
                steps[order[position]] = step
                step_sizes[order[position]] = stop - start
            start = stop
            step += 1


@compile_kernel
def _fill_history_features(
    outputs: tuple[Array, ...], columns: tuple[Array, ...], scale_values: tuple[float, ...]
) -> None:
    output_starts, output_items, item_weights, pair_features, user_features, funnel = outputs
    starts, items, ratings, weights, timestamps_us, steps, stages = columns
    rating_pivot, rating_unit, median_weight, now_us, time_unit_us = scale_values
    for user in range(len(user_features)):
        start = starts[user]
        stop = starts[user + 1]
        if start == stop:
            continue

        # The events of a user-item pair are adjacent. A pair sorts by its latest step, then hash.
        pair_starts = np.empty(stop - start + 1, np.int64)
        sort_keys = np.empty(stop - start, np.int64)
        n_pairs = 0
        n_steps = 0
        last_timestamp_us = timestamps_us[start]
        rating_sum = 0.0
        for event in range(start, stop):
            sort_key = np.int64(steps[event]) << 32 | (items[event] * HASH_MULTIPLIER) & 0xFFFFFFFF
            if event == start or items[event] != items[event - 1]:
                pair_starts[n_pairs] = event
                sort_keys[n_pairs] = sort_key
                n_pairs += 1
                rating_sum += (ratings[event] - rating_pivot) / rating_unit
            sort_keys[n_pairs - 1] = min(sort_keys[n_pairs - 1], sort_key)
            n_steps = max(n_steps, steps[event] + 1)
            last_timestamp_us = max(last_timestamp_us, timestamps_us[event])
        pair_starts[n_pairs] = stop
        selected_pairs = np.arange(n_pairs)
        max_pairs = output_starts[user + 1] - output_starts[user]
        if n_pairs > max_pairs:
            selected_pairs = np.argsort(sort_keys[:n_pairs])[:max_pairs]

        decay_sums = np.zeros(len(WEIGHTINGS))
        for position, pair in enumerate(selected_pairs):
            row = output_starts[user] + position
            step = sort_keys[pair] >> 32
            first_event = pair_starts[pair]
            output_items[row] = items[first_event]
            n_events = pair_starts[pair + 1] - first_event
            scaled_rating = (ratings[first_event] - rating_pivot) / rating_unit
            preference = max(scaled_rating, 0)
            user_mean = (rating_sum + PRIOR_RATING_COUNT) / (n_pairs + PRIOR_RATING_COUNT)
            centered_rating = scaled_rating - user_mean
            total_weight = 0.0
            pair_record = pair_features[row]
            for event in range(first_event, pair_starts[pair + 1]):
                total_weight += weights[event]
                pair_record.recent += 0.5 ** (steps[event] / PAIR_SHORT_HALF_LIFE)
                pair_record.longer += 0.5 ** (steps[event] / PAIR_LONG_HALF_LIFE)
                if len(stages):
                    stage = stages[event]
                    funnel[row, stage] += 1
                    funnel[row, N_STAGES + stage] = 0.5 ** (steps[event] / PAIR_LONG_HALF_LIFE)
            log_weight = np.log2(1 + total_weight / median_weight) if median_weight else 0.0
            pair_record.occasions = np.log1p(n_events)
            pair_record.share = n_events / n_steps
            pair_record.recency = 0.5**step
            pair_record.amount = log_weight
            # In the order of WEIGHTINGS.
            decays = (
                1.0 * (step == 0),
                0.5 ** (step / RECENT_HALF_LIFE),
                1.0,
                0.5 ** (step / AMOUNT_HALF_LIFE),
            )
            for column in range(len(WEIGHTINGS)):
                decay_sums[column] += decays[column]
                item_weights[row, column] = decays[column] * preference
            amount = log_weight if median_weight else centered_rating
            item_weights[row, _AMOUNT_COLUMN] = decays[_AMOUNT_COLUMN] * amount
        for row in range(output_starts[user], output_starts[user + 1]):
            for column in range(len(WEIGHTINGS)):
                item_weights[row, column] /= np.sqrt(decay_sums[column])

        user_record = user_features[user]
        user_record.last_time = (
            min(last_timestamp_us - now_us, 0) / time_unit_us if time_unit_us else 0
        )
        user_record.items = np.log(n_pairs)
        user_record.moments = np.log(n_steps)
        user_record.last_items = np.log(decay_sums[_LAST_COLUMN])
        user_record.repeats = np.log((stop - start) / n_pairs)
