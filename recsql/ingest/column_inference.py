"""Infers the role of a column with a nonstandard name, from keywords and sampled values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class ColumnSampler:
    """Lazy access to a source's values by column index, for resolving ambiguous column names."""

    # Returns the column's first fields as stripped text.
    get_head: Callable[[int], list[str]]
    # Returns whether the column is empty in every row.
    is_empty: Callable[[int], bool]


_ANY_VALUE_PATTERN = ".+"


@dataclass(frozen=True)
class _InferenceRule:
    # Patterns for the tokenized column name, in order of precedence.
    name_patterns: tuple[str, ...]
    # A pattern of words that disqualify a column name.
    excluded_words: str
    # The pattern that at least 90% of the sampled values must match.
    value_pattern: str = _ANY_VALUE_PATTERN


_NULL_VALUES = ("null", "na", "nan", r"\n")
_ID_SUFFIX = "(id|no|nr|number|key|code)"
_ITEM_NOUN = "(item|lineitem|product|movie|film|book|song|track|article|game|video|course)"
_NUMBER_PATTERN = r"[-+]?[\d.,]+"
_TEXT_PATTERN = r".*[^\W\d].*"
_TIME_OF_DAY_PATTERN = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|[-+]\d\d:?\d\d))?"
_DATE_PATTERN = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})"
)
_COMPACT_DATE_PATTERN = r"(19|20)\d\d[01]\d[0-3]\d"
_DATETIME_PATTERN = rf"{_DATE_PATTERN}([t, ]+\d\d?:\d\d.*)?"
_EPOCH_PATTERN = r"1\d{9}(\d{3}){0,3}(\.\d+)?"
_TIME_EXCLUDED_WORDS = (
    "birth.*|dob|born|sign|signup|regist.*|join.*|since|first|releas.*|publi.*|launch.*|expir.*|due"
    "|estimated|limit|return.*|cancel.*|refund.*|export.*|etl|user|customer|account|member|product"
    "|version"
)
_ITEM_EXCLUDED_WORDS = (
    "parent|related|category|order item|line item id|lineitem id|brand|type|group|list"
)

_RULES_BY_ROLE = {
    "user": (
        _InferenceRule(
            (
                "domain userid|user pseudo id",
                rf"(.* )?(user|customer|client|visitor|shopper|buyer|member) ?{_ID_SUFFIX}",
            ),
            "seller|vendor|staff|agent|admin|referr.*|by|parent|tax|vat",
        ),
        _InferenceRule(
            ("((user|customer|client|buyer|member) )?e ?mail( address)?", r".*\be ?mail\b.*"),
            "seller|vendor|supplier|staff|employee|agent|admin|rep|referr.*|by|store|shop",
            ".+@.+",
        ),
    ),
    "item": (
        _InferenceRule(
            (r"(.* )?(sku|asin|isbn)", rf"(.* )?{_ITEM_NOUN} ?{_ID_SUFFIX}"), _ITEM_EXCLUDED_WORDS
        ),
    ),
    "rating": (
        _InferenceRule(
            (r".*\b(rating|stars)\b.*",),
            "avg|average|mean|count|number|num|total|id",
            _NUMBER_PATTERN,
        ),
    ),
    "time": (
        _InferenceRule(
            (
                "derived tstamp",
                "collector tstamp",
                r".*\b(purchase|order|event|created?) (timestamp|datetime|date|time|at)\b.*",
                r".*\b(timestamp|tstamp|ts|datetime|date|time|at)\b.*",
            ),
            _TIME_EXCLUDED_WORDS,
            f"{_DATETIME_PATTERN}|{_COMPACT_DATE_PATTERN}|{_EPOCH_PATTERN}",
        ),
        _InferenceRule((".+",), _TIME_EXCLUDED_WORDS, _DATETIME_PATTERN),
    ),
    "weight": (
        _InferenceRule(
            (r".*\b(quantity|qty)\b.*",),
            "stock|inventory|available|hand|remaining|left|refund.*|return.*|cancel.*|min.*|max.*"
            "|per|pack.*|box|case|photos?|images?|discount.*|price|reorder|backorder.*|id",
            _NUMBER_PATTERN,
        ),
    ),
    "kind": (_InferenceRule((r".* (event|action|interaction) type",), "id", _TEXT_PATTERN),),
    "price": (
        _InferenceRule(
            (r".*\bprice\b.*",),
            "compare|list|regular|original|retail|total|sum|subtotal|shipping|tax|discount.*|cost"
            "|avg|average|min.*|max.*|id|range|tier",
            r"\D{0,4}\d[\d., ]*\D{0,4}",
        ),
    ),
    "title": (
        _InferenceRule(
            (rf"(.* )?{_ITEM_NOUN} (title|name)( .*)?", r".*\btitle\b.*"),
            f"{_ITEM_EXCLUDED_WORDS}|seo|meta|job|option.*|variant|id",
            _TEXT_PATTERN,
        ),
    ),
    "genres": (
        _InferenceRule(
            (r".*\b(genres?|category|categories)\b.*",), "id|code|tax|url", _TEXT_PATTERN
        ),
    ),
}


@lru_cache(maxsize=4096)
def tokenize_name(name: str) -> str:
    """Return `name` as space-separated lowercase words: `Email (Billing)` as `email billing`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def infer_candidates(
    role: str, header: Sequence[str], sampler: ColumnSampler | None
) -> list[list[int]]:
    """Return the matching column indices for each name pattern of `role`, in order of precedence.

    If `sampler` is None, values are not checked.
    """
    names = list(map(tokenize_name, header))

    def is_match(index: int, rule: _InferenceRule) -> bool:
        if re.search(rf"\b({rule.excluded_words})\b", names[index]):
            return False
        if sampler is None or rule.value_pattern == _ANY_VALUE_PATTERN:
            return True
        return _is_mostly_matching(sampler.get_head(index), rule.value_pattern)

    return [
        [
            index
            for index, name in enumerate(names)
            if pattern.fullmatch(name) and is_match(index, rule)
        ]
        for rule in _RULES_BY_ROLE.get(role, ())
        for pattern in map(re.compile, rule.name_patterns)
    ]


def _is_mostly_matching(fields: list[str], pattern: str) -> bool:
    """Return whether `fields` has non-null values and at least 90% of them match `pattern`."""
    values = [field for field in fields if field and field.lower() not in _NULL_VALUES]
    match_count = sum(bool(re.fullmatch(pattern, value, re.IGNORECASE)) for value in values)
    return bool(values) and 10 * match_count >= 9 * len(values)


def is_date_column(fields: list[str]) -> bool:
    return _is_mostly_matching(fields, rf"({_DATE_PATTERN}|{_COMPACT_DATE_PATTERN})([t ]00:00:00)?")


def is_timestamp_column(fields: list[str]) -> bool:
    return _is_mostly_matching(fields, f"{_DATETIME_PATTERN}|{_EPOCH_PATTERN}")


def find_time_of_day_column(
    date_index: int, header: Sequence[str], sampler: ColumnSampler
) -> int | None:
    """Return the index of the time column for a date column: `Order time` for `Order date`."""
    date_name = tokenize_name(header[date_index])
    allowed_words = set(date_name.split()) | {"time", "of", "day", "local", "utc"}

    def is_related_name(name: str) -> bool:
        words = set(tokenize_name(name).split())
        if "time" not in words:
            return False
        if words <= allowed_words:
            return True
        return date_name == "date" and words <= {"time", "order", "event"}

    matches = [
        index
        for index, name in enumerate(header)
        if index != date_index
        and is_related_name(name)
        and _is_mostly_matching(sampler.get_head(index), _TIME_OF_DAY_PATTERN)
    ]
    if len(matches) == 1 and is_date_column(sampler.get_head(date_index)):
        return matches[0]
    return None


def is_order_export(header: Sequence[str]) -> bool:
    """Return whether `header` is that of a Shopify or WooCommerce order export."""
    pattern = r"lineitem (sku|name|quantity)|billing e ?mail( address)?|e ?mail billing"
    return any(re.fullmatch(pattern, tokenize_name(name)) for name in header)


def find_order_column(
    header: Sequence[str], shared_indices: Sequence[int], sampler: ColumnSampler
) -> int | None:
    """Return the order id column's index if only an order's first row may fill `shared_indices`."""
    is_export = is_order_export(header)
    pattern = "(order|invoice|transaction|receipt)( ?(id|no|nr|number|name))?"
    if is_export:
        pattern += "|name"
    order_index = next(
        (index for index, name in enumerate(header) if re.fullmatch(pattern, tokenize_name(name))),
        None,
    )
    if order_index is None or is_export:
        return order_index
    order_ids = sampler.get_head(order_index)
    has_continuation_rows = any(
        fields[row - 1]
        and not fields[row]
        and order_ids[row - 1]
        and order_ids[row] in ("", order_ids[row - 1])
        for fields in map(sampler.get_head, shared_indices)
        for row in range(1, len(order_ids))
    )
    return order_index if has_continuation_rows else None


def has_shared_guest_id(user_ids: list[str], emails: list[str]) -> bool:
    """Return whether the user id 0 occurs with several email addresses, so denotes any guest."""
    guest_emails = {
        email for user_id, email in zip(user_ids, emails, strict=True) if user_id == "0" and email
    }
    return len(guest_emails) > 1
