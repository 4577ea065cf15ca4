"""Normalizes user and item ids from callers in the same way as an ingest does."""

import unicodedata
from collections.abc import Iterable, Mapping, Sized
from numbers import Integral, Real
from typing import Any

from recsql.common.errors import OptionError

# The characters that the SQL macros strip from an id, in addition to a leading byte order mark.
_WHITESPACE = "\0\t\n\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def normalize_id(value: Any) -> str:
    """Return `value` as an NFC-normalized string without surrounding whitespace."""
    if not isinstance(value, str):
        if isinstance(value, Sized):
            raise OptionError(f"Expected one id, not a {type(value).__name__}.")
        # A DataFrame row casts integers to floats, and 1.0 must still match user 1.
        is_float = isinstance(value, Real) and not isinstance(value, Integral)
        if is_float and float(value).is_integer():
            value = int(value)
    return unicodedata.normalize(
        "NFC", str(value).lstrip(_WHITESPACE + "\ufeff").rstrip(_WHITESPACE)
    )


def normalize_ids(values: Any) -> list[str]:
    """Return a list of normalized ids. `values` is one id or a collection of ids."""
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        raise OptionError(f"Pass ids as a list or one column, not a {type(values).__name__}.")
    return list(map(normalize_id, values)) if is_collection(values) else [normalize_id(values)]


def is_collection(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes)
