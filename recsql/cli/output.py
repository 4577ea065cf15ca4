"""Prints rows as a table, as CSV that is safe in a spreadsheet, or as JSON, Markdown or LaTeX."""

import csv
import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

lazy from tabulate import tabulate

from recsql.common.errors import OptionError
from recsql.common.messages import escape_control_characters
from recsql.common.rows import Rows
from recsql.common.spreadsheet import escape_csv_value

OUTPUT_FORMATS = ("table", "csv", "json", "markdown", "latex")
_TABULATE_FORMATS = {"table": "simple", "markdown": "pipe", "latex": "latex_booktabs"}
_WRAP_WIDTH = 28
_MIN_COLUMN_COUNT = 3
# A smaller magnitude would lose its significant digits at four decimals.
_MIN_FIXED_POINT_VALUE = 5e-4


def print_rows(
    rows: Rows, output_format: str, table_formatter: Callable[[Rows], str] | None = None
) -> None:
    """Print `rows`. In the format "table", `table_formatter` replaces the default layout."""
    if output_format == "table" and table_formatter:
        print(table_formatter(rows))
    else:
        stream_rows(rows.columns, rows.values, output_format)


def print_batches(batches: Iterator[Rows], output_format: str) -> None:
    """Print each batch as it is computed. In the format "table", each is a separate table."""
    if output_format == "table":
        for batch in batches:
            print(format_table(batch.columns, batch.values))
    else:
        first_batch = next(batches)
        remaining_rows = chain.from_iterable(batch.values for batch in batches)
        stream_rows(first_batch.columns, chain(first_batch.values, remaining_rows), output_format)


def stream_rows(columns: list[str], rows: Iterable[Sequence[Any]], output_format: str) -> None:
    """Print `rows`. CSV and JSON are written row by row, in constant memory."""
    if output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(escape_csv_value, columns))
        writer.writerows(map(escape_csv_value, row) for row in rows)
    elif output_format == "json":
        _stream_json(columns, rows)
    else:
        print(format_table(columns, list(rows), output_format))


def _stream_json(columns: list[str], rows: Iterable[Sequence[Any]]) -> None:
    if len(set(columns)) < len(columns):
        raise OptionError("JSON needs unique column names. Rename the duplicates with AS.")
    print("[", end="")
    separator = ""
    for row in rows:
        record = dict(zip(columns, map(_to_json_value, row), strict=True))
        print(separator + json.dumps(record, default=str, ensure_ascii=False), end="")
        separator = ",\n "
    print("]")


def format_captioned_table(title: str, rows: Rows, output_format: str) -> str:
    """Format `rows` as a Markdown or LaTeX table under `title`."""
    if output_format == "markdown":
        caption = f"**{_escape_text(title, output_format)}**\n"
    else:
        caption = f"% {escape_control_characters(title)}"
    return f"{caption}\n{format_table(rows.columns, rows.values, output_format)}"


def format_table_for_terminal(rows: Rows, can_drop_columns: bool) -> str:
    """Fit `rows` to the terminal's width by wrapping text, then by dropping the last columns."""
    terminal_width = shutil.get_terminal_size().columns
    while True:
        for wrap_text in (False, True):
            text = format_table(rows.columns, rows.values, wrap_text=wrap_text)
            if max(map(len, text.splitlines())) <= terminal_width:
                return text
        if not can_drop_columns or len(rows.columns) <= _MIN_COLUMN_COUNT:
            return text
        rows = rows.select_columns(*rows.columns[:-1])


def format_table(
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    output_format: str = "table",
    *,
    group_digits: bool = False,
    wrap_text: bool = False,
) -> str:
    """Format `rows` as a text table. With `group_digits`, integers get thousands separators."""
    numeric_mask = [
        all(isinstance(row[column_index], int | float | Decimal | None) for row in rows)
        for column_index in range(len(columns))
    ]
    alignments = ["right" if is_numeric else "left" for is_numeric in numeric_mask]
    text_rows = [
        [_escape_text(_format_value(value, group_digits), output_format) for value in row]
        for row in rows
    ]
    headers = [_escape_text(column, output_format) for column in columns]
    if wrap_text:
        text_rows = [[textwrap.fill(text, _WRAP_WIDTH) for text in row] for row in text_rows]
        headers = [header.replace(" ", "\n", 1) for header in headers]
    return tabulate(
        text_rows,
        headers,
        _TABULATE_FORMATS[output_format],
        disable_numparse=True,
        colalign=alignments if rows else None,
    )


def _escape_text(text: str, output_format: str) -> str:
    """Escape control characters and Markdown syntax. tabulate escapes LaTeX syntax."""
    text = escape_control_characters(text)
    if output_format == "markdown":
        return re.sub(r"[][\\`*|<>&~$]|\b_|_\b", r"\\\g<0>", text)
    return text


def _format_value(value: Any, group_digits: bool) -> str:
    if isinstance(value, float):
        is_fixed_point = value == 0 or abs(value) >= _MIN_FIXED_POINT_VALUE
        return f"{value:.4f}" if is_fixed_point else f"{value:.3g}"
    if group_digits and type(value) is int:
        return f"{value:,}"
    return "" if value is None else str(value)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_to_json_value(element) for element in value]
    if isinstance(value, dict):
        return {str(key): _to_json_value(element) for key, element in value.items()}
    return value
