"""Parsing of numbers and currency amounts, and storage of event prices."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import expect_cli_error, fetch_rows, run_cli

from recsql.ingest.readers import fields

AMOUNTS_BY_TEXT = {
    "$12.50": 12.5,
    "12,50 €": 12.5,
    "72.5 USD": 72.5,
    "1,249.99": 1249.99,
    "1.249,99": 1249.99,
    "'-1": -1,
    "1\u202f200,5": 1200.5,
    "CHF 1'234.50": 1234.5,
    "(12.50)": -12.5,
    "-$5": -5,
    "7-": -7,
    "12,-": 12,
    "1.234.567": 1234567,
    "0,500": 0.5,
    "１２": 12,
    **dict.fromkeys(["1.2.3", "1,2,3", "10 20", "12 kg", "1_000", "5%", "EUR", "10+"]),
}


def write_events(*lines, header="customer;product;quantity;total"):
    Path("e.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
    return "e.csv"


def fetch_column(db, column):
    return [
        value for (value,) in fetch_rows(db, f"select {column} from event_history order by item_id")
    ]


def test_parse_amount_handles_currency_and_separator_formats(db):
    with db._file.read() as session:
        fields.define_parsing_macros(session)
        result = session.run(
            "select text, _parse_amount(text, '.') from unnest($texts) amounts(text)",
            texts=[*AMOUNTS_BY_TEXT],
        )
    assert dict(result.values) == AMOUNTS_BY_TEXT


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        (["a;x;1.200;3,50", "a;y;2;1"], {}, [1200, 2]),
        (["a;x;1.200;3.50", "a;y;2;1"], {}, [1.2, 2]),
        (["a;x;1,200;3", "a;y;2.5;1"], {}, [1200, 2.5]),
        (["a;x;1.200;3", "a;y;2;1"], {"decimal": ","}, [1200, 2]),
    ],
)
def test_decimal_separator_is_inferred_from_column_or_file(lines, options, expected, empty):
    empty.ingest(write_events(*lines), implicit=True, **options)
    assert fetch_column(empty, "weight") == expected


def test_ambiguous_separator_is_rejected_in_csv_but_not_in_frame(empty):
    message = expect_cli_error(empty, "ingest", write_events("a;x;1.200;3"), "--implicit")
    assert "'1.200'" in message and "--decimal" in message
    empty.ingest(pd.DataFrame({"user": ["a"], "item": ["x"], "rating": [3.125]}))
    assert fetch_column(empty, "rating") == [3.125]


def test_prices_are_stored(empty):
    lines = "a,x,2,$12.50", 'a,y,1,"$1,200"', "a,z,1,"
    empty.ingest(write_events(*lines, header="customer,product,qty,Unit Price"), implicit=True)
    assert fetch_column(empty, "price") == [12.5, 1200, None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("price_text", "expected_fragment", "expected"),
    [("free", "'free'", [5, None]), ("7 €", "mixes", [None, None])],
)
def test_invalid_price_fails_only_with_explicit_price_column(
    price_text, expected_fragment, expected, empty
):
    source = write_events("a,x,$5", f"a,y,{price_text}", header="customer,product,price")
    assert expected_fragment in expect_cli_error(
        empty, "ingest", source, "--implicit", "--price-column", "price"
    )
    assert expected_fragment in run_cli(empty, "ingest", source, "--implicit").stderr
    assert fetch_column(empty, "price") == expected


@pytest.mark.slow
def test_rows_without_item_are_counted_and_excluded(empty):
    lines = "a,x,view,NULL", "a,(not set),page,", "b,,page,", "b,NULL,view,1", ",,,", "guest,,page,"
    source = write_events(*lines, header="user,item,event,quantity")
    summary = empty.ingest(source, implicit=True, kind_weights="view=2")
    assert (summary.n_rows, summary.n_no_item, summary.n_anonymous) == (5, 3, 1)
    assert fetch_rows(empty, "select user_id, item_id, weight from event_history") == [
        ("a", "x", 2)
    ]
    assert empty.ingest(source).n_already_stored == 1
