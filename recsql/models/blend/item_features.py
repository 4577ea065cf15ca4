"""Blend's item features, which are the same for every user."""

import numpy as np

from recsql.data.interactions import N_STAGES, Interactions
from recsql.data.robust_statistics import compute_robust_max, compute_time_span, flag_dominant_users
from recsql.data.state import Side
from recsql.kernels import Array
from recsql.models.blend.history_features import FeatureScales, compute_time_steps

# Half-lives are fractions of all events, so that trends change faster in a busier shop.
_TREND_HALF_LIVES = 0.015, 0.08
# One user's repeats of an item add no more to its trend than one new event.
_MAX_PAIR_CONTRIBUTION = 1
# Added to an item's event count, to shrink its means toward 0.
_SHRINKAGE = 3
# These bring the features to a similar range.
_COUNT_SCALE = 10
_POSITION_SCALE = 4


def compute_item_features(
    interactions: Interactions, scales: FeatureScales
) -> tuple[Side, list[str]]:
    """Return a `Side` of current popularity (bias) and features (vectors), and the feature names.

    No feature grows with the amount of data, so a network trained on a subset suits the full set.
    """
    events, timestamps_us = interactions.timeline
    item_counts = interactions.item_counts

    def sum_by_item(values: Array | None) -> Array:
        return np.bincount(events.items, values, interactions.n_items)

    def scale_counts(counts: Array) -> Array:
        ratios_to_mean: Array = counts / max(counts.sum(), 1e-30) * np.count_nonzero(item_counts)
        return _COUNT_SCALE * ratios_to_mean

    event_counts = sum_by_item(None)
    first_times, mean_times, short_trends, long_trends = np.zeros((4, interactions.n_items))
    popularity = item_counts.astype(float)
    if scales.time_unit_us:
        clipped_us = timestamps_us.clip(*compute_time_span(interactions))
        times = (clipped_us - scales.now_us) / scales.time_unit_us
        np.minimum.at(first_times, events.items, times)
        mean_times = sum_by_item(times) / np.maximum(event_counts, 1)
        short_trends, long_trends = _compute_trends(interactions, times)
        popularity = (short_trends + long_trends) / 2

    smoothed_counts = event_counts + _SHRINKAGE
    rating_sums = sum_by_item((events.values - interactions.mean) / interactions.spread)
    steps, _ = compute_time_steps(events.starts, timestamps_us)
    max_steps = np.zeros(events.n_users, np.int32)
    np.maximum.at(max_steps, events.users, steps)
    # A position runs from −0.5 for a user's first event to 0.5 for the last.
    position_sums = sum_by_item(
        (0.5 * max_steps[events.users] - steps) / (max_steps[events.users] + 1)
    )
    features = {
        "item.first_time": first_times,
        "item.mean_time": mean_times,
        "item.popularity": scale_counts(item_counts),
        "item.short_trend": scale_counts(short_trends),
        "item.long_trend": scale_counts(long_trends),
        "item.mean_rating": rating_sums / smoothed_counts,
        "item.repeat_rate": (event_counts - item_counts) / smoothed_counts,
        "item.place_in_histories": position_sums / smoothed_counts * _POSITION_SCALE,
    }
    if events.stages is not None:
        log_rates = np.log(interactions.conversion_rates)
        features["item.conversion"] = log_rates - np.average(log_rates, weights=item_counts)
        for stage in range(N_STAGES):
            features[f"item.stage_{stage}"] = scale_counts(sum_by_item(events.stages == stage))
    if interactions.is_recently_added is not None:
        features["item.just_joined"] = 1.0 * interactions.is_recently_added
    return Side(popularity, np.column_stack(list(features.values()))), list(features)


def _compute_trends(interactions: Interactions, times: Array) -> list[Array]:
    """Return each item's decayed event count per half-life, capping each user's contribution."""
    events, _ = interactions.timeline
    order = np.argsort(times)
    is_counted = np.repeat(~flag_dominant_users(events.user_counts), events.user_counts)
    cumulative_counts = is_counted[order].cumsum()
    sorted_times = times[order]
    # An event's age is the fraction of the counted events that are later.
    ages = np.empty(len(times))
    ages[order] = 1 - (
        cumulative_counts[np.searchsorted(sorted_times, sorted_times, side="right") - 1]
        / cumulative_counts[-1]
    )
    users = interactions.users
    trends = []
    for half_life in _TREND_HALF_LIVES:
        contributions = np.exp2(-ages / half_life)
        if interactions.occasions is not None:
            pair_starts = np.cumsum(interactions.occasions) - interactions.occasions
            contributions = np.add.reduceat(contributions, pair_starts)
        contributions = np.minimum(contributions, _MAX_PAIR_CONTRIBUTION)
        user_totals = np.bincount(users, contributions)
        max_total = compute_robust_max(np.ceil(user_totals[user_totals > 0]))
        contributions *= (max_total / np.maximum(user_totals, max_total))[users]
        trends.append(np.bincount(interactions.items, contributions, interactions.n_items))
    return trends
