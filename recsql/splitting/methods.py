"""The split methods. Each selects the test events, and none writes to the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.common.options import Options, option
from recsql.common.timestamps import to_timestamp_us
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

EventTable = SqlQuery | Relation
SplitSettings = dict[str, Any]

DEFAULT_SETTINGS_BY_METHOD: dict[str, SplitSettings] = {
    "per-user": {"test_fraction": 0.2, "ties": "auto", "seed": 0},
    "global-time": {"test_fraction": 0.2, "cutoff": None},
    "leave-last": {"last": 1, "ties": "auto", "seed": 0},
    "random": {"test_fraction": 0.2, "seed": 0},
    "kfold": {"folds": 5, "seed": 0},
    "rolling": {"folds": 3, "test_fraction": 0.3},
}
# With more tied test ratings, breaking ties by item id would bias the test set to the highest ids.
_MAX_TIE_FRACTION = 0.1
# A method needs this number of test users, or this fraction of all users.
_MIN_TEST_USERS = 100
_MIN_TEST_USER_FRACTION = 0.2
_MAX_TIMESTAMP_US = 2**62
_MAX_DENOMINATOR = 10**9
_BASKETS_QUERY = "select user_key, moment, min(item_key) as item_key from $events group by all"
_EVENTS_AT_TIMESTAMPS_QUERY = "from $events semi join $timestamps using (user_key, moment)"


@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    method: str | None = option(
        None,
        "How to select the test set (default: per-user; global-time for events with timestamps).",
        choices=tuple(DEFAULT_SETTINGS_BY_METHOD),
    )
    test_fraction: float | None = option(
        None,
        "Fraction of the rows to test on (default: 0.2; for all rolling windows together, 0.3).",
        1e-6,
        1 - 1e-6,
    )
    cutoff: str | None = option(None, "global-time: test on the rows after this ISO time, in UTC.")
    last: int | None = option(
        None, "leave-last: test ratings or baskets per user (default: 1).", 1, 10**6
    )
    folds: int | None = option(
        None, "kfold and rolling: number of folds (default: 5 and 3).", 2, 100
    )
    ties: str | None = option(
        None,
        "per-user and leave-last: how to order rows with equal timestamps (default: auto).",
        choices=("auto", "item", "random"),
    )
    seed: int | None = option(None, "Random seed (default: 0).", 0, 2**32 - 1)

    def get_overrides(self) -> SplitSettings:
        """Return the options that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def resolve_settings(self) -> tuple[str, SplitSettings]:
        """Validate the options, and return the method and its settings, including defaults."""
        overrides = self.get_overrides()
        method = overrides.pop("method", "per-user" if self.cutoff is None else "global-time")
        defaults = DEFAULT_SETTINGS_BY_METHOD[method]
        if unsupported_names := sorted(overrides.keys() - defaults.keys()):
            raise OptionError(f"`{unsupported_names[0]}` does not apply to `method={method!r}`.")
        if self.cutoff is not None and self.test_fraction is not None:
            raise OptionError("Give `cutoff` or `test_fraction`, not both.")
        return method, defaults | overrides


@dataclass(frozen=True)
class Fold:
    test_events: EventTable
    # The last timestamp of the training set, if it is the same for all users.
    train_end_us: int | None = None
    # The last timestamp of the test set, if the fold is a time window.
    test_end_us: int | None = None
    # The auxiliary events that a test file lists.
    listed_auxiliary_events: EventTable | None = None

    def build_hidden_events_query(self, events: EventTable, test_events: EventTable) -> SqlQuery:
        """Return a query for the `events` that are in neither partition of a split with a goal."""
        query = SqlQuery(
            "splitting/hidden_events",
            events=events,
            test_events=test_events,
            train_end_us=self.train_end_us,
        )
        if self.listed_auxiliary_events is None:
            return query
        return SqlQuery(
            "from $hidden union from $listed", hidden=query, listed=self.listed_auxiliary_events
        )


@dataclass(frozen=True)
class SplitSelection:
    """The test events that a method selected, before they are stored as a split."""

    method: str
    # Every "auto" is resolved, so equal settings select the same events.
    settings: SplitSettings
    folds: Sequence[Fold]


@dataclass(frozen=True)
class Splitter:
    """Selects the test events from `events`. Logs each fallback, unless `is_quiet`."""

    session: Session
    events: EventTable
    is_implicit: bool
    is_quiet: bool = False
    # Set only with a goal, in which case `events` has only the goal events.
    auxiliary_events: EventTable | None = None

    @classmethod
    def from_funnel_events(
        cls, session: Session, events: EventTable, is_quiet: bool = False
    ) -> Splitter:
        """Create a splitter that selects only goal events."""
        return cls(
            session,
            SqlQuery("from $events where not is_evidence", events=events),
            is_implicit=True,
            is_quiet=is_quiet,
            auxiliary_events=SqlQuery("from $events where is_evidence", events=events),
        )

    @cached_property
    def _user_histories(self) -> EventTable:
        if self.auxiliary_events is None:
            return self.events
        return self.session.create_temp_table(
            "splitting/goal_histories",
            goal_events=self.events,
            auxiliary_events=self.auxiliary_events,
        )

    def split_by_options(self, options: SplitOptions) -> SplitSelection:
        """Apply `options`. Timed implicit events default to global-time, given enough users."""
        method, settings = options.resolve_settings()
        is_default_method = options.get_overrides().keys() <= {"test_fraction", "seed"}
        if is_default_method and self.is_implicit and self._has_timestamps():
            test_fraction = settings["test_fraction"]
            train_end_us = self._find_train_end(test_fraction)
            counts = self.session.fetch_record(
                "splitting/returning_users", events=self._user_histories, train_end_us=train_end_us
            )
            if _has_enough_users(counts["n_returning"], counts["n_users"]):
                return self._split_at_timestamp(train_end_us, {"test_fraction": test_fraction})
            self._log_fallback(
                f"Only {counts['n_returning']:,} of {counts['n_users']:,} users have events both "
                "before and after the global cutoff time, so the split is per-user."
            )
        return self.split_by_method(method, settings)

    def split_by_method(self, method: str, overrides: SplitSettings) -> SplitSelection:
        """Apply `method`, with its defaults for the settings that `overrides` lacks."""
        settings = DEFAULT_SETTINGS_BY_METHOD[method] | overrides
        match method:
            case "global-time":
                return self._split_by_global_time(settings)
            case "rolling":
                return self._split_into_windows(settings)
            case "random":
                return self._split_randomly(settings)
            case "kfold":
                return self._split_into_random_folds(settings)
        settings["ties"], test_events = self._select_latest_per_user(settings)
        if settings["ties"] != "random":
            del settings["seed"]
        return SplitSelection(method, settings, [Fold(test_events)])

    def _select_latest_per_user(self, settings: SplitSettings) -> tuple[str, EventTable]:
        """Return the resolved tie rule, and the test events of per-user or leave-last."""
        session = self.session
        events = self._user_histories
        tie_rule = settings["ties"]
        if tie_rule == "auto" and self.is_implicit:
            tie_rule = self._choose_basket_tie_rule()
        if tie_rule == "whole":
            # With one row per basket, no basket can be in both partitions.
            baskets = session.create_temp_table(_BASKETS_QUERY, events=events)
            test_baskets = self._run_per_user_query(baskets, settings)
            return "whole", session.create_temp_table(
                _EVENTS_AT_TIMESTAMPS_QUERY, events=events, timestamps=test_baskets
            )
        test_events = self._run_per_user_query(events, settings)
        if tie_rule == "item":
            return "item", test_events
        ties = session.create_temp_table("splitting/ties", events=events, test_events=test_events)
        if tie_rule == "auto" and self._choose_rating_tie_rule(test_events, ties) == "item":
            return "item", test_events
        tied_events = session.create_temp_table(
            "splitting/random_keys",
            events=SqlQuery(_EVENTS_AT_TIMESTAMPS_QUERY, events=events, timestamps=ties),
            seed=settings["seed"],
        )
        return "random", SqlQuery(
            "splitting/shuffle_ties", test_events=test_events, ties=ties, tied_events=tied_events
        )

    def _run_per_user_query(self, events: EventTable, settings: SplitSettings) -> Relation:
        return self.session.create_temp_table(
            "splitting/per_user",
            events=events,
            last=settings.get("last"),
            **_compute_train_ratio(settings.get("test_fraction", 1)),
        )

    def _choose_basket_tie_rule(self) -> str:
        counts = self.session.fetch_record(
            "splitting/splittable_users", events=self._user_histories
        )
        if _has_enough_users(counts["n_with_two_timestamps"], counts["n_with_two_events"]):
            return "whole"
        self._log_fallback(
            "Too few users have events at two timestamps, so the split samples within each "
            "basket. It measures completing a basket, not predicting the next one."
        )
        return "random"

    def _choose_rating_tie_rule(self, test_events: Relation, ties: Relation) -> str:
        tie_fraction = self.session.fetch_value(
            "splitting/tie_fraction",
            test_events=test_events,
            ties=ties,
            dominant_users=self._build_dominant_users_query(),
        )
        if tie_fraction <= _MAX_TIE_FRACTION:
            return "item"
        self._log_fallback(
            f"{tie_fraction:.0%} of the test set has the timestamp of a training row of the same "
            "user, so rows with equal timestamps are put in a seeded random order."
        )
        return "random"

    def _split_by_global_time(self, settings: SplitSettings) -> SplitSelection:
        if settings["cutoff"] is None:
            test_fraction = settings["test_fraction"]
            train_end_us = self._find_train_end(test_fraction)
            return self._split_at_timestamp(train_end_us, {"test_fraction": test_fraction})
        if not self._has_timestamps():
            raise OptionError("`cutoff` needs timestamps, and the database has none.")
        cutoff = _parse_cutoff(settings["cutoff"])
        return self._split_at_timestamp(to_timestamp_us(cutoff), {"cutoff": cutoff.isoformat()})

    def _split_at_timestamp(self, train_end_us: int, settings: SplitSettings) -> SplitSelection:
        test_events = SqlQuery(
            "from $events where moment > $start_us", events=self.events, start_us=train_end_us
        )
        return SplitSelection("global-time", settings, [Fold(test_events, train_end_us)])

    def _split_into_windows(self, settings: SplitSettings) -> SplitSelection:
        """Select consecutive time windows, with equal event counts as far as ties allow."""
        n_folds = settings["folds"]
        boundaries_us = [
            self._find_train_end(settings["test_fraction"] * n_remaining / n_folds)
            for n_remaining in range(n_folds, 0, -1)
        ]
        boundaries_us.append(_MAX_TIMESTAMP_US)
        if len(set(boundaries_us)) < len(boundaries_us):
            raise OptionError(f"The data has too few distinct timestamps for {n_folds} windows.")
        folds = []
        for start_us, end_us in pairwise(boundaries_us):
            test_events = SqlQuery(
                "from $events where moment > $start_us and moment <= $end_us",
                events=self.events,
                start_us=start_us,
                end_us=end_us,
            )
            folds.append(Fold(test_events, start_us, end_us))
        return SplitSelection("rolling", settings, folds)

    def _split_randomly(self, settings: SplitSettings) -> SplitSelection:
        events = SqlQuery("splitting/random_keys", events=self.events, seed=settings["seed"])
        train_ratio = _compute_train_ratio(settings["test_fraction"])
        test_events = SqlQuery("splitting/random", events=events, **train_ratio)
        return SplitSelection("random", settings, [Fold(test_events)])

    def _split_into_random_folds(self, settings: SplitSettings) -> SplitSelection:
        events = SqlQuery("splitting/random_keys", events=self.events, seed=settings["seed"])
        n_folds = settings["folds"]
        folds = [
            Fold(SqlQuery("splitting/kfold", events=events, n_folds=n_folds, fold=fold_number))
            for fold_number in range(1, n_folds + 1)
        ]
        return SplitSelection("kfold", settings, folds)

    def _has_timestamps(self) -> bool:
        query = "select bool_or(is_timed) from $events"
        return bool(self.session.fetch_value(query, events=self.events))

    def _find_train_end(self, test_fraction: float) -> Any:
        """Return the timestamp that `test_fraction` of the events follow."""
        return self.session.fetch_value(
            "splitting/global_time",
            events=self.events,
            dominant_users=self._build_dominant_users_query(),
            **_compute_train_ratio(test_fraction),
        )

    def _build_dominant_users_query(self) -> SqlQuery:
        return SqlQuery("splitting/dominant_users", pool=self.events)

    def _log_fallback(self, message: str) -> None:
        if not self.is_quiet:
            log_warning(message)


def _parse_cutoff(cutoff: object) -> datetime:
    try:
        timestamp = datetime.fromisoformat(str(cutoff).strip())
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise OptionError(
            f"`cutoff` takes a time such as 2024-01-31 or '2024-01-31 18:00', not {cutoff!r}."
        ) from None


def _has_enough_users(n_test_users: int, n_users: int) -> bool:
    return n_test_users >= max(1, min(_MIN_TEST_USERS, _MIN_TEST_USER_FRACTION * n_users))


def _compute_train_ratio(test_fraction: float) -> dict[str, int]:
    """Return 1 - `test_fraction` as two integer SQL parameters, for exact arithmetic."""
    ratio = 1 - Fraction(str(test_fraction)).limit_denominator(_MAX_DENOMINATOR)
    return {"train_numerator": ratio.numerator, "train_denominator": ratio.denominator}
