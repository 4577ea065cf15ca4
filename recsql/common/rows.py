"""A query result that does not import pandas, so that read-only commands start quickly."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

lazy from pandas import DataFrame

# One batch of a large result: an array for each column name.
ColumnBatch = Mapping[str, Any]


@dataclass(frozen=True)
class Rows:
    columns: list[str]
    values: list[tuple[Any, ...]]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Rows:
        """Build rows from NumPy columns, converting NaN to None."""
        columns = []
        for array in arrays.values():
            values = array.tolist()
            if array.dtype.kind == "f" and (array != array).any():
                values = [None if math.isnan(value) else value for value in values]
            columns.append(values)
        return cls(list(arrays), list(zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.values)

    def to_records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.values]

    def get_column(self, name: str) -> list[Any]:
        column_index = self.columns.index(name)
        return [row[column_index] for row in self.values]

    def select_columns(self, *names: str) -> Rows:
        return Rows(list(names), list(zip(*map(self.get_column, names), strict=True)))

    def append_column(self, name: str, column_values: list[Any]) -> Rows:
        values = [(*row, value) for row, value in zip(self.values, column_values, strict=True)]
        return Rows([*self.columns, name], values)

    def to_frame(self) -> DataFrame:
        return DataFrame(self.values, columns=self.columns)
