"""Declares a list request. Flags, keywords, HTTP fields and scenarios derive from its options."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from recsql.common.errors import OptionError
from recsql.common.ids import is_collection, normalize_id
from recsql.common.options import NOT_AN_OPTION, RUN, Option, Options, get_options, option
from recsql.store.spool import Event

IMPRESSION_RETENTION_DAYS = 90
# The options that are evaluated by a query on the database.
SQL_OPTIONS = ("where", "exclude_query", "not_shown_for", "per", "boost", "promote")
# An option that is missing here applies to every task.
_TASKS_BY_OPTION = {
    "exclude_query": ("recommend",),
    "not_shown_for": ("recommend",),
    "repeats": ("recommend",),
    "max_repeats": ("recommend",),
    "run": ("recommend", "similar"),
    "together": ("similar",),
    "cart": ("similar",),
    "window": ("trending",),
}
_DURATION_PATTERN = re.compile(r"[1-9]\d{0,4}[hdw]", re.IGNORECASE)
_HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 168}
_MAX_COUNT = 10**9


@dataclass(frozen=True, eq=False)
class Conditions:
    """The results of a request's SQL options, which `sql_conditions.py` evaluates."""

    # The ids of the items that match `where`.
    matching_ids: list[str] | None = None
    # By user id, the keys of the items that `exclude_query` or `not_shown_for` excludes.
    excluded_keys: Mapping[str | None, Any] = field(default_factory=dict)
    # The ids of the items that match `promote`.
    promoted_ids: list[str] | None = None
    # By item id, the multipliers that are not 1.
    boosts: Mapping[str, float] = field(default_factory=dict)
    # Pairs of an item id and the index of one of its values in the column `per`.
    item_groups: Sequence[tuple[str, int]] = ()


NO_CONDITIONS: Conditions = Conditions()


class UserContext(NamedTuple):
    """The subject of a list: any combination of a user id, a basket, ratings and attributes."""

    user_id: str | None = None
    # Item ids, oldest first.
    basket: tuple[str, ...] = ()
    # An anonymous user's ratings by item id, on the dataset's scale. They are unordered.
    ratings: Mapping[str, float] = {}
    # These override the stored attributes. An empty string marks a value as missing.
    attributes: Mapping[str, str] = {}
    # Events, and ids of listed items, that a server has spooled but not yet flushed.
    events: Sequence[Event] = ()
    impressions: Sequence[str] = ()


def normalize_attributes(attributes: Any) -> dict[str, str]:
    """Convert attribute names and values to text. None and NaN become the empty string."""
    if not isinstance(attributes, Mapping):
        raise OptionError(f"`attributes` takes a dict, such as {{'age': 30}}, not {attributes!r}.")
    if any(map(is_collection, attributes.values())):
        raise OptionError("`attributes` takes one value for each name.")
    return {
        normalize_id(name): "" if value is None or value != value else normalize_id(value)
        for name, value in attributes.items()
    }


@dataclass(frozen=True, kw_only=True)
class ListRequest(Options):
    """The subject, filters, reranking rules and page of a list."""

    name: ClassVar[str] = "A list"

    user_context: UserContext = field(default=UserContext(), metadata=NOT_AN_OPTION)
    # Set by the caller that has a session, from `sql_conditions.evaluate_conditions`.
    conditions: Conditions = field(default=NO_CONDITIONS, metadata=NOT_AN_OPTION)
    # The experiment that assigned the scenario.
    experiment: str | None = field(default=None, metadata=NOT_AN_OPTION)

    n: int = option(10, "Number of rows in each list.", 1, _MAX_COUNT)
    offset: int = option(0, "Number of rows to skip, for pagination.", 0, _MAX_COUNT)
    run: int | None = option(None, RUN.help, RUN.low, RUN.high)
    genre: frozenset[str] | None = option(None, "List only items that have any of these genres.")
    where: str | None = option(
        None,
        "List only items that match this SQL condition on the item columns, such as 'price < 30'.",
        metavar="CONDITION",
    )
    among: frozenset[str] | None = option(None, "List only items with these ids.", metavar="ID")
    exclude: frozenset[str] | None = option(None, "Exclude items with these ids.", metavar="ID")
    exclude_query: str | None = option(
        None, "Exclude the (user_id, item_id) pairs that this SQL query returns.", metavar="SQL"
    )
    repeats: bool | None = option(
        None,
        "Include items that the user has already rated or bought (default: the setting given at "
        "ingest, except that a basket's items are excluded).",
    )
    max_repeats: int | None = option(
        None, "Maximum number of listed items that the user already rated or bought.", 0, _MAX_COUNT
    )
    not_shown_for: str | None = option(
        None,
        "Exclude items of the lists recorded for the user within this duration, such as 7d.",
        metavar="TIME",
    )
    variety: float = option(
        0.0, "Penalty for similarity to higher-ranked items, from 0 (none) to 1. Try 0.5.", 0, 1
    )
    at_most: int | None = option(
        None, "Maximum number of items for each value of the column `per`.", 1, _MAX_COUNT
    )
    per: str | None = option(
        None, "Item column that `at_most` groups by, such as genres.", metavar="COLUMN"
    )
    boost: str | None = option(
        None,
        "SQL expression for each item's rank multiplier: 2 moves rank 10 to about rank 5.",
        metavar="EXPRESSION",
    )
    promote: str | None = option(
        None,
        "Reserve positions for the top-ranked items that match this SQL condition.",
        metavar="CONDITION",
    )
    slots: int | None = option(
        None, "Number of positions per page that `promote` reserves (default: 1).", 0, _MAX_COUNT
    )
    together: bool = option(
        False, "List items that are bought together with the item, instead of similar items."
    )
    cart: frozenset[str] | None = option(
        None,
        "With `together`: other cart items, whose co-purchases count too.",
        metavar="ID",
    )
    window: str = option("7d", "Time window to count in: hours, days or weeks, as in 36h or 2w.")
    scenario: str | None = option(
        None, "Use the stored options of this scenario or experiment.", metavar="NAME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.at_most is None) != (self.per is None):
            raise OptionError("`at_most` and `per` require each other. Give both.")
        if self.slots is not None and self.promote is None:
            raise OptionError("`slots` needs `promote`.")
        if self.together and self.run is not None:
            raise OptionError("`together` is computed from the orders, so it takes no `run`.")
        if self.cart and not self.together:
            raise OptionError("`cart` needs `together=True`.")
        self.parse_hours("window")
        if self.parse_hours("not_shown_for") > _HOURS_PER_UNIT["d"] * IMPRESSION_RETENTION_DAYS:
            raise OptionError(
                f"`not_shown_for` must be at most {IMPRESSION_RETENTION_DAYS} days, the retention "
                "period of impressions."
            )

    def parse_hours(self, option_name: str) -> int:
        """Return the duration in the option `option_name` in hours, or 0 if it is not set."""
        duration = getattr(self, option_name)
        if duration is None:
            return 0
        if not _DURATION_PATTERN.fullmatch(str(duration)):
            raise OptionError(
                f"`{option_name}` takes a duration such as 36h, 7d or 2w, not {duration!r}."
            )
        return int(duration[:-1]) * _HOURS_PER_UNIT[duration[-1].lower()]

    @property
    def has_rules(self) -> bool:
        """Whether any option requires reranking."""
        rules = self.max_repeats, self.per, self.boost, self.promote
        return bool(self.variety) or any(rule is not None for rule in rules)

    @property
    def has_sql_options(self) -> bool:
        return any(getattr(self, name) is not None for name in SQL_OPTIONS)

    @property
    def batch_key(self) -> Hashable:
        """Every field but `user_context`. Requests with equal keys are scored as one batch."""
        return tuple(value for name, value in vars(self).items() if name != "user_context")

    def merge_options(self, **overrides: Any) -> ListRequest:
        """Return a copy with the `overrides` that are not None.

        `where`, `exclude_query`, `among` and `exclude` are combined with this request's values
        instead of replacing them, so an override can only narrow the list.
        """
        changes = {name: value for name, value in overrides.items() if value is not None}
        merged = replace(self, **changes)
        combined: dict[str, Any] = {}
        if self.where and merged.where not in (None, self.where):
            combined["where"] = f"({self.where}\n) and ({merged.where}\n)"
        if self.exclude_query and merged.exclude_query not in (None, self.exclude_query):
            template = "select user_id::varchar as user_id, item_id::varchar as item_id from ({}\n)"
            queries = self.exclude_query, merged.exclude_query
            combined["exclude_query"] = " union all ".join(map(template.format, queries))
        if self.among is not None and merged.among is not None:
            combined["among"] = self.among & merged.among
        if self.exclude and merged.exclude is not None:
            combined["exclude"] = self.exclude | merged.exclude
        return replace(merged, **combined) if combined else merged


def list_task_options(task: str) -> list[Option]:
    """Return the options of `ListRequest` that apply to `task`."""
    return [
        list_option
        for list_option in get_options(ListRequest)
        if task in _TASKS_BY_OPTION.get(list_option.name, [task])
    ]
