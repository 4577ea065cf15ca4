"""Escapes CSV fields that a spreadsheet would evaluate as formulas."""

import re
from typing import Any

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def escape_csv_value(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A bare carriage return would not be quoted, and would start a new row.
    text = re.sub("\r\n?", "\n", value) if "\r" in value else value
    is_formula = _FORMULA_START.match(value) and not _PLAIN_NUMBER.fullmatch(value)
    return "'" + text if is_formula else text
