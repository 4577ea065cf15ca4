"""Exports from shop and analytics systems load without column options."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import digest_tables, expect_cli_error, fetch_rows, run_cli

EVENTS_QUERY = (
    "select user_id, item_id, weight, happened_at::varchar from event_history order by all"
)
MORNING = "2024-03-04 09:15:00"
EVENING = "2024-03-05 18:00:00"


def write_file(text, name="orders.csv"):
    Path(name).write_text(text)
    return name


EXPORTS = {
    "shopify": (
        "Name,Email,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem price,"
        "Lineitem compare at price,Lineitem sku,Billing Name,Cancelled at,Id\n"
        f"#1,a@x.org,{EVENING},{MORNING} +0000,2,Mug,9.5,12,M,Ann,,501\n"
        "#1,,,,1,Tray,20,,T,,,\n"
        f"#2,,,{EVENING} +0000,1,Mug,9.5,,M,,,502\n"
        f"#3,b@x.org,,{EVENING} +0000,3,Mug,9.5,,M,Bo,,503\n"
    ),
    "woocommerce": (
        "Order Number,Order Date,Paid Date,Customer ID,Email (Billing),Item #,SKU,Item Name,"
        "Quantity,Quantity (- Refund),Item Cost\n"
        f"1,{MORNING},{EVENING},0,a@x.org,1,M,Mug,2,1,9.5\n"
        ",,,,,2,T,Tray,1,1,20\n"
        f"2,{EVENING},,0,b@x.org,1,M,Mug,3,3,9.5\n"
    ),
    "guests and names": (
        "Customer User ID,Customer Email,SKU,Line product name,Sold Qty,When\n"
        f"0,a@x.org,,M,2,{MORNING}\n0,a@x.org,,T,1,{MORNING}\n0,b@x.org,,M,3,{EVENING}\n"
    ),
    "olist": (
        "order_id,order_item_id,customer_id,customer_unique_id,product_id,order_approved_at,"
        "order_purchase_timestamp,product_photos_qty,product_weight_g,order_item_qty\n"
        f"o1,1,k1,a@x.org,M,{EVENING},{MORNING},7,200,2\n"
        f"o1,2,k1,a@x.org,T,{EVENING},{MORNING},7,900,1\n"
        f"o2,1,k2,b@x.org,M,{EVENING},{EVENING},7,200,3\n"
    ),
    "snowplow": (
        "collector_tstamp,derived_tstamp,user_id,domain_userid,network_userid,ti_sku,ti_quantity\n"
        f"{EVENING},{MORNING},,a@x.org,n1,M,2\n{EVENING},{MORNING},,a@x.org,n1,T,1\n"
        f"{EVENING},{EVENING},,b@x.org,n2,M,3\n"
    ),
    "ga4": (
        "event_date,event_timestamp,user_id,user_pseudo_id,item_id,quantity\n"
        "20240304,1709543700000000,,a@x.org,M,2\n20240304,1709543700000000,,a@x.org,T,1\n"
        "20240305,1709661600000000,,b@x.org,M,3\n"
    ),
    "date and time": (
        "Order Date,Order Time,Customer,Product,Qty\n"
        "20240304,9:15,a@x.org,M,2\n20240304,9:15,a@x.org,T,1\n20240305,18:00,b@x.org,M,3\n"
    ),
}
EXPECTED_EVENTS = [
    ("a@x.org", "M", 2, MORNING),
    ("a@x.org", "T", 1, MORNING),
    ("b@x.org", "M", 3, EVENING),
]


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_export_loads_without_column_options(export, is_frame, empty):
    source = write_file(EXPORTS[export])
    empty.ingest(pd.read_csv(source) if is_frame else source, implicit=True)
    assert fetch_rows(empty, EVENTS_QUERY) == EXPECTED_EVENTS


def test_typed_date_and_time_columns_are_combined(empty):
    timestamp = pd.Timestamp(MORNING)
    columns = {
        "user": [1],
        "item": [2],
        "date": [timestamp.normalize()],
        "time": [timestamp.time()],
    }
    empty.ingest(pa.table(columns), implicit=True)
    assert fetch_rows(empty, EVENTS_QUERY) == [("1", "2", 1, MORNING)]


def test_unrelated_columns_get_no_role(empty):
    header = "user,item,birth_date,stock_qty,discount,product_weight_g,watch_time\n"
    empty.ingest(write_file(header + "a,M,1990-01-02,7,5,200,1:30\n"), implicit=True)
    assert fetch_rows(empty, EVENTS_QUERY) == [("a", "M", 1, None)]


def test_missing_user_column_is_reported(empty):
    source = write_file("Card,Book,Out,Back\n1,Emma,2024-01-02,2024-01-09\n2,Kim,2024-01-03,\n")
    assert "no user column" in expect_cli_error(empty, "ingest", source, "--implicit")


def test_appended_source_reuses_inferred_id_column(empty):
    header = "user_id,user_pseudo_id,item_id,time\n"
    empty.ingest(write_file(f"{header},p1,M,{MORNING}\n"), implicit=True)
    empty.ingest(write_file(f"{header}ann,p1,T,{EVENING}\n"), append=True)
    assert fetch_rows(empty, "select distinct user_id from event_history") == [("p1",)]


def test_item_file_columns_are_inferred_when_sku_is_empty(empty):
    text = "sku,id,product_name_length,product_name_en,main_category\n,7,3,Mug,Kitchen\n"
    empty.ingest(items=write_file(text))
    assert fetch_rows(empty, "select item_id, title, genres from items") == [
        ("7", "Mug", ["Kitchen"])
    ]


@pytest.mark.parametrize("is_array", [False, True])
def test_nested_json_keys_become_dotted_columns(is_array, empty):
    objects = [
        {"who": {"ref": user}, "time": time, "line": {"product": {"id": item}, "qty": weight}}
        for user, item, weight, time in EXPECTED_EVENTS
    ]
    text = json.dumps(objects, indent=1) if is_array else "\n".join(map(json.dumps, objects))
    empty.ingest(write_file(text, "events.json"), implicit=True, user_column="who.ref")
    assert fetch_rows(empty, EVENTS_QUERY) == EXPECTED_EVENTS


def test_truncated_or_oversized_json_array_is_rejected(empty, monkeypatch):
    source = write_file('[{"user": 1, "item": 2}, {"us', "events.json")
    assert "JSON array" in expect_cli_error(empty, "ingest", source, "--implicit")
    monkeypatch.setattr("recsql.ingest.readers.structured.MAX_ARRAY_BYTES", 10)
    assert "JSON Lines" in expect_cli_error(empty, "ingest", source, "--implicit")


@pytest.mark.slow
def test_baskets_layout_creates_one_user_per_line(empty):
    first_path = write_file("oat milk\nrye bread\nrye bread,jam\n" * 2, "1.csv")
    empty.ingest(first_path, implicit=True, layout="baskets")
    original_digests = digest_tables(empty)
    empty.ingest(first_path, implicit=True, layout="baskets", append=True)
    assert digest_tables(empty) == original_digests
    empty.ingest(write_file("oat milk\njam,figs\n" * 3, "2.csv"), layout="baskets", append=True)
    count_query = (
        "select count(*), count(distinct user_id), count(distinct item_id) from event_history"
    )
    assert fetch_rows(empty, count_query) == [(17, 12, 4)]


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow])
def test_float16_ratings_are_loaded(convert, empty):
    ratings = pa.array([3.5]).cast("float16")
    empty.ingest(convert(pa.table({"user": [1], "item": [2], "rating": ratings})))
    assert fetch_rows(empty, "select rating from ratings") == [(3.5,)]


@pytest.mark.slow
def test_repeated_append_does_not_repeat_warnings(empty):
    def append_batch(batch_number):
        source = write_file(f"user,item\nAnn,M\nann,M\nann,M\nann,none\nu{batch_number},T\n")
        return run_cli(empty, "ingest", source, "--implicit", "--append").stderr

    first_stderr, second_stderr, third_stderr = map(append_batch, range(3))
    assert all(
        fragment in first_stderr
        for fragment in ("no time column", "differ only by case", "repeat an")
    )
    assert "taken as new" in second_stderr
    assert "no time column" not in second_stderr
    assert third_stderr == ""


def test_parquet_struct_fields_become_dotted_columns(empty):
    nested_rows = [{"user": "a", "tags": [1, 2], "line": {"ref": "M", "sizes": [3, 4]}}]
    pq.write_table(pa.Table.from_pylist(nested_rows), "events.parquet")
    empty.ingest("events.parquet", implicit=True, item_column="line.ref")
    assert fetch_rows(empty, EVENTS_QUERY) == [("a", "M", 1, None)]


def test_user_column_with_empty_leading_rows_is_selected(empty):
    text = "user_id,user_pseudo_id,item_id\n" + ",p1,M\n" * 150 + "ann,p1,T\n"
    empty.ingest(write_file(text), implicit=True)
    assert fetch_rows(empty, EVENTS_QUERY) == [("ann", "T", 1, None)]


@pytest.mark.parametrize("title", ["Ann’s mug", "Mug, 12 €", "Jalapeño niño", "Amélie"])
def test_cp1252_is_detected_from_one_late_character(title, empty):
    text = "item,title\n" + "".join(f"{item_id},Plain {'x' * 200}\n" for item_id in range(1, 1500))
    Path("items.csv").write_text(f'{text}0,"{title}"\n', encoding="cp1252")
    empty.ingest(items="items.csv")
    assert fetch_rows(empty, "select title from items where item_id = '0'") == [(title,)]


def test_ambiguous_price_columns_do_not_fail_ingest(empty):
    empty.ingest(write_file("user,item,Price (EUR),Price (USD)\na,M,2,3\n"), implicit=True)
    assert fetch_rows(empty, EVENTS_QUERY) == [("a", "M", 1, None)]
