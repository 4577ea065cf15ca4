"""Reads workbooks, JSON Lines and JSON arrays as text records."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy from python_calamine import CalamineError, CalamineWorkbook

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest.column_roles import Role
from recsql.ingest.readers import archives, locate
from recsql.ingest.readers.delimited import read_lines
from recsql.ingest.readers.records import (
    Record,
    RecordReader,
    get_header_threshold,
    read_head,
    score_header,
)

# A spreadsheet stores 15 significant digits.
_MIN_ROUNDED_NUMBER = 1e15
# An array is loaded into memory, whereas JSON Lines are streamed.
MAX_ARRAY_BYTES = 100_000_000
# An object with more fields than this is a lookup table, and is not flattened.
_MAX_NESTED_FIELDS = 200
_MAX_NESTING_DEPTH = 10
_PREFIX_CHARACTERS = 10_000
# Numbers are decoded as strings, so that ids keep all their digits.
_decode_json = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def _format_value(value: Any) -> str:
    if isinstance(value, int | float) and abs(value) >= _MIN_ROUNDED_NUMBER:
        return f"{value:.16E}"  # Valid as a timestamp, but rejected as an id.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list):
        return "|".join(map(_format_value, value))
    return "" if value is None else str(value)


def create_workbook_reader(path: Path, roles: Sequence[Role], sheet: str | None) -> RecordReader:
    """Return a reader for `sheet`, or by default for the one sheet whose header names `roles`."""
    if locate.has_magic_bytes(path, b"PK"):
        archives.check_zip_size(path)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in workbook.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path.name} can't be read as a workbook: {error}.") from error

    def read_sheet(sheet_name: str) -> Iterator[Record]:
        if sheets[sheet_name].start is None:
            return
        rows: Any = sheets[sheet_name].iter_rows(preserve_errors=True)
        for line_number, row in enumerate(rows, 1):
            yield Record(line_number, [_format_value(value) for value in row])

    heads_by_sheet = {name: head for name in sheets if (head := read_head(read_sheet(name)))}
    threshold = get_header_threshold(roles)
    matching_sheets = [
        name
        for name, head in heads_by_sheet.items()
        if any(score_header(roles, record.fields) >= threshold for record in head)
    ]
    if sheet is None:
        candidates = matching_sheets or list(heads_by_sheet) or list(sheets)[:1]
    else:
        candidates = [sheet]
    if len(candidates) != 1 or candidates[0] not in sheets:
        sheet_names = ", ".join(map(repr, sheets))
        raise InputError(f"{path.name} has the sheets {sheet_names}. Choose one with `sheet`.")
    if len(heads_by_sheet) > 1:
        log_warning(f"{path.name}: reading the sheet {candidates[0]!r}.")
    return lambda: read_sheet(candidates[0])


def is_json_file(path: Path, encoding: str) -> bool:
    """Return whether `path` is a JSON Lines file or a JSON array."""
    return _read_prefix(path, encoding).startswith('{"') or _is_json_array(path, encoding)


def create_json_reader(path: Path, encoding: str) -> RecordReader:
    """Return a reader whose line 0 is a header of the keys, with nested keys as dotted paths.

    Array elements are numbered like lines. A value that is not an object becomes a single field.
    """
    array = _load_json_array(path, encoding) if _is_json_array(path, encoding) else None

    def read_values() -> Iterator[Any]:
        return map(_parse_json_line, read_lines(path, encoding)) if array is None else iter(array)

    key_paths = _collect_key_paths(read_values())

    def read_records() -> Iterator[Record]:
        yield Record(0, [".".join(key_path) for key_path in key_paths])
        for line_number, value in enumerate(read_values(), 1):
            if isinstance(value, dict):
                fields = [_get_nested_value(value, key_path) for key_path in key_paths]
            else:
                fields = [value]
            yield Record(line_number, list(map(_format_value, fields)))

    return read_records


def _read_prefix(path: Path, encoding: str) -> str:
    """Return the start of the file without whitespace. `read_lines` reports encoding errors."""
    with suppress(UnicodeError, LookupError), path.open(encoding=encoding, errors="ignore") as file:
        return re.sub(r"[\s\ufeff]", "", file.read(_PREFIX_CHARACTERS))
    return ""


def _is_json_array(path: Path, encoding: str) -> bool:
    expected_prefix = "[" if path.suffix.lower() == ".json" else '[{"'
    return _read_prefix(path, encoding).startswith(expected_prefix)


def _load_json_array(path: Path, encoding: str) -> list[Any]:
    if path.stat().st_size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path.name} is a JSON array of more than {MAX_ARRAY_BYTES // 10**6} MB. "
            "Save it as JSON Lines: one object per line."
        )
    try:
        text = path.read_text(encoding, "surrogateescape").removeprefix("\ufeff")
        return list(_decode_json(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} can't be read as a JSON array: {error}.") from error


def _parse_json_line(line: str) -> dict[str, Any] | str:
    """Return the JSON object in `line`, or the stripped line if it is not one."""
    with suppress(ValueError, RecursionError):
        value = _decode_json(line)
        if isinstance(value, dict):
            return value
    return line.strip()


def _collect_key_paths(values: Iterator[Any]) -> list[tuple[str, ...]]:
    """Return the key path of each column, in order of first occurrence."""
    leaf_paths = dict.fromkeys(
        path for value in values if isinstance(value, dict) for path in _iterate_leaf_paths(value)
    )
    leaf_counts = Counter(path[0] for path in leaf_paths)
    column_paths = dict.fromkeys(
        path[:1] if leaf_counts[path[0]] > _MAX_NESTED_FIELDS else path for path in leaf_paths
    )
    parent_paths = {path[:depth] for path in column_paths for depth in range(1, len(path))}
    return [path for path in column_paths if path not in parent_paths]


def _iterate_leaf_paths(
    json_object: dict[str, Any], parent_path: tuple[str, ...] = ()
) -> Iterator[tuple[str, ...]]:
    for key, value in json_object.items():
        if isinstance(value, dict) and value and len(parent_path) < _MAX_NESTING_DEPTH:
            yield from _iterate_leaf_paths(value, (*parent_path, key))
        else:
            yield (*parent_path, key)


def _get_nested_value(value: Any, key_path: tuple[str, ...]) -> Any:
    for key in key_path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
