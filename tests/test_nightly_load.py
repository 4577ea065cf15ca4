"""Recurring appends: stored source profiles, overlapping exports and empty sources."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import digest_tables, fetch_rows, run_cli_json

import recsql

HEADER = "who,what,step,qty,date\n"
READ_OPTIONS = {
    "user_column": "who",
    "item_column": "what",
    "kind_column": "step",
    "implicit": True,
}


def write_csv(name, *lines, header=HEADER, encoding="utf-8"):
    Path(name).write_text(header + "".join(f"{line}\n" for line in lines), encoding=encoding)
    return name


@pytest.fixture
def shop(empty):
    empty.ingest(
        write_csv("1.csv", "a,x,buy,2,31/01/2024"), kind_weights="view=1,buy=10", **READ_OPTIONS
    )
    return empty


@pytest.mark.slow
def test_append_reuses_profile_with_same_columns(shop):
    run_cli_json(shop, "ingest", write_csv("2.csv", "b,x,view,1,01/02/2024"), "--append")
    shop.ingest(write_csv("3.csv", "c,x,buy,1,02/03/2024"), append=True, kind_weights="buy=7")
    shop.ingest(write_csv("4.csv", "d,x,buy,1,03/04/2024"), append=True)
    query = "select user_id, weight, month(happened_at) from event_history order by all"
    assert fetch_rows(shop, query) == [("a", 20, 1), ("b", 1, 2), ("c", 7, 3), ("d", 7, 4)]


@pytest.mark.slow
def test_append_of_empty_source_changes_nothing(shop):
    expected = digest_tables(shop)
    assert run_cli_json(shop, "ingest", write_csv("2.csv"), "--append")[0]["n_rows"] == 0
    assert shop.ingest(write_csv("3.csv", ",x,buy,1,01/02/2024"), append=True).n_anonymous == 1
    assert digest_tables(shop) == expected


@pytest.mark.slow
def test_duplicates_match_by_kind_and_quantity_regardless_of_weights(shop):
    lines = [f"a,x,{fields},31/01/2024" for fields in ("view,2", "buy,3", "buy,2")]
    summary = shop.ingest(write_csv("2.csv", *lines), append=True, kind_weights="view=1,buy=5")
    assert summary.n_already_stored == 1
    assert fetch_rows(shop, "select weight from event_history order by all") == [(2,), (15,), (20,)]


@pytest.mark.slow
def test_multiple_sources_load_atomically(empty):
    first_line = "a,x,buy,1,01/02/2024"
    second_line = "b,x,buy,1,13/02/2024"
    paths = [
        write_csv("1.csv", first_line),
        write_csv("2.csv"),
        write_csv("3.csv", first_line, second_line),
    ]
    summary = empty.ingest(paths, **READ_OPTIONS)
    assert (summary.n_loaded, summary.n_already_stored, summary.n_users) == (2, 1, 2)
    assert fetch_rows(empty, "select distinct month(happened_at) from event_history") == [(2,)]
    expected = digest_tables(empty)
    assert run_cli_json(empty, "ingest", *paths)[0]["n_loaded"] == 0
    new_paths = [
        write_csv("4.csv", "c,x,buy,1,14/02/2024"),
        write_csv("5.csv", "c,x,view,1,15/02/2024"),
    ]
    with pytest.raises(recsql.RecsqlError, match="several kinds"):
        empty.ingest(new_paths, append=True)
    assert digest_tables(empty) == expected


@pytest.mark.slow
def test_untimed_source_keeps_repeats_unless_it_duplicates_stored_events(empty, caplog):
    def append_events(*pairs):
        data = pd.DataFrame(map(tuple, pairs), columns=["user", "item"])
        return empty.ingest(data, implicit=True, append=True).n_loaded

    assert [append_events("ax", "by"), append_events("ax", "cz")] == [2, 2]
    assert "taken as new" in caplog.text
    assert [append_events("cz", "ax"), append_events("ax", "by")] == [0, 0]
    full_export = ("ax", "by", "ax", "cz", "by")
    assert [
        append_events(*full_export),
        append_events(*full_export, "dx"),
        append_events(*full_export),
    ] == [1, 1, 0]
    assert append_events("ax", "by", "ew") == 3


@pytest.mark.slow
def test_stored_encoding_is_reused_except_for_utf8_source(empty):
    def append_events(item, file_encoding, **options):
        source = write_csv("day.csv", f"Яна,{item}", header="user,item\n", encoding=file_encoding)
        empty.ingest(source, append=True, **options)

    append_events("x", "koi8-r", implicit=True, encoding="koi8-r")
    append_events("y", "utf-8")
    append_events("z", "koi8-r")
    assert fetch_rows(empty, "select user_id, count(*) from event_history group by all") == [
        ("Яна", 3)
    ]


@pytest.mark.slow
def test_stored_layout_is_reused_except_for_long_format_source(empty):
    wide_header = "user,Up,Heat,Jaws,Big\n"
    empty.ingest(write_csv("1.csv", "a,1,2,3,4", header=wide_header), layout="wide")
    assert (
        empty.ingest(write_csv("2.csv", "b,4,3,2,1", header=wide_header), append=True).n_loaded == 4
    )
    empty.ingest(write_csv("3.csv", "c,Up,5", header="user,item,rating\n"), append=True)
    assert fetch_rows(empty, "select item_id, rating from ratings where user_id = 'c'") == [
        ("Up", 5)
    ]


@pytest.mark.slow
def test_item_file_loads_alone_before_or_after_events(empty):
    header = "sku,title\n"
    run_cli_json(
        empty, "ingest", "--items", write_csv("items.csv", "x,Mug", "y,Jug", header=header)
    )
    empty.ingest(write_csv("1.csv", "a,x,buy,1,2024-01-01"), **READ_OPTIONS)
    assert empty.ingest(items=write_csv("items.csv", "x,Cup", header=header)).n_titles == 1
    assert fetch_rows(empty, "select item_id, title from items order by all") == [
        ("x", "Cup"),
        ("y", "Jug"),
    ]


def test_overlapping_daily_exports_equal_single_load(public_data, empty):
    transactions = pd.read_csv(public_data / "online-retail" / "transactions.csv.gz", dtype=str)
    last_month = transactions[transactions.InvoiceDate >= "2011-11-10"]
    dates = pd.to_datetime(last_month.InvoiceDate).dt.normalize()
    for date in pd.date_range(dates.min(), dates.max()):
        last_month[dates.between(date - pd.Timedelta(days=1), date)].to_csv("day.csv", index=False)
        empty.ingest("day.csv", append=True, implicit=date == dates.min())
    reference_db = recsql.Database("reference.duckdb")
    assert reference_db.ingest(last_month, implicit=True).n_loaded > 50_000
    history_query = "select * exclude (batch) from event_history order by all"
    assert fetch_rows(empty, history_query) == fetch_rows(reference_db, history_query)
