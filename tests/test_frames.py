"""In-memory tables from every supported library load like the equivalent file."""

from datetime import date

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import build_frame, fetch_ratings, fetch_rows

RATINGS = {"user": [1, 1, 2, 2], "item": ["07", "7", "07", "7"], "rating": [4.0, 3.0, 5.0, 1.0]}
EXPECTED_RATINGS = [("1", "07", 4), ("1", "7", 3), ("2", "07", 5), ("2", "7", 1)]
ITEMS = {
    "item": ["07", "7"],
    "genres": [["Home, Garden", "Toys"], []],
    "stock": [3, 4],
    "since": [date(2024, 1, 31), None],
}
FRAME_FACTORIES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "stream": lambda columns: pa.table(columns).to_reader(),
    "relation": lambda columns: duckdb.from_arrow(pa.table(columns)),
}


@pytest.mark.slow
@pytest.mark.parametrize("create_frame", FRAME_FACTORIES.values(), ids=FRAME_FACTORIES)
def test_frame_types_load_as_ratings_items_and_test_set(create_frame, empty):
    empty.ingest(create_frame(RATINGS), create_frame(ITEMS))
    empty.split(test_file=create_frame({name: values[:1] for name, values in RATINGS.items()}))
    assert fetch_ratings(empty) == EXPECTED_RATINGS
    assert fetch_rows(empty, "select user_id, item_id from test") == [("1", "07")]
    assert fetch_rows(
        empty,
        "select i.genres, stock, since from items i join item_details using (item_id) order by 2",
    ) == [(["Home, Garden", "Toys"], 3, date(2024, 1, 31)), ([], 4, None)]


def create_irregular_pandas_frame(columns):
    row_count = len(columns["item"])
    extra_columns = {
        "thing": [object()] * row_count,
        "mixed": [1, "a", [2], {"b": 3}][:row_count],
        "complex": [1j] * row_count,
        "month": pd.period_range("2024-01", periods=row_count, freq="M"),
        "band": pd.cut(range(row_count), 2),
        ("a", 1): [b"\xff"] * row_count,
    }
    return pd.concat(
        [pd.DataFrame(columns), pd.DataFrame(extra_columns), pd.DataFrame(extra_columns)], axis=1
    )


def create_irregular_polars_frame(columns):
    object_column = pl.Series("thing", [object()] * len(columns["item"]), dtype=pl.Object)
    return pl.DataFrame(columns).with_columns(object_column)


def create_irregular_arrow_table(columns):
    struct_column = pa.array([{"a": [1]}] * len(columns["item"]))
    return pa.table(columns).append_column("x", struct_column).append_column("x", struct_column)


@pytest.mark.slow
@pytest.mark.parametrize(
    "create_frame",
    [create_irregular_pandas_frame, create_irregular_polars_frame, create_irregular_arrow_table],
)
def test_unsupported_column_types_do_not_fail_ingest(create_frame, empty):
    empty.ingest(create_frame(RATINGS), create_frame(ITEMS))
    assert fetch_ratings(empty) == EXPECTED_RATINGS
    assert fetch_rows(empty, "select stock from item_details order by 1") == [(3,), (4,)]


def test_mixed_type_ids_are_normalized(empty):
    empty.ingest(build_frame((1, "a", 4), ("1", 2.0, 3), ("x", 2, 5)))
    assert fetch_ratings(empty) == [("1", "2", 3), ("1", "a", 4), ("x", "2", 5)]
