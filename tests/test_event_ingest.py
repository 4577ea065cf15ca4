"""Ingest of implicit events: quantities, kinds, returns and anonymous rows."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import digest_tables, expect_cli_error, fetch_rows

import recsql
from recsql.cli.ingest_summary import format_ingest_summary

EVENTS_QUERY = "select user_id, item_id, kind, weight from event_history order by all"


def write_csv(text, name="log.csv"):
    Path(name).write_text(text)
    return name


def test_return_is_not_stored_as_purchase(empty):
    summary = empty.ingest(Path(__file__).parent / "inputs" / "returns.csv", implicit=True)
    assert fetch_rows(empty, EVENTS_QUERY) == [
        ("51", "K1", None, 2),
        ("51", "K2", None, 1),
        ("52", "K1", None, 1),
    ]
    text = format_ingest_summary(summary)
    assert "3 events loaded, 0 anonymous, 0 no purchase, 0 rejected, 1 dislikes or returns" in text
    assert "rat" not in text
    assert "scale" not in text


@pytest.mark.parametrize("preamble", ["", "Orders of May\n"])
def test_anonymous_events_are_counted_and_skipped(preamble, empty):
    anonymous_rows = "".join(
        f"{name},x,-1\n" for name in ("", " ", "NULL", "NaN", "\\N", "#N/A", "Guest")
    )
    log_path = write_csv(f"{preamble}customer,sku,qty\n17850.0,x,2\n{anonymous_rows}17851.0,y,0\n")
    summary = empty.ingest(log_path, implicit=True)
    assert (summary.n_rows, summary.n_anonymous, summary.n_no_purchase) == (9, 7, 1)
    assert fetch_rows(empty, EVENTS_QUERY) == [("17850", "x", None, 2)]
    assert fetch_rows(empty, "select n_anonymous, n_no_purchase, n_rejected from ingests") == [
        (7, 1, 0)
    ]


def test_frame_with_missing_user_ids_keeps_integer_ids(empty):
    data = pd.DataFrame({"customer": [7, None], "item": "x", "quantity": [-3, 1]})
    assert empty.ingest(data, implicit=True, weight_column="none").n_anonymous == 1
    assert fetch_rows(empty, EVENTS_QUERY) == [("7", "x", None, 1)]


@pytest.mark.slow
def test_weight_is_kind_weight_times_quantity(empty):
    log_path = write_csv(
        "visitor,item,event,qty\na,x,view,\na,x,Buy,2\na,y,remove,1\nb,x,refund,-1\n"
    )
    assert "'buy', 'remove', 'view'" in expect_cli_error(empty, "ingest", log_path, "--implicit")
    weights = {"view": 1, "buy": 10, "remove": 0, "refund": -5}
    assert empty.ingest(log_path, implicit=True, kind_weights=weights).n_no_purchase == 1
    assert fetch_rows(empty, EVENTS_QUERY) == [("a", "x", "Buy", 20), ("a", "x", "view", 1)]


def test_second_kind_in_later_source_requires_kind_weights(empty):
    empty.ingest(write_csv("user,item,event\na,x,view\n"), implicit=True)
    with pytest.raises(recsql.RecsqlError, match="'buy', 'view'"):
        empty.ingest(write_csv("user,item,event\na,x,buy\n"), append=True)


@pytest.mark.slow
def test_invalid_weight_or_kind_reports_line_and_changes_nothing(empty):
    valid_csv = "user,item,event,qty\na,x,view,1\n"
    empty.ingest(write_csv(valid_csv), implicit=True, kind_weights="view=1")
    expected = digest_tables(empty)
    messages_by_row = {
        "view,two": "'qty': 'two' is not a number",
        "view,nan": "'qty': 'nan' is not a number",
        "view,1e300": "'qty': '1e300' is too large",
        "wish,1": "'event': 'wish' is a kind with no weight",
        ",1": "'event': the cell is empty",
    }
    for fields, message in messages_by_row.items():
        with pytest.raises(recsql.RecsqlError, match=f"line 3, column {message}"):
            empty.ingest(write_csv(f"{valid_csv}b,y,{fields}\n"), append=True)
    assert digest_tables(empty) == expected


@pytest.mark.parametrize("weights", ["view", "view=x", "view=nan", "=1", "a=1,A=2", {}])
def test_malformed_kind_weights_are_rejected(weights, empty):
    with pytest.raises(recsql.RecsqlError, match="each kind once"):
        empty.ingest("log.csv", implicit=True, kind_weights=weights)


@pytest.mark.slow
def test_repeat_warning_stops_once_option_is_set(empty, caplog):
    empty.ingest(write_csv("user,item\na,x\na,x\n"), implicit=True)
    assert "50% of the events repeat" in caplog.text
    for repeats in (True, False):
        empty.ingest(repeats=repeats)
        assert fetch_rows(empty, "select repeats from _store.settings") == [(repeats,)]
    caplog.clear()
    empty.ingest(write_csv("user,item\nb,x\n"), append=True)
    assert "events repeat" not in caplog.text


def test_repeats_option_is_rejected_for_ratings(db):
    assert "clicks or purchases" in expect_cli_error(db, "ingest", "--repeats")


def test_online_retail_row_counts_add_up(public_data, empty):
    directory = public_data / "online-retail"
    paths = directory / "transactions.csv.gz", directory / "products.csv"
    summary = empty.run(*paths, implicit=True, repeats=True, models="buy-again").ingest
    counts = summary.n_rows, summary.n_anonymous, summary.n_negative, summary.n_loaded
    assert counts == (541_909, 135_080, 8_905, 397_924)
