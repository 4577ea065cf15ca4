"""Options for reading a source of ratings, events, items or users."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recsql.common.errors import OptionError
from recsql.common.options import Options, option
from recsql.ingest import column_roles
from recsql.ingest.column_roles import Role

MAX_RATING = 1e6
MAX_WEIGHT = 1e12
_COLUMN_TYPES = ("number", "boolean", "date", "text")
TEST_FILE_OPTIONS = (
    "user_column",
    "item_column",
    "rating_column",
    "time_column",
    "date_format",
    "weight_column",
    "kind_column",
    "encoding",
    "sheet",
    "implicit",
    "layout",
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    user_column: str | None = option(
        None, "The column of user ids: a name, or a number starting at 1."
    )
    item_column: str | None = option(None, "The column of item ids: a name or a number.")
    rating_column: str | None = option(None, "The column of ratings: a name or a number.")
    time_column: str | None = option(
        None,
        "The column of timestamps: a name, a number, 'none' to ignore times, or 'order' if the "
        "rows are in chronological order.",
    )
    weight_column: str | None = option(
        None, "The column of event quantities or counts: a name, a number or 'none'."
    )
    kind_column: str | None = option(
        None, "The column of event kinds, such as view or purchase: a name, a number or 'none'."
    )
    price_column: str | None = option(
        None, "The column of unit prices: a name, a number or 'none'."
    )
    kind_weights: str | Mapping[str, float] | None = option(
        None,
        "The weight of each event kind, such as view=1,cart=3,purchase=10. "
        "Without a source, the weights are stored in the database for later events.",
    )
    items_id_column: str | None = option(None, "The item file's id column: a name or a number.")
    users_id_column: str | None = option(None, "The user file's id column: a name or a number.")
    title_column: str | None = option(None, "The item file's title column: a name or a number.")
    genres_column: str | None = option(None, "The item file's genres column: a name or a number.")
    genres_separator: str | None = option(
        None, "The separator between an item's genres, or 'none' to read the field as one genre."
    )
    column_types: str | Mapping[str, str] | None = option(
        None,
        "The types of item or user columns (number, boolean, date or text), such as stock=number.",
    )
    complete: bool = option(
        False, "The item file is the complete catalog: stop recommending items that it omits."
    )
    layout: str | None = option(
        None,
        "The layout of the source: wide (a column per item), lists (a line per user), blocks (a "
        "block of rows per item) or baskets (a line per basket). By default, a row per event.",
        choices=("wide", "lists", "blocks", "baskets"),
    )
    encoding: str | None = option(
        None, "The encoding of text files, such as cp1251 (default: detected)."
    )
    sheet: str | None = option(
        None, "The workbook sheet to read. Without a source, it applies to the item file."
    )
    date_format: str | None = option(
        None,
        "The format of timestamps: dmy, mdy, ymd, epoch, or a pattern such as '%d/%m/%Y %H:%M'.",
    )
    decimal: str | None = option(
        None, "The decimal separator, for ambiguous numbers such as 1.200.", choices=(".", ",")
    )
    scale: tuple[float, float] | None = option(
        None,
        "The minimum and maximum rating. A row outside this range is invalid.",
        -MAX_RATING,
        MAX_RATING,
    )
    unrated: float | None = option(
        None, "The rating value that means seen but not rated, such as 0.", -MAX_RATING, MAX_RATING
    )
    implicit: bool = option(
        False, "Read the rows as events, such as clicks or purchases, that have no rating."
    )
    repeats: bool | None = option(
        None,
        "Allow recommending items that the user has already bought or seen. "
        "The setting is stored in the database.",
    )
    goal: str | Sequence[str] | None = option(
        None,
        "The event kinds to predict, or 'all' (default for a new database: the kind with the "
        "highest weight). The setting is stored in the database.",
    )
    skip_bad_rows: bool = option(
        False, "Load the valid rows, and store the invalid ones in rejected_rows."
    )
    accept_changes: bool = option(
        False,
        "Load a source even if it is inconsistent with the stored data, or removes much of it.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale and self.implicit:
            raise OptionError(
                "`scale` is for ratings, and `implicit` is for events. Specify only one."
            )
        if self.kind_weights is not None:
            object.__setattr__(self, "kind_weights", self.weights_by_kind)
        if self.column_types is not None:
            object.__setattr__(self, "column_types", self.types_by_column)

    @property
    def changes_settings(self) -> bool:
        return any(value is not None for value in (self.repeats, self.goal, self.kind_weights))

    @property
    def row_noun(self) -> str:
        return "event" if self.implicit else "rating"

    @property
    def weights_by_kind(self) -> dict[str, float]:
        """`kind_weights` as a dict with lowercase keys."""
        return {} if self.kind_weights is None else _parse_kind_weights(self.kind_weights)

    @property
    def types_by_column(self) -> dict[str, str]:
        """`column_types` as a dict with lowercase keys."""
        pairs = [] if self.column_types is None else _parse_pairs(self.column_types)
        if not all(name and type_name in _COLUMN_TYPES for name, type_name in pairs):
            raise OptionError(
                f"`column_types` takes columns, each with one of {', '.join(_COLUMN_TYPES)}, as in "
                f"`column_types='stock=number,size=text'`, not {self.column_types!r}."
            )
        return dict(pairs)

    def get_roles(self) -> list[Role]:
        """Return the rating or event roles, each with its `…_column` option applied."""
        roles = column_roles.EVENT_ROLES if self.implicit else column_roles.RATING_ROLES
        return [role.apply_options(self) for role in roles]


def _parse_pairs(option_value: str | Mapping[str, object]) -> list[tuple[str, str]]:
    """Return the lowercase (name, value) pairs of a mapping, or of text such as `a=1,b=2`."""
    if isinstance(option_value, Mapping):
        pairs = [(str(name), str(value)) for name, value in option_value.items()]
    else:
        assignments = str(option_value).strip(", ").split(",")
        pairs = [assignment.rpartition("=")[::2] for assignment in assignments]
    return [(name.strip().lower(), value.strip().lower()) for name, value in pairs]


def _parse_kind_weights(kind_weights: str | Mapping[str, float]) -> dict[str, float]:
    pairs = _parse_pairs(kind_weights)
    try:
        weights = {kind: float(weight) for kind, weight in pairs}
    except ValueError:
        weights = {}
    is_valid = all(kind and math.fabs(weight) <= MAX_WEIGHT for kind, weight in weights.items())
    if not (weights and is_valid and len(weights) == len(pairs)):
        raise OptionError(
            "`kind_weights` takes each kind once, with a number, as in "
            f"`kind_weights='view=1,purchase=10'`, not {kind_weights!r}."
        )
    return weights
