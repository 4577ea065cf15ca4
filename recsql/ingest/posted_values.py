"""Parses the ids and times of posted events with the SQL that parses a file's fields.

The most common formats have a fast path in Python, which saves a query.
tests/test_posted_values.py checks both paths against the same cases.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache

import duckdb

from recsql.common.errors import InputError
from recsql.common.timestamps import to_timestamp_us
from recsql.ingest.parsing import dates
from recsql.ingest.readers import fields
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import SqlQuery

# No placeholder or corrupted id matches this pattern.
_SIMPLE_ID_PATTERN = re.compile(r"(?=\D*\d)[\w-]+", re.ASCII)
# Seconds or milliseconds in the years 2001 to 2030. A number that starts with 19 may be a date.
_SIMPLE_EPOCH_PATTERN = re.compile(r"1[0-8]\d{8}(\d{3})?", re.ASCII)
_SIMPLE_ISO_TIME_PATTERN = re.compile(
    r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[-+]\d\d:\d\d)?", re.ASCII
)
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def check_id(role: str, text: str, is_implicit: bool) -> None:
    """Raise InputError if a file's row with this user or item id would not be stored."""
    if not _SIMPLE_ID_PATTERN.fullmatch(text) and (
        reason := _find_id_error(role, text, is_implicit)
    ):
        raise InputError(f"The {role} {text!r} {reason}.")


def parse_times(texts: Iterable[str]) -> dict[str, int]:
    """Map each of `texts` to epoch microseconds, omitting invalid and ambiguous ones."""
    timestamps = {}
    # Texts that differ only in their digits are parsed together, as one column of a file.
    texts_by_format = defaultdict(list)
    for text in set(texts):
        if (timestamp_us := _parse_simple_time(text)) is None:
            texts_by_format[text.translate(_DIGITS_TO_ZERO)].append(text)
        else:
            timestamps[text] = timestamp_us
    for column_texts in texts_by_format.values():
        timestamps |= _parse_time_column(column_texts)
    return timestamps


def _parse_simple_time(text: str) -> int | None:
    if epoch_match := _SIMPLE_EPOCH_PATTERN.fullmatch(text):
        return int(text) * (1_000 if epoch_match[1] else 1_000_000)
    if _SIMPLE_ISO_TIME_PATTERN.fullmatch(text):
        with suppress(ValueError):
            return to_timestamp_us(datetime.fromisoformat(text))
    return None


def _parse_time_column(texts: list[str]) -> dict[str, int]:
    session = _get_parser_session()
    time_fields = SqlQuery("select unnest($texts::varchar[]) as time_text", texts=texts)
    try:
        time_format = dates.detect_time_format(session, time_fields, "the request")
    except InputError:
        return {}
    rows = session.run(
        "ingest/parsing/parse_times",
        time_fields=time_fields,
        time_kind=time_format.kind,
        time_patterns=list(time_format.patterns),
    )
    return {text: timestamp_us for text, timestamp_us in rows.values if timestamp_us is not None}


@lru_cache(10_000)
def _find_id_error(role: str, text: str, is_implicit: bool) -> str | None:
    session = _get_parser_session()
    reason = session.fetch_value(
        "ingest/parsing/id_error", role=role, field=text, is_implicit=is_implicit
    )
    return None if reason is None else str(reason)


@cache
def _get_parser_session() -> Session:
    session = Session(duckdb.connect(config={"threads": 1}), 0)
    fields.define_parsing_macros(session)
    return session
