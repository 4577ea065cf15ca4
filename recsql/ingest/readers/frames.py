"""Reads in-memory tables: pandas, Polars, Arrow and DuckDB relations.

Only the required columns are passed to DuckDB, since one unsupported column fails a whole frame.
"""

import json
from collections.abc import Mapping
from typing import Any

import duckdb
lazy import pandas as pd

from recsql.common.errors import OptionError

# A relation's other types would lose precision in the conversion to pandas.
_LOSSLESS_TYPES = ("integer", "bigint", "float", "double", "timestamp")
_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
# NumPy's dtype kinds for booleans, integers, floats and datetimes.
_SCANNABLE_DTYPE_KINDS = "biufM"
_MAX_EXACT_FLOAT_INTEGER = 2**53


def _detect_library(frame: Any) -> str:
    if isinstance(frame, duckdb.DuckDBPyRelation):
        return "duckdb"
    packages = [base_class.__module__.partition(".")[0] for base_class in type(frame).__mro__]
    return next((package for package in packages if package in _FRAME_LIBRARIES), "")


def to_frame(source: Any) -> Any:
    """Return `source` as a frame that can be scanned repeatedly, or raise OptionError."""
    library = _detect_library(source)
    if library == "polars" and hasattr(type(source), "collect"):
        return source.collect()
    if library == "pyarrow" and hasattr(source, "read_all"):
        return source.read_all()
    if not (library and hasattr(source, "columns")):
        raise OptionError(
            "A source must be a path or a DataFrame (pandas or Polars), an Arrow table or a "
            f"DuckDB relation, not a {type(source).__name__}."
        )
    if library == "pandas" and any(source.index.names):
        levels = [name for name in source.index.names if name and name not in source.columns]
        return source.reset_index(levels, allow_duplicates=True) if levels else source
    return source


def get_column_names(frame: Any) -> list[str]:
    names = frame.column_names if _detect_library(frame) == "pyarrow" else frame.columns
    return list(map(str, names))


def select_columns(frame: Any, aliases: Mapping[int, str]) -> Any:
    """Return a frame that DuckDB can scan. `aliases` maps column indices to output names."""
    library = _detect_library(frame)
    if library == "pyarrow":
        arrays = [frame[index] for index in aliases]
        arrays = [array.cast("float32") if array.type == "float16" else array for array in arrays]
        return type(frame).from_arrays(arrays, [*aliases.values()])
    if library == "polars":
        columns = {
            alias: _convert_polars_column(frame.to_series(index))
            for index, alias in aliases.items()
        }
        return type(frame)(columns)
    if library == "duckdb":
        casts = ["" if dtype.id in _LOSSLESS_TYPES else "::varchar" for dtype in frame.types]
        frame = frame.project(", ".join(f"#{index + 1}{casts[index]}" for index in aliases)).df()
        return frame.set_axis(list(aliases.values()), axis="columns")
    columns = {
        alias: _convert_pandas_column(frame.iloc[:, index]) for index, alias in aliases.items()
    }
    return pd.DataFrame(columns, copy=False)


def _convert_polars_column(column: Any) -> Any:
    if str(column.dtype) == "Float16":
        return column.cast(float)
    if str(column.dtype) in ("Object", "Int128", "UInt128"):
        return [None if value is None else _format_value(value) for value in column]
    return column


def _convert_pandas_column(column: Any) -> Any:
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype == "float16":
        return column.astype("float32")
    values = column.cat.categories if column.dtype == "category" else column
    if values.dtype.kind in _SCANNABLE_DTYPE_KINDS or pd.api.types.infer_dtype(values) == "string":
        return column
    return column.astype(object).map(_format_value, na_action="ignore").where(column.notna(), None)


def _format_value(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    # In a column of mixed types, 7.0 is the id 7.
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_FLOAT_INTEGER:
        return str(int(value))
    return str(value)
