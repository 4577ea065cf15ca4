"""Reads one user's ratings by title from a Letterboxd, IMDb or Goodreads export."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest import column_roles
from recsql.ingest.column_roles import Role
from recsql.ingest.readers import locate, records, tables

Scale = tuple[float, float]

_ROLES = (
    replace(column_roles.TITLE, patterns=(*column_roles.TITLE.patterns, "film|movie|book|item")),
    replace(column_roles.RATING, patterns=("(your|my)rating", *column_roles.RATING.patterns)),
    Role("year", ("(release)?year", "originalpublicationyear"), is_required=False),
    Role("edition", ("yearpublished",), is_required=False),
    Role("original", ("originaltitle",), is_required=False),
    Role("type", ("titletype",), is_required=False),
    Role("shelf", ("exclusiveshelf",), is_required=False),
    Role("date", ("daterated", "date", "dateadded"), is_required=False),
)
# Title types to skip, since they often share a film's title and year. Catalogs do list miniseries.
_SKIPPED_TYPE_PATTERN = re.compile("(?<!mini)s[eé]rie|[eé]pisod|game|podcast")
_DATE_PATTERN = re.compile(r"(\d{1,4})\D(\d\d?)\D(\d{1,4})")
# The groups of _DATE_PATTERN for year, month and day, in ymd, dmy and mdy order.
_DATE_GROUP_ORDERS = ((1, 2, 3), (3, 2, 1), (3, 1, 2))


class _ExportFormat(NamedTuple):
    # Normalized column names that together identify the format.
    signature_columns: set[str]
    scale: Scale


_LETTERBOXD_FORMAT = _ExportFormat({"letterboxduri"}, (0.5, 5))
_IMDB_FORMAT = _ExportFormat({"const"}, (1, 10))
_GOODREADS_FORMATS = (
    _ExportFormat({"exclusiveshelf"}, (1, 5)),
    _ExportFormat({"myrating", "averagerating"}, (1, 5)),
)


class ExportEntry(NamedTuple):
    # The listed title, and the original title if it differs.
    titles: tuple[str, ...]
    # The original year, and the edition's year if it differs.
    years: tuple[int, ...]
    # None if the item was watched or read, but not rated.
    rating: float | None
    # The date of the log entry, which is unrelated to when the item was seen.
    logged_on: date = date.min
    is_book: bool = False
    is_mini_series: bool = False

    def __str__(self) -> str:
        return self.titles[0] + (f" ({self.years[0]})" if self.years else "")


@dataclass(frozen=True)
class RatingExport:
    entries: list[ExportEntry]
    # None if the export format is not recognized.
    scale: Scale | None


def read_export(source: str | Path) -> RatingExport:
    """Read the rated and seen items from `source`, a file, directory or zip archive."""
    with tables.create_temp_directory() as temp_directory:
        path, _ = locate.find_source_files(source, temp_directory)
        table = tables.open_table(path, _ROLES, temp_directory)
        if not isinstance(table, tables.RowTable) or not table.layout.has_header:
            raise InputError(
                f"{table.name} must be text or a workbook, with the header title, rating."
            )
        rows = _read_rows(table)
    export_format = _detect_export_format(table.layout.column_names)
    included_rows = [
        row
        for row in rows
        if not _SKIPPED_TYPE_PATTERN.search(column_roles.normalize_name(row.get("type", "")))
    ]
    if skipped_count := len(rows) - len(included_rows):
        log_warning(f"Series, episodes and games are left out: {skipped_count} of {len(rows)}.")
    log_dates = _parse_dates([row.get("date", "") for row in included_rows])
    entries = [
        entry
        for row, logged_on in zip(included_rows, log_dates, strict=True)
        if (entry := _parse_entry(row, logged_on, export_format))
    ]
    if all(entry.rating is None for entry in entries):
        raise InputError(f"{table.name} has no ratings.")
    return RatingExport(entries, export_format.scale if export_format else None)


def _detect_export_format(column_names: list[str]) -> _ExportFormat | None:
    normalized_names = set(map(column_roles.normalize_name, column_names))
    for export_format in (_LETTERBOXD_FORMAT, _IMDB_FORMAT, *_GOODREADS_FORMATS):
        if export_format.signature_columns <= normalized_names:
            return export_format
    return None


def _read_rows(table: tables.RowTable) -> list[dict[str, str]]:
    rows = []
    for (line_number, fields), error in table.read_data_rows():
        location = f"{table.name}, line {line_number}"
        if error:
            raise InputError(f"{location}: the row {error}.")
        row = {role: fields[index].strip() for role, index in table.layout.positions.items()}
        if row["rating"] and not records.is_number(row["rating"]):
            raise InputError(f"{location}: {row['rating']!r} is not a number.")
        rows.append(row)
    return rows


def _parse_entry(
    row: dict[str, str], logged_on: date, export_format: _ExportFormat | None
) -> ExportEntry | None:
    """Return `row` as an entry, or None if the item is only on a watchlist."""
    rating = float(row["rating"].replace(",", ".").replace("−", "-")) if row["rating"] else None
    is_book = export_format in _GOODREADS_FORMATS
    if is_book and rating == 0:
        rating = None
    is_read = row.get("shelf") in ("read", "currently-reading")
    is_seen = export_format == _LETTERBOXD_FORMAT or is_read
    if rating is None and not is_seen:
        return None
    titles = (row["title"], row.get("original") or row["title"])
    years = (row.get(role, "").removesuffix(".0") for role in ("year", "edition"))
    return ExportEntry(
        titles=tuple(dict.fromkeys(titles)),
        years=tuple(dict.fromkeys(int(year) for year in years if year.isdecimal())),
        rating=rating,
        logged_on=logged_on,
        is_book=is_book,
        is_mini_series="mini" in row.get("type", "").lower(),
    )


def _parse_dates(fields: list[str]) -> list[date]:
    """Parse `fields` as dates. All are `date.min` unless the date order is unambiguous."""
    matches = [_DATE_PATTERN.match(field) for field in fields]
    interpretations = set()
    for group_order in _DATE_GROUP_ORDERS:
        with suppress(ValueError):
            dates = tuple(
                date(*map(int, match.group(*group_order))) if match else date.min
                for match in matches
            )
            interpretations.add(dates)
    return list(interpretations.pop()) if len(interpretations) == 1 else [date.min] * len(fields)
