"""Assigns a source column to each role, such as user or time, by name or by position."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from recsql.common.errors import InputError
from recsql.ingest import column_inference
from recsql.ingest.column_inference import ColumnSampler

# The value of `time_column` that declares the rows to be in chronological order.
FILE_ORDER = "order"
_MAX_LISTED_COLUMNS = 30

_ID_SUFFIX = "(id|ids|idx|no|nr|number|key|code)?"
_ITEM_NOUN = (
    "(item|movie|film|book|product|song|track|artist|game|anime|show|video|article|business"
    "|recipe|joke|course|stock)"
)
_EVENT_PREFIX = (
    "(rating|rated|review|reviewed|order|purchase|event|created|updated|watched|invoice"
    "|transaction|interaction|unix|unixreview|epoch)"
)


@dataclass(frozen=True)
class Role:
    """The purpose of a source column, such as user or time, and how to identify that column."""

    name: str
    # Patterns for the normalized column name, in order of precedence.
    patterns: tuple[str, ...]
    is_required: bool = True
    # The value of the role's `…_column` option: a column name or a 1-based column number.
    selector: str | None = None
    # The prefix of that option, if it differs from `name`.
    option_prefix: str | None = None
    # Whether the role is assigned by position in a file with no header.
    is_positional: bool = True

    @property
    def quoted_option(self) -> str:
        return f"`{self.option_prefix or self.name}_column`"

    @property
    def is_disabled(self) -> bool:
        if self.selector == FILE_ORDER:
            return self.name == "time"
        return self.selector == "none" and not self.is_required

    @property
    def is_selected_by_name(self) -> bool:
        return self.selector is not None and not (self.selector.isdecimal() or self.is_disabled)

    def apply_options(self, options: object) -> Role:
        """Return a copy whose `selector` is this role's `…_column` value in `options`."""
        column = getattr(options, f"{self.name}_column")
        return replace(self, selector=None if column is None else str(column))

    def find_candidates(self, header: Sequence[str]) -> list[int]:
        """Return the indices in `header` that match `selector`, or else the best of `patterns`."""
        if self.selector is not None:
            exact_matches = [
                index for index, name in enumerate(header) if name.strip() == self.selector
            ]
            return exact_matches or _match_columns(re.escape(normalize_name(self.selector)), header)
        matches = (_match_columns(pattern, header) for pattern in self.patterns)
        return next(filter(None, matches), [])


USER = Role(
    "user",
    (
        f"(user|customer|cust|reviewer|member|client|visitor|shopper|account){_ID_SUFFIX}|uid",
        "(user|customer|reviewer|member)name",
        f"(buyer|listener|player|subscriber|household){_ID_SUFFIX}",
    ),
)
ITEM = Role(
    "item",
    (
        f"{_ITEM_NOUN}{_ID_SUFFIX}|isbn(10|13)?|asin|sku|iid",
        "parentasin",
        "(variant|album|listing|content)(id|code)",
    ),
)
RATING = Role(
    "rating", (f"({_ITEM_NOUN}|user|your|my|star|review)?(ratings?|score|stars?)|overall",)
)
TIME = Role(
    "time",
    (
        f"{_EVENT_PREFIX}?(timestamp|time|date|datetime|ts|tstamp)(utc|ms|s|rated)?|{_EVENT_PREFIX}(at|on)|epoch",
        "(sale|visit|click|ordered|purchased|played)(timestamp|time|date|datetime|at|on)",
    ),
    is_required=False,
)
WEIGHT = Role(
    "weight",
    (
        "(item|product|order|line)?(quantity|qty)(ordered|sold|purchased)?|units(sold)?",
        "(play|listen|click|view|purchase|event)?(count|cnt)|(n|num)?(plays|listens|clicks|views)",
        "weight",
    ),
    is_required=False,
    is_positional=False,
)
PRICE = Role(
    "price",
    ("unitprice|priceperunit|priceeach", "(lineitem|item|product)price", "price", "itemcost"),
    is_required=False,
    is_positional=False,
)
KIND = Role(
    "kind",
    (
        "(event|action|interaction|behaviou?r)(type|kind)",
        "eventname",
        "event|action|behaviou?r|kind",
    ),
    is_required=False,
    is_positional=False,
)
TITLE = Role("title", (f"{_ITEM_NOUN}?title", f"{_ITEM_NOUN}?name"))
GENRES = Role(
    "genres", (f"{_ITEM_NOUN}?genres?", f"{_ITEM_NOUN}?categor(y|ies)"), is_required=False
)

_ITEM_OR_TITLE = replace(ITEM, patterns=(*ITEM.patterns, *TITLE.patterns[:1], f"{_ITEM_NOUN}name"))
RATING_ROLES = (USER, _ITEM_OR_TITLE, RATING, TIME)
EVENT_ROLES = (USER, _ITEM_OR_TITLE, TIME, WEIGHT, KIND, PRICE)

# These take precedence in a shop's order export, where every guest has the customer id 0, and
# `Item #` or `Item ID` is the line number within the order.
_ORDER_EXPORT_PATTERNS = {
    "user": ("billing e ?mail( address)?|e ?mail billing",),
    "item": ("((lineitem|item|product) )?sku", "product id", "(lineitem|item|product) name"),
    "time": ("order date|created at",),
    "weight": ("((lineitem|item) )?(quantity|qty)",),
    "price": ("lineitem price|item cost",),
}


@lru_cache(maxsize=256)
def normalize_name(name: str) -> str:
    """Return the column `name` in lowercase, without punctuation or a bracketed unit."""
    name_without_unit = re.sub(r"[(\[].*[)\]]", "", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]", "", name_without_unit).lower()


def _match_columns(pattern: str, header: Sequence[str]) -> list[int]:
    if not pattern:
        return []
    return [
        index for index, name in enumerate(header) if re.fullmatch(pattern, normalize_name(name))
    ]


def count_matching_roles(roles: Sequence[Role], header: Sequence[str]) -> int:
    """Return the number of `roles` that have a candidate column in `header`."""
    return sum(
        bool(
            (role.is_selected_by_name and role.find_candidates(header))
            or replace(role, selector=None).find_candidates(header)
            or (role.name in ("user", "item") and any(_infer_candidates(role, header, None)))
        )
        for role in roles
    )


def assign_by_name(
    roles: Sequence[Role],
    header: Sequence[str],
    source_name: str,
    sampler: ColumnSampler | None = None,
) -> dict[str, int]:
    """Return each role's column index: by its selector, else a standard name, else inference.

    Inference requires `sampler`. With it, the result may also contain "clock", a separate
    time-of-day column, and "order", which groups rows that share a user and a time.
    """
    if list(header) == [str(index) for index in range(len(header))]:  # pandas's default labels.
        return assign_by_position(roles, len(header), source_name)
    positions: dict[str, int] = {}
    is_export = column_inference.is_order_export(header)
    for role in sorted(roles, key=lambda role: role.selector is None):
        # A column named "order" can still be selected by that name.
        if role.is_disabled and not (role.selector == FILE_ORDER and role.find_candidates(header)):
            continue
        unassigned_names = _mask_assigned_columns(header, positions)
        if role.selector is None and sampler:
            candidates = _find_best_candidates(role, unassigned_names, sampler, is_export)
        else:
            candidates = _resolve_column_number(role, len(header), positions)
            candidates = candidates or role.find_candidates(unassigned_names)
        if len(candidates) > 1:
            raise _create_ambiguous_column_error(role, candidates, header, source_name)
        if candidates:
            positions[role.name] = candidates[0]
        elif role.is_required or role.selector is not None:
            raise _create_missing_column_error(role, header, source_name)
    if sampler is None:
        return positions
    return _infer_optional_roles(roles, header, positions, sampler)


def _infer_optional_roles(
    roles: Sequence[Role],
    header: Sequence[str],
    assigned_positions: Mapping[str, int],
    sampler: ColumnSampler,
) -> dict[str, int]:
    """Return `assigned_positions` plus the inferred optional roles, "clock" and "order"."""
    positions = dict(assigned_positions)
    order_index = None
    if "user" in positions and any(role.name == "weight" for role in roles):
        shared_indices = [positions[name] for name in ("user", "time") if name in positions]
        order_index = column_inference.find_order_column(
            _mask_assigned_columns(header, positions), shared_indices, sampler
        )
    for role in roles:
        if role.selector is not None or role.name in positions:
            continue
        ranked_groups = _infer_candidates(role, _mask_assigned_columns(header, positions), sampler)
        candidates = next(filter(None, ranked_groups), [])
        if len(candidates) != 1:
            continue
        # An empty time or quantity would invalidate a row that is valid without that column.
        allows_empty_fields = (
            role.name not in ("time", "weight")
            or (role.name == "time" and order_index is not None)
            or (role.name == "weight" and "kind" in positions)
        )
        if allows_empty_fields or _is_fully_populated(candidates[0], positions, sampler):
            positions[role.name] = candidates[0]
    if "time" in positions and any(role.name == "time" and role.selector is None for role in roles):
        clock_index = column_inference.find_time_of_day_column(positions["time"], header, sampler)
        if clock_index is not None:
            positions["clock"] = clock_index
    if order_index is not None:
        positions["order"] = order_index
    return positions


def _mask_assigned_columns(header: Sequence[str], positions: Mapping[str, int]) -> list[str]:
    """Return `header` with "" for each column that is in `positions`."""
    return ["" if index in positions.values() else name for index, name in enumerate(header)]


def is_unambiguous_by_name(role: Role, header: Sequence[str]) -> bool:
    """Return whether one column has a standard name for `role` and no other is a candidate."""
    name_matches = {index for pattern in role.patterns for index in _match_columns(pattern, header)}
    other_groups = [*_infer_candidates(role, header, None), _find_preferred_columns(role, header)]
    return len(name_matches) == 1 and name_matches == name_matches.union(*other_groups)


def _find_preferred_columns(role: Role, header: Sequence[str]) -> list[int]:
    """Match Olist's customer_unique_id, since its customer_id changes with each order."""
    return _match_columns("customeruniqueid", header) if role.name == "user" else []


def _find_best_candidates(
    role: Role, header: Sequence[str], sampler: ColumnSampler, is_export: bool
) -> list[int]:
    """Return the top-ranked column indices by standard name or, if required, by inference."""
    export_patterns = _ORDER_EXPORT_PATTERNS.get(role.name, ()) if is_export else ()
    ranked_groups = [
        [
            index
            for index, name in enumerate(header)
            if re.fullmatch(pattern, column_inference.tokenize_name(name))
        ]
        for pattern in export_patterns
    ]
    ranked_groups.append(_find_preferred_columns(role, header))
    ranked_groups += [_match_columns(pattern, header) for pattern in role.patterns]
    candidates = next(filter(None, ranked_groups), [])
    if role.is_required and not is_unambiguous_by_name(role, header):
        ranked_groups += _infer_candidates(role, header, sampler)
        # If every candidate is empty, the rows are later reported as anonymous or invalid.
        non_empty_groups = (
            [index for index in group if not sampler.is_empty(index)] for group in ranked_groups
        )
        candidates = next(filter(None, non_empty_groups), candidates)
    if role.name == "user" and len(candidates) == 1:
        email_indices = [
            index
            for group in ranked_groups
            for index in group
            if "email" in normalize_name(header[index])
        ]
        if email_indices and column_inference.has_shared_guest_id(
            sampler.get_head(candidates[0]), sampler.get_head(email_indices[0])
        ):
            return email_indices[:1]
    if len(candidates) > 1:
        # Prefer top-level columns to nested ones.
        candidates = [index for index in candidates if "." not in header[index]] or candidates
    if role.name == "price" and len(candidates) > 1:
        return []  # Prices are optional, so an ambiguous one must not fail the ingest.
    if role.name == "time" and len(candidates) == 2:
        return _resolve_time_candidates(candidates, header, sampler)
    return candidates


def _resolve_time_candidates(
    candidates: list[int], header: Sequence[str], sampler: ColumnSampler
) -> list[int]:
    """Of two `candidates`, prefer a timestamp to a date, and a date to its time of day."""
    date_indices = [
        index for index in candidates if column_inference.is_date_column(sampler.get_head(index))
    ]
    if len(date_indices) != 1:
        return candidates
    [other_index] = set(candidates) - set(date_indices)
    if column_inference.find_time_of_day_column(date_indices[0], header, sampler) == other_index:
        return date_indices
    name_stems = {
        re.sub("timestamp|datetime|date|time", "", normalize_name(header[index]))
        for index in candidates
    }
    if len(name_stems) == 1 and column_inference.is_timestamp_column(sampler.get_head(other_index)):
        return [other_index]
    return candidates


def _infer_candidates(
    role: Role, header: Sequence[str], sampler: ColumnSampler | None
) -> list[list[int]]:
    ranked_groups = column_inference.infer_candidates(role.name, header, sampler)
    if role.patterns == _ITEM_OR_TITLE.patterns:
        ranked_groups += column_inference.infer_candidates("title", header, sampler)[:1]
    return ranked_groups


def _is_fully_populated(index: int, positions: Mapping[str, int], sampler: ColumnSampler) -> bool:
    """Return whether column `index` has a value in every sampled row that has an item."""
    items = sampler.get_head(positions.get("item", index))
    return all(field for field, item in zip(sampler.get_head(index), items, strict=True) if item)


def assign_by_position(roles: Sequence[Role], width: int, source_name: str) -> dict[str, int]:
    """Return each role's column index: numeric selectors first, then the other roles in order."""
    positions: dict[str, int] = {}
    for role in roles:
        if candidates := _resolve_column_number(role, width, positions):
            positions[role.name] = candidates[0]
        elif role.selector is not None and not role.is_disabled:
            raise InputError(
                f"{source_name} has no header, so {role.quoted_option} needs a number from 1 to "
                f"{width}."
            )
    roles = [role for role in roles if role.is_positional]
    # An item file has its id in the first column, whichever column has the title.
    if roles[0].name == "item" and roles[0].selector is None and 0 not in positions.values():
        positions["item"] = 0
    unassigned_indices = [index for index in range(width) if index not in positions.values()]
    unassigned_roles = [
        role for role in roles if role.selector is None and role.name not in positions
    ]
    required_roles = [role for role in unassigned_roles if role.is_required]
    disabled_count = sum(role.is_disabled for role in roles)
    has_extra_columns = len(unassigned_indices) > len(unassigned_roles) + disabled_count
    if len(unassigned_indices) < len(required_roles) or (required_roles and has_extra_columns):
        option_names = ", ".join(role.quoted_option for role in roles)
        role_names = ", ".join(role.name for role in roles)
        column_noun = "column" if width == 1 else "columns"
        raise InputError(
            f"{source_name} has no header and {width} {column_noun}, where {role_names} were "
            f"expected. Specify the column numbers with {option_names}."
            f"{_format_implicit_hint(required_roles)}"
        )
    if not has_extra_columns:
        unassigned_names = (role.name for role in unassigned_roles)
        positions.update(zip(unassigned_names, unassigned_indices, strict=False))
    return positions


def _resolve_column_number(role: Role, width: int, positions: Mapping[str, int]) -> list[int]:
    """Return [index] if the role's selector is the number of an unassigned column, else []."""
    if not (role.selector and role.selector.isdecimal()):
        return []
    index = int(role.selector) - 1
    return [index] if 0 <= index < width and index not in positions.values() else []


def _create_ambiguous_column_error(
    role: Role, candidates: list[int], header: Sequence[str], source_name: str
) -> InputError:
    listing = " and ".join(
        f"{header[index].strip()!r} (column {index + 1})" for index in candidates
    )
    return InputError(
        f"{source_name} has several candidates for the {role.name} column: {listing}. "
        f"Choose one with {role.quoted_option}."
    )


def _create_missing_column_error(role: Role, header: Sequence[str], source_name: str) -> InputError:
    if role.selector is None:
        expected_column = f"{role.name} column"
    else:
        expected_column = f"unassigned column {role.selector!r}"
    listing = ", ".join(repr(name) for name in header[:_MAX_LISTED_COLUMNS])
    return InputError(
        f"{source_name} has no {expected_column}. Its columns are {listing}. "
        f"Specify the column with {role.quoted_option}.{_format_implicit_hint([role])}"
    )


def _format_implicit_hint(roles: Sequence[Role]) -> str:
    if any(role.name == "rating" for role in roles):
        return " For clicks or purchases without ratings, use `implicit=True`."
    return ""
