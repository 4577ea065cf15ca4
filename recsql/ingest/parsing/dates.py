"""Detects the format of a time column from its values."""

from dataclasses import dataclass, replace

from recsql.common.errors import InputError
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery

_SAMPLE_ROW_COUNT = 2000
_UNLIMITED_ROW_COUNT = 2**60
# If any of these columns of time_profile.sql is set for the sample, all rows are profiled.
_FULL_SCAN_INDICATORS = (
    "is_empty",
    "is_serial",
    "is_years",
    "is_months",
    "undelimited_example",
    "ambiguous_example",
)
# These match the output of `_normalize_date`. %y is first, as %Y would parse 20 as the year 20.
_PATTERNS_BY_DATE_ORDER = {
    "dmy": ("%d %m %y", "%d %m %Y", "%d%m%y", "%d%m%Y"),
    "mdy": ("%m %d %y", "%m %d %Y", "%m%d%y", "%m%d%Y"),
    "ymd": ("%y %m %d", "%y%m%d"),
}
_COMPACT_PATTERNS = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_UNAMBIGUOUS_PATTERNS = ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %m %d")
_TIME_OF_DAY_PATTERNS = (
    *("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I:%M%p"),
    *(" %H:%M%z", " %H:%M:%S%z", " %H:%M:%S %z"),
)


@dataclass(frozen=True)
class TimeFormat:
    # The `time_kind` argument of `_parse_time` in sql/ingest/parsing/text_macros.sql.
    kind: str
    description: str = ""
    patterns: tuple[str, ...] = ("%Y",)
    # The order of day, month and year, if the values allow only one.
    proven_order: str | None = None


class AmbiguousDatesError(InputError):
    """The order of day and month is ambiguous. Another source may resolve it."""


UNTIMED = TimeFormat("none")


def _build_time_format(date_order: str | None) -> TimeFormat:
    """Return the format for `date_order`. Numbers are epoch times only if it is None."""
    date_patterns = (*_PATTERNS_BY_DATE_ORDER.get(date_order or "", ()), *_UNAMBIGUOUS_PATTERNS)
    patterns = tuple(date + time for date in date_patterns for time in _TIME_OF_DAY_PATTERNS)
    if date_order is None:
        return TimeFormat("usual", "", patterns)
    return TimeFormat("dates", date_order, (*patterns, *_COMPACT_PATTERNS))


def detect_time_format(
    session: Session,
    time_fields: SqlQuery,
    source_name: str,
    *,
    date_format: str | None = None,
    may_be_counts: bool = False,
    previous_date_order: str | None = None,
) -> TimeFormat:
    """Return the format of a time column. Raise InputError if it is ambiguous.

    Args:
        session: A session in which the parsing macros are defined.
        time_fields: A query with a `time_text` column.
        source_name: The source's name in error messages.
        date_format: The `date_format` option, which overrides detection.
        may_be_counts: Whether the column was assigned by position and could contain counts.
        previous_date_order: The date order of an earlier source with the same columns.
    """
    if date_format is not None:
        return _parse_date_format(date_format)
    profile = session.fetch_record(
        "ingest/parsing/time_profile", time_fields=time_fields, row_count=_SAMPLE_ROW_COUNT
    )
    if any(profile[indicator] for indicator in _FULL_SCAN_INDICATORS):
        profile = session.fetch_record(
            "ingest/parsing/time_profile", time_fields=time_fields, row_count=_UNLIMITED_ROW_COUNT
        )
    if profile["is_empty"]:
        return UNTIMED
    if profile["is_serial"]:
        return TimeFormat("serial", "spreadsheet day numbers")
    if profile["is_compact"]:
        return TimeFormat("pattern", "yyyymmdd", _COMPACT_PATTERNS)
    if example := profile["undelimited_example"]:
        raise InputError(
            f"{source_name}: times such as {example!r} could be dates or epoch seconds. "
            f"Specify {_format_choices([*_PATTERNS_BY_DATE_ORDER, 'epoch'])}."
        )
    if profile["is_years"] or profile["is_months"]:
        return _parse_date_format("%Y" if profile["is_years"] else "%Y%m")
    if may_be_counts and profile["has_only_small_numbers"]:
        raise InputError(
            f"{source_name} has no header, and its third column could contain times, counts or "
            "ratings. Specify `time_column=3`, `weight_column=3` or `time_column='none'`."
        )
    example = profile["ambiguous_example"]
    if example is None:
        return _build_time_format(None)
    valid_orders = [order for order in _PATTERNS_BY_DATE_ORDER if profile[order]]
    if len(valid_orders) == 1:
        return replace(_build_time_format(valid_orders[0]), proven_order=valid_orders[0])
    if previous_date_order in valid_orders:
        return _build_time_format(previous_date_order)
    if profile["is_symmetric"]:
        return _build_time_format(valid_orders[0])
    cause = "could be read in more than one order" if valid_orders else "are not all in one order"
    raise AmbiguousDatesError(
        f"{source_name}: dates such as {example!r} {cause} of day, month and year. "
        f"Specify {_format_choices(valid_orders or list(_PATTERNS_BY_DATE_ORDER))}."
    )


def _format_choices(formats: list[str]) -> str:
    return " or ".join([f"`date_format={formats[0]!r}`", *formats[1:]])


def _parse_date_format(date_format: str) -> TimeFormat:
    if date_format.lower() in _PATTERNS_BY_DATE_ORDER:
        return _build_time_format(date_format.lower())
    if date_format.lower() == "epoch":
        return _build_time_format(None)
    if "%" not in date_format:
        raise InputError(
            "`date_format` must be dmy, mdy, ymd, epoch or a pattern such as '%d/%m/%Y', "
            f"not {date_format!r}."
        )
    return TimeFormat("pattern", date_format, (date_format,))
