"""Splits the training set into the network's inputs and its held-out targets."""

from dataclasses import replace

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array

_HIDDEN_ITEM_FRACTION = 0.05
_MAX_HIDDEN_COUNT_QUANTILE = 0.95


def sample_simulated_new_items(interactions: Interactions, rng: np.random.Generator) -> Array:
    """Return a mask of items to hide, so that the network learns to rank items with no events.

    The mask is all False if the catalog has no such item.
    """
    item_counts = interactions.item_counts
    hidden_fraction = 0 if item_counts.all() else _HIDDEN_ITEM_FRACTION
    is_sampled = rng.random(len(item_counts)) < hidden_fraction
    # A recently added item may become a best seller. Other unsold items will not.
    quantile = _MAX_HIDDEN_COUNT_QUANTILE if interactions.is_recently_added is None else 1
    max_count = np.quantile(item_counts, quantile)
    is_hidden: Array = is_sampled & (item_counts > 0) & (item_counts <= max_count)
    return is_hidden


def split_inputs_and_targets(
    interactions: Interactions, is_held_out: Array, is_hidden: Array
) -> tuple[Interactions, Interactions]:
    """Return the events that are neither held out nor on a hidden item, and the held-out targets.

    With ratings, a target is rated at or above the user's mean. With a goal, it is a goal event.

    Args:
        is_held_out: A mask of the events in `interactions.timeline`.
        is_hidden: A mask of the items.
    """
    events, timestamps_us = interactions.timeline
    users = events.users
    shape = interactions.n_users, interactions.n_items
    is_input = ~is_held_out & ~is_hidden[events.items]
    inputs = Interactions.from_rows(
        users[is_input],
        events.items[is_input],
        events.values[is_input],
        shape,
        timestamps_us[is_input],
        None if events.weights is None else events.weights[is_input],
        stages=None if events.stages is None else events.stages[is_input],
        keep_log=True,
    )

    user_totals = np.bincount(inputs.users, inputs.values, interactions.n_users)
    user_means = user_totals / np.maximum(inputs.user_counts, 1)
    is_target = is_held_out & (events.values >= user_means[users] - 1e-9)
    is_target &= inputs.user_counts[users] > 0
    if events.stages is not None:
        is_target &= events.stages == 0
    ones = np.ones(is_target.sum())
    targets = Interactions.from_rows(
        users[is_target], events.items[is_target], ones, shape, None, ones
    )

    is_recently_added = interactions.is_recently_added
    if is_recently_added is not None:
        # Hidden items that still sell simulate recently added items.
        is_hidden_target = is_hidden & (targets.item_counts > 0)
        if is_hidden_target.any():
            is_recently_added = is_hidden_target
    inputs = replace(
        inputs,
        genres=interactions.genres,
        words=interactions.words,
        details=interactions.details,
        is_recently_added=is_recently_added,
    )
    return inputs, targets
