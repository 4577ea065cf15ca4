"""Statistics that are robust to a few outlier users."""

from dataclasses import replace

import numpy as np

from recsql.data.interactions import Interactions
from recsql.kernels import Array

_BASE_RANK = 3
_USERS_PER_EXTRA_RANK = 1000
# A user is dominant with more rows than all of these: a fixed count, a multiple of the robust
# maximum, and the total row count over the divisor.
_DOMINANT_MIN_ROWS = 100
_DOMINANT_MAX_MULTIPLE = 3
_DOMINANT_TOTAL_DIVISOR = 50


def compute_robust_max(user_values: Array) -> int:
    """Return the k-th largest of `user_values`, which holds one integer per user.

    k is 3 plus 1 per 1,000 users, and at most half the number of users.
    """
    n_users = len(user_values)
    rank = min(_BASE_RANK + n_users // _USERS_PER_EXTRA_RANK, (n_users + 1) // 2)
    return int(np.partition(user_values, -rank)[-rank])


def compute_time_span(interactions: Interactions) -> tuple[int, int]:
    """Return the robust minimum of the users' first timestamps and maximum of their last ones.

    sql/store/time_span.sql is the SQL equivalent.
    """
    log, timestamps_us = interactions.timeline
    starts = log.starts[:-1][log.user_counts > 0]
    first_timestamps = np.minimum.reduceat(timestamps_us, starts)
    last_timestamps = np.maximum.reduceat(timestamps_us, starts)
    return -compute_robust_max(-first_timestamps), compute_robust_max(last_timestamps)


def flag_dominant_users(row_counts: Array) -> Array:
    """Return a mask of the users with enough rows to dominate a statistic over all rows.

    sql/splitting/dominant_users.sql is the SQL equivalent.
    """
    threshold = max(
        _DOMINANT_MIN_ROWS,
        _DOMINANT_MAX_MULTIPLE * compute_robust_max(row_counts[row_counts > 0]),
        row_counts.sum() / _DOMINANT_TOTAL_DIVISOR,
    )
    is_dominant: Array = row_counts > threshold
    return is_dominant


def cap_repeats(interactions: Interactions) -> Interactions:
    """Cap the number of events per pair at its robust maximum, keeping the latest events."""
    repeat_counts = interactions.occasions
    if repeat_counts is None:
        return interactions
    log, _ = interactions.timeline
    starts = interactions.starts[:-1][interactions.user_counts > 0]
    max_repeats = compute_robust_max(np.maximum.reduceat(repeat_counts, starts))
    if max_repeats == repeat_counts.max():
        return interactions
    is_recent = (
        np.repeat(np.cumsum(repeat_counts), repeat_counts) - np.arange(len(log)) <= max_repeats
    )
    return replace(
        interactions,
        log=log.filter_rows(is_recent),
        occasions=np.minimum(repeat_counts, max_repeats),
    )
