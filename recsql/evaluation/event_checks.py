"""Statistical tests of the events after a batch against the earlier ones. They use no model."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsql.data.index import Columns
from recsql.kernels import Array
from recsql.store.engine.session import Session
from recsql.store.event_log import EventLog

_N_SAMPLED_PAIRS = 500_000
_N_SAMPLED_USERS = 2000
_MAX_TARGETS = 2000
# These limits prevent a few users from dominating a test.
_MAX_ITEMS_PER_USER = 5
_MAX_RATINGS_PER_USER = 20
# A difference is significant from this many standard errors.
_MIN_Z_SCORE = 3
# The control has as many pairs as are new, within these fractions of the old pairs.
_CONTROL_FRACTION_RANGE = 0.1, 0.5
# New events must keep this fraction of the control's concordance above chance.
_MIN_SIGNAL_RATIO = 1 / 3
# Cancellations may reach this multiple of the historical rate, plus this fraction of all pairs.
_MAX_CANCELLATION_RATIO = 3
_CANCELLATION_TOLERANCE = 0.05
_MIN_CANCELLING_USERS = 10
_TIE_TOLERANCE = 1e-9
_CHANCE_RATE = 0.5


class EventCheck(NamedTuple):
    # Why the new events look corrupt. Only a significant difference gives a reason.
    reason: str | None
    # False if an estimate is below its threshold, significantly or not.
    is_plausible: bool


@dataclass(frozen=True)
class Concordance:
    """The fraction of comparisons with a positive margin. Chance gives 0.5."""

    rate: float
    n_comparisons: int

    @classmethod
    def from_margins(cls, margins: Array) -> Concordance:
        """Compute the concordance of `margins`, excluding ties."""
        nonzero_margins = margins[np.abs(margins) > _TIE_TOLERANCE]
        return cls(
            float((nonzero_margins > 0).mean()) if len(nonzero_margins) else _CHANCE_RATE,
            len(nonzero_margins),
        )

    @property
    def signal(self) -> float:
        return self.rate - _CHANCE_RATE

    @property
    def standard_error(self) -> float:
        """The binomial standard error at a rate of 0.5, which is its maximum."""
        return 0.5 / math.sqrt(self.n_comparisons) if self.n_comparisons else math.inf


def check_events(session: Session, batch: int, current_log: EventLog) -> EventCheck:
    """Check the events after `batch`, up to the current one, for mass cancellation or shuffling."""
    if reason := _check_cancellations(session, batch, current_log.batch):
        return EventCheck(reason, False)
    pairs = session.fetch_arrays(
        "evaluation/drift_checks/pair_sample",
        batch=batch,
        last_batch=current_log.batch,
        n_pairs=_N_SAMPLED_PAIRS,
        n_users=_N_SAMPLED_USERS,
    )
    control = _build_control(pairs)
    checks = [
        _compare_concordance(
            "the new events look shuffled: their items match their users' histories",
            _compute_item_concordance(pairs),
            _compute_item_concordance(control),
        )
    ]
    if not current_log.is_implicit:
        checks.append(
            _compare_concordance(
                "the new ratings look shuffled: they follow their items' mean ratings",
                _compute_rating_concordance(pairs),
                _compute_rating_concordance(control),
            )
        )
    reasons = (check.reason for check in checks if check.reason)
    return EventCheck(next(reasons, None), all(check.is_plausible for check in checks))


def _check_cancellations(session: Session, batch: int, last_batch: int) -> str | None:
    counts = session.fetch_record(
        "evaluation/drift_checks/cancellations", batch=batch, last_batch=last_batch
    )
    if counts["n_cancelling_users"] < _MIN_CANCELLING_USERS or not counts["n_old_pairs"]:
        return None
    n_pairs = counts["n_pairs"]
    n_cancelled = counts["n_cancelled_since"]
    historical_rate = counts["n_cancelled_before"] / counts["n_old_pairs"]
    n_expected = historical_rate * (n_pairs - counts["n_old_pairs"])
    max_cancelled = _MAX_CANCELLATION_RATIO * n_expected + _CANCELLATION_TOLERANCE * n_pairs
    # The standard error of a Poisson count is its square root.
    if n_cancelled <= max_cancelled + _MIN_Z_SCORE * math.sqrt(max_cancelled):
        return None
    return (
        f"new returns or dislikes cancel {n_cancelled:,} user-item pairs "
        f"({n_cancelled / n_pairs:.0%} of all), where the historical rate predicts "
        f"{n_expected:,.0f}"
    )


def _build_control(pairs: Columns) -> Columns:
    """Return the old pairs, with the latest of them marked as new.

    A random holdout would overstate the concordance: users of different periods differ more than
    users of one period.
    """
    control = {name: column[~pairs["is_new"]] for name, column in pairs.items()}
    n_old = len(control["is_new"])
    n_latest = np.clip(pairs["is_new"].sum(), *np.multiply(_CONTROL_FRACTION_RANGE, n_old))
    time_rank = np.argsort(np.argsort(control["first_timestamp_us"], kind="stable"))
    is_latest = time_rank >= n_old - n_latest
    return control | {
        "is_new": is_latest,
        "old_rating": np.where(is_latest, np.nan, control["old_rating"]),
        "new_rating": np.where(is_latest, control["old_rating"], np.nan),
    }


def _compare_concordance(
    description: str, observed: Concordance, control: Concordance
) -> EventCheck:
    if control.signal < _MIN_Z_SCORE * control.standard_error or not observed.n_comparisons:
        return EventCheck(None, True)
    deficit = _MIN_SIGNAL_RATIO * control.signal - observed.signal
    standard_error = math.hypot(observed.standard_error, _MIN_SIGNAL_RATIO * control.standard_error)
    if deficit <= _MIN_Z_SCORE * standard_error:
        return EventCheck(None, deficit <= 0)
    reason = (
        f"{description} in {observed.rate:.0%} of {observed.n_comparisons:,} comparisons "
        f"(earlier data: {control.rate:.0%}, chance: 50%)"
    )
    return EventCheck(reason, False)


def _compute_item_concordance(pairs: Columns) -> Concordance:
    """Compare users in pairs, with one new item held out from each history.

    A comparison is concordant if the two items are more similar to their own users' histories than
    they are when swapped. Item popularity and history length cancel out.
    """
    user_indices = pairs["user_index"]
    item_keys = pairs["item_key"]
    has_old_pairs = np.bincount(item_keys, ~pairs["is_new"])[item_keys] > 0
    has_history = np.bincount(user_indices)[user_indices] > 1
    row_indices = np.flatnonzero(pairs["is_new"] & has_old_pairs & has_history)
    ranks = _rank_within_user(user_indices[row_indices])
    n_targets = min(int((ranks < _MAX_ITEMS_PER_USER).sum()), _MAX_TARGETS) // 2 * 2
    if not n_targets:
        return Concordance(_CHANCE_RATE, 0)
    # Each user's first item precedes any second one, so adjacent targets are of different users.
    target_rows = row_indices[np.argsort(ranks, kind="stable")[:n_targets]]
    target_items = item_keys[target_rows]
    indices = np.arange(n_targets)
    shape = user_indices.max() + 1, item_keys.max() + 1
    all_matrix = _build_matrix(user_indices, item_keys, shape)
    old_matrix = _build_matrix(user_indices[~pairs["is_new"]], item_keys[~pairs["is_new"]], shape)
    held_out_matrix = _build_matrix(indices, target_items, (n_targets, shape[1]))
    histories = _normalize_rows(all_matrix[user_indices[target_rows]] - held_out_matrix)
    item_vectors = _normalize_rows(old_matrix.T.tocsr())
    # The cosine similarity of each held-out item to every item, from the old pairs only.
    similarities = item_vectors[target_items] @ item_vectors.T
    partner_indices = indices ^ 1
    original_scores = similarities.multiply(histories).sum(axis=1)
    swapped_scores = similarities[partner_indices].multiply(histories).sum(axis=1)
    margins = (original_scores - swapped_scores).reshape(-1, 2).sum(axis=1)
    # An item that is already in the partner's history would be compared with itself.
    is_in_history = histories[indices, target_items[partner_indices]] > 0
    return Concordance.from_margins(margins[~is_in_history.reshape(-1, 2).any(axis=1)])


def _compute_rating_concordance(pairs: Columns) -> Concordance:
    """Compare the new ratings in pairs.

    A comparison is concordant if the higher rating is of the item with the higher mean among the
    other users. Their new ratings count too, so a new population with consistent preferences
    passes.
    """
    item_keys = pairs["item_key"]
    ratings = pairs["new_rating"]
    latest_ratings = np.where(np.isnan(ratings), pairs["old_rating"], ratings)
    has_rating = ~np.isnan(latest_ratings)
    latest_ratings[~has_rating] = 0
    other_sums = np.bincount(item_keys, latest_ratings)[item_keys] - latest_ratings
    other_counts = np.bincount(item_keys, has_rating)[item_keys] - has_rating
    row_indices = np.flatnonzero(~np.isnan(ratings) & (other_counts > 0))
    row_indices = row_indices[
        _rank_within_user(pairs["user_index"][row_indices]) < _MAX_RATINGS_PER_USER
    ]
    row_pairs = row_indices[: len(row_indices) // 2 * 2].reshape(-1, 2)
    item_means = other_sums[row_pairs] / other_counts[row_pairs]
    return Concordance.from_margins(np.sign(np.diff(ratings[row_pairs])) * np.diff(item_means))


def _rank_within_user(sorted_users: Array) -> Array:
    ranks: Array = np.arange(len(sorted_users)) - np.searchsorted(sorted_users, sorted_users)
    return ranks


def _build_matrix(
    row_indices: Array, column_indices: Array, shape: tuple[int, int]
) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(row_indices)), (row_indices, column_indices)), shape)


def _normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale each row of a binary matrix to unit length."""
    norms = np.sqrt(np.maximum(matrix.sum(axis=1), 1))
    return sparse.csr_array(sparse.diags_array(1 / norms) @ matrix)
