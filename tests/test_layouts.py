"""The wide, lists and blocks layouts are reshaped to one row per event."""

from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import expect_cli_error, fetch_ratings, fetch_rows, run_cli_json

EXPECTED_PAIRS = [("1", "10"), ("1", "11"), ("1", "12"), ("2", "10")]


def fetch_pairs(db, view="ratings"):
    return fetch_rows(db, f"select user_id, item_id from {view} order by all")


@pytest.mark.parametrize(
    "text",
    [
        "1 10 11 12 \n\n2 10\n3\n",
        "user,items\n1,10,11,12\n2,10,,\n",
        "1\t10,11,12\n2\t10\n",
        'user_id,items\n1,"[10, 11, 12]"\n2,[10]\n',
        "# Baskets, by user\n1: 10 11 12\n2: 10\n",
    ],
)
def test_lists_layout_accepts_various_separators(text, empty):
    Path("lists.txt").write_text(text)
    empty.ingest("lists.txt", implicit=True, layout="lists")
    assert fetch_pairs(empty) == EXPECTED_PAIRS


@pytest.mark.slow
def test_lists_layout_supports_predefined_train_and_test_files(empty):
    Path("train.txt").write_text("1 10 11 12\n2 10\n3 10 11\n")
    Path("test.txt").write_text("1 13\n2 11 12\n")
    message = expect_cli_error(empty, "ingest", "train.txt", "--implicit", "--skip-bad-rows")
    assert "--layout lists" in message
    assert "--test-file" in message
    run_cli_json(empty, "ingest", "train.txt", "--implicit", "--layout", "lists")
    assert "--layout" in expect_cli_error(empty, "split", "--test-file", "test.txt")
    run_cli_json(empty, "ingest", "test.txt", "--implicit", "--layout", "lists", "--append")
    run_cli_json(empty, "split", "--test-file", "test.txt", "--layout", "lists")
    assert fetch_pairs(empty, "test") == [("1", "13"), ("2", "11"), ("2", "12")]


def test_wide_layout_reads_boolean_markers_as_events(empty):
    Path("wide.csv").write_text(",10,11,12\n1,x,1,TRUE\n2,yes,0,\n")
    empty.ingest("wide.csv", implicit=True, layout="wide")
    assert fetch_pairs(empty) == EXPECTED_PAIRS


def test_wide_layout_reads_parquet(empty):
    wide_frame = pd.DataFrame({"user": [1, 2], "a": [4, None], "b": [1, 2]})
    duckdb.from_df(wide_frame).write_parquet("wide.parquet")
    empty.ingest("wide.parquet", layout="wide")
    assert fetch_ratings(empty) == [("1", "a", 4), ("1", "b", 1), ("2", "b", 2)]


@pytest.mark.parametrize(
    ("text", "arguments", "expected_fragments"),
    [
        ("11:\n5,3\n6,4\n12:\n5,1\n", [], ["--layout blocks"]),
        ("5,3\n11:\n6,4\n", ["--layout", "blocks"], ["line 1"]),
        ("11:\n5,3\n6,good\n", ["--layout", "blocks"], ["line 3", "good"]),
        ("user,a,b\n1,4,good\n", ["--layout", "wide"], ["line 2", "good"]),
        ("1 2 3\n", ["--layout", "lists"], ["--implicit"]),
    ],
)
def test_layout_error_names_the_cause(text, arguments, expected_fragments, empty):
    Path("data.txt").write_text(text)
    message = expect_cli_error(empty, "ingest", "data.txt", *arguments)
    assert all(fragment in message for fragment in expected_fragments), message
