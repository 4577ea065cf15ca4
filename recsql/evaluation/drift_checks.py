"""Scores an old run on the events since its fit, and checks its replacement for drift."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recsql.data.index import Columns
from recsql.evaluation.event_checks import check_events
from recsql.evaluation.user_sample import UserSample
from recsql.kernels import Array
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import datasets
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery
from recsql.store.event_log import EventLog, build_goal_events_query
from recsql.store.runs import RunRecord

_N_SCORED_USERS = 5000
_N_COMPARED_USERS = 1000
_N_COMPARED_ITEMS = 300
# With fewer users, the overlap of two runs is mostly noise.
_MIN_USERS = 50
_SHUFFLED_USERS_QUERY = "select user_key from _store.users order by md5(user_id)"
# The typical overlap when only the seed changes, and the fraction of it that is required.
_DEFAULT_SEED_OVERLAP = 0.85
_MIN_OVERLAP_RATIO = 0.65
# The new lists must have this fraction of the old lists' distinct items.
_MIN_COVERAGE_RATIO = 0.5
# New data that is a fraction s of all data may change this multiple of s of the outputs.
_DRIFT_PER_FRACTION = 3
# New data explains drift up to this multiple of the historical event rate.
_MAX_RATE_RATIO = 3
# A prediction is stable if it changes by at most the rating range divided by this.
_STABILITY_DIVISOR = 10

# Fits the old run's retained events with the current settings, and the given seed.
type RefitFunction = Callable[[int], LoadedRun]


class DriftCheck(NamedTuple):
    """The result of a drift check. The field names are columns of `_store.refreshes`."""

    n_new_events: int
    hit_rate_at_10: float | None
    popular_hit_rate_at_10: float | None
    overlap: float
    coverage: float | None
    # Why the new run must not be deployed, or None.
    reason: str | None


class RunComparison(NamedTuple):
    """The difference between the outputs of two runs."""

    # The fraction of listed items that are retained, or of predictions that are stable.
    overlap: float
    # The distinct items in each run's lists. Both are 0 for predictions.
    n_items_before: int
    n_items_after: int


class DriftChecker:
    """Checks replacements for `run`. Only the constructor reads the database."""

    def __init__(self, session: Session, run: RunRecord, current_log: EventLog) -> None:
        self._old_run = run
        self._old_loaded_run = LoadedRun.load(session, run)
        self._new_event_stats = session.fetch_record(
            "evaluation/drift_checks/new_events",
            batch=run.batch,
            old_span=SqlQuery(
                "store/time_span", events=datasets.build_retained_events_query(run.batch)
            ),
            new_span=SqlQuery(
                "store/time_span", events=datasets.build_training_set_query(None, current_log.batch)
            ),
        )
        self._event_check = check_events(session, run.batch, current_log)
        self._new_pairs: Columns = session.fetch_arrays(
            "evaluation/drift_checks/new_pairs",
            current_goals=build_goal_events_query(session),
            batch=run.batch,
            repeats=current_log.repeats,
            n_users=_N_SCORED_USERS,
        )
        old_log = EventLog(run.batch, current_log.is_implicit, current_log.repeats, run.funnel)
        active_user_keys = np.unique(self._new_pairs["user_key"])
        self._scored_sample = UserSample.from_user_keys(
            session, active_user_keys, run.split_id, old_log
        )
        user_keys = session.fetch_arrays(_SHUFFLED_USERS_QUERY)["user_key"]
        user_keys = user_keys[self._old_loaded_run.users.get_indices(user_keys) >= 0][
            :_N_COMPARED_USERS
        ]
        self._compared_sample = UserSample.from_user_keys(session, user_keys, None, current_log)
        # Whether the new run differs from the old one by more than the new events.
        self._has_requested_changes = (
            run.split_id is not None
            or (run.repeats, run.funnel) != (current_log.repeats, current_log.funnel)
            or self._new_event_stats["has_dropped_events"]
        )

    def check_run(self, task: str, new_run: LoadedRun, refit: RefitFunction) -> DriftCheck:
        """Compare `new_run` with the old run on `task`. Call `refit` only to confirm a drift."""
        comparison = self._compare_runs(task, self._old_loaded_run, new_run)
        hit_rate = None
        popular_hit_rate = None
        if task == "recommend" and len(self._scored_sample.users):
            hit_rate, popular_hit_rate = self._compute_hit_rates()
        reason = self._event_check.reason
        if not reason and self._describe_drift(comparison, _DEFAULT_SEED_OVERLAP):
            reason = self._confirm_drift(task, new_run, refit)
        return DriftCheck(
            n_new_events=self._new_event_stats["n_new_events"],
            hit_rate_at_10=hit_rate,
            popular_hit_rate_at_10=popular_hit_rate,
            overlap=comparison.overlap,
            coverage=None if task == "predict" else comparison.n_items_after / len(new_run.items),
            reason=reason,
        )

    def _confirm_drift(self, task: str, new_run: LoadedRun, refit: RefitFunction) -> str | None:
        """Describe the drift, or return None if a requested change or the seed explains it."""
        n_new_events = self._new_event_stats["n_new_events"]
        if min(len(self._compared_sample.users), self._new_event_stats["n_old_users"]) < _MIN_USERS:
            return None
        if self._has_requested_changes and not n_new_events:
            return None
        reference_run = (
            refit(self._old_run.seed) if self._has_requested_changes else self._old_loaded_run
        )
        comparison = self._compare_runs(task, reference_run, new_run)
        if not self._describe_drift(comparison, _DEFAULT_SEED_OVERLAP):
            return None
        seed_overlap = self._compare_runs(
            task, reference_run, refit(self._old_run.seed ^ 1)
        ).overlap
        drift = self._describe_drift(comparison, seed_overlap)
        if drift is None:
            return None
        return f"{drift}, which {n_new_events:,} new events do not explain"

    def _describe_drift(self, comparison: RunComparison, seed_overlap: float) -> str | None:
        """Describe a loss of coverage or overlap that the new data does not explain, if any."""
        overlap, n_items_before, n_items_after = comparison
        unexplained_fraction = max(0, 1 - _DRIFT_PER_FRACTION * self._compute_new_pair_fraction())
        if n_items_after < _MIN_COVERAGE_RATIO * unexplained_fraction * n_items_before:
            return f"its lists contain {n_items_after:,} items, down from {n_items_before:,}"
        if overlap < _MIN_OVERLAP_RATIO * unexplained_fraction * seed_overlap:
            return (
                f"{overlap:.0%} of its outputs are unchanged, against {seed_overlap:.0%} "
                "with a new seed"
            )
        return None

    def _compute_new_pair_fraction(self) -> float:
        """Return the fraction of pairs that are new, capped to limit bursts and bots."""
        event_stats = self._new_event_stats
        fraction = min(
            event_stats["recent_fraction"], _MAX_RATE_RATIO * event_stats["time_fraction"]
        )
        if self._event_check.is_plausible:
            fraction += event_stats["backdated_fraction"]
        return float(min(fraction, event_stats["user_fraction"]))

    def _compare_runs(
        self, task: str, reference_run: LoadedRun, new_run: LoadedRun
    ) -> RunComparison:
        """Compare the runs on the user sample, or on the top items of `reference_run`."""
        sample = self._compared_sample
        item_keys = reference_run.items.keys[reference_run.by_support[0][:_N_COMPARED_ITEMS]]
        if task == "predict":
            old_outputs = sample.predict_ratings(reference_run, item_keys)
            new_outputs = sample.predict_ratings(new_run, item_keys)
            min_rating, max_rating = reference_run.scale
            is_stable = (
                np.abs(new_outputs - old_outputs) <= (max_rating - min_rating) / _STABILITY_DIVISOR
            )
            return RunComparison(float(is_stable.mean()) if old_outputs.size else 1, 0, 0)
        if task == "similar":
            old_outputs = sample.find_similar_items(reference_run, item_keys)
            new_outputs = sample.find_similar_items(new_run, item_keys)
        else:
            old_outputs = sample.recommend_items(reference_run)
            new_outputs = sample.recommend_items(new_run)
        is_retained = (old_outputs[:, :, None] == new_outputs[:, None, :]).any(axis=2)
        overlap = float(is_retained[old_outputs > 0].mean()) if old_outputs.any() else 1
        return RunComparison(overlap, _count_items(old_outputs), _count_items(new_outputs))

    def _compute_hit_rates(self) -> list[float]:
        """Return the hit rates at 10 of the old run and of `popular` on the new events."""
        users = self._scored_sample.users
        # Each user-item pair is packed into one integer.
        new_pair_codes = (
            users.get_indices(self._new_pairs["user_key"]).astype(np.int64) << 32
            | self._new_pairs["item_key"]
        )
        user_codes = np.arange(len(users))[:, None] << 32
        lists_by_model = (
            self._scored_sample.recommend_items(self._old_loaded_run),
            self._scored_sample.recommend_popular_items(self._old_loaded_run),
        )
        return [
            float(np.isin(user_codes | lists, new_pair_codes).any(axis=1).mean())
            for lists in lists_by_model
        ]


def _count_items(lists: Array) -> int:
    return int(np.count_nonzero(np.unique(lists)))
