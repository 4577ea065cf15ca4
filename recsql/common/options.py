"""Declares options as dataclass fields, from which flags, validation and docs are derived."""

import difflib
import math
import numbers
import typing
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Self, cast

from recsql.common.errors import OptionError
from recsql.common.ids import normalize_ids

Range = tuple[float, float]
# The metadata of a field that has no CLI flag and is not validated.
NOT_AN_OPTION = {"is_option": False}


@dataclass(frozen=True)
class Option:
    name: str
    value_type: type
    default: Any
    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    search: tuple[float, float] | None = None
    # The placeholder for the value in `--help`.
    metavar: str | None = None

    @property
    def is_set(self) -> bool:
        """Whether the value is a set of ids or names."""
        return typing.get_origin(self.value_type) is frozenset

    @property
    def is_range(self) -> bool:
        return typing.get_origin(self.value_type) is tuple

    def validate(self, value: Any) -> Any:
        """Return `value` converted to `value_type`, or raise an OptionError if it is invalid."""
        if value is None and self.default is None:
            return None
        if self.choices and value not in self.choices:
            choices = ", ".join(self.choices)
            raise OptionError(f"`{self.name}` must be one of {choices}, not {value!r}.")
        if self.is_set:
            return frozenset(normalize_ids(value))
        if self.is_range:
            return self._validate_range(value)
        if self.value_type is bool:
            return check_boolean(self.name, value)
        if self.value_type not in (int, float):
            return value
        return self._validate_number(value)

    def _validate_number(self, value: Any) -> Any:
        is_integer = self.value_type is int
        number_type = numbers.Integral if is_integer else numbers.Real
        if isinstance(value, bool) or not isinstance(value, number_type):
            expected = "a whole number" if is_integer else "a number"
            raise OptionError(f"`{self.name}` must be {expected}, not {value!r}.")
        number = cast(Any, self.value_type)(value)
        if not self.low <= number <= self.high:
            bounds = f"{self.low:,.10g} and {self.high:,.10g}"
            raise OptionError(f"`{self.name}` must be between {bounds}, not {value}.")
        return number

    def parse_values(self, values: Any) -> list[Any]:
        """Return the distinct, validated values of a scalar, iterable or comma-separated string."""
        if values is None:
            return []
        if isinstance(values, str):
            values = [self._parse_token(token) for token in values.replace(",", " ").split()]
        elif not isinstance(values, Iterable):
            values = [values]
        return list(dict.fromkeys(map(self.validate, values)))

    def _parse_token(self, token: str) -> Any:
        try:
            return self.value_type(token)
        except ValueError:
            return token

    def _validate_range(self, value: Any) -> Range:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise OptionError(f"`{self.name}` takes two numbers, low and high, not {value!r}.")
        low, high = map(replace(self, value_type=float, default=0).validate, value)
        if low >= high:
            raise OptionError(
                f"`{self.name}` needs a lower bound below its upper bound, not {value!r}."
            )
        return low, high


def check_boolean(name: str, value: Any) -> bool:
    """Return `value` as a bool. Reject other types, since the string "false" is truthy."""
    if not isinstance(value, Hashable) or value not in (True, False, None):
        raise OptionError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


SEED = Option("seed", int, 0, "Random seed.", 0, 2**32 - 1)
TOP_N = Option("top_n", int, 10, "Length of each user's stored list; 0 stores none.", 0, 100_000)
CUTOFFS = Option("at", int, 10, "Cutoffs of the ranking metrics; 10 is always included.", 1, 10_000)
METRICS = Option("metrics", str, None, "The metrics to show, such as rmse,ndcg_at_10.")
TRIALS = Option("trials", int, 30, "Number of hyperparameter settings to evaluate.", 1, 100_000)
RUN = Option("run", int, None, "The run to query (default: the live run).", 0, 2**31 - 1)


def option(
    default: Any,
    help: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    choices: tuple[str, ...] = (),
    search: tuple[float, float] | None = None,
    metavar: str | None = None,
) -> Any:
    """Declare a dataclass field as an option.

    Args:
        default: The default value. None means that the value is derived from the data.
        help: The description for `--help` and the docs.
        low: The minimum of a numeric option, inclusive.
        high: The maximum of a numeric option, inclusive.
        choices: The allowed values of a string option.
        search: The range that `tune` searches. With None, the option is not tuned.
        metavar: The placeholder for the value in `--help`.
    """
    metadata = {"help": help, "low": low, "high": high, "choices": choices, "search": search}
    return field(default=default, metadata=metadata | {"metavar": metavar})


def get_options(options_class: type[Any]) -> list[Option]:
    return _collect_options(cast(Hashable, options_class))


@cache
def _collect_options(options_class: Any) -> list[Option]:
    type_hints = typing.get_type_hints(options_class)
    return [
        Option(
            option_field.name,
            _unwrap_optional(type_hints[option_field.name]),
            option_field.default,
            **option_field.metadata,
        )
        for option_field in fields(options_class)
        if option_field.metadata != NOT_AN_OPTION
    ]


def _unwrap_optional(type_hint: Any) -> Any:
    return next(iter(typing.get_args(type_hint)), type_hint)


def require_known_options(
    names: Iterable[str], valid_names: Collection[str], owner_name: str
) -> None:
    """Raise an OptionError, with a suggestion, if one of `names` is not in `valid_names`."""
    for name in names:
        if name in valid_names:
            continue
        if close_matches := difflib.get_close_matches(name, valid_names, n=1):
            hint = f"Did you mean `{close_matches[0]}`?"
        else:
            hint = f"It has: {', '.join(valid_names) or 'none'}."
        raise OptionError(f"{owner_name} has no option {name!r}. {hint}")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Base class of option dataclasses. It validates every field on construction."""

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        require_known_options(keywords, cls.__dataclass_fields__, getattr(cls, "name", "This"))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for declaration in get_options(type(self)):
            value = getattr(self, declaration.name)
            if value is not declaration.default:
                object.__setattr__(self, declaration.name, declaration.validate(value))
