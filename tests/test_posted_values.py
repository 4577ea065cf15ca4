"""Posted event values and file fields are parsed identically, checked by shared test cases."""

import csv
import json
import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import pandas as pd
import pytest
from helpers import fetch_rows, generate_events, run_server

import recsql
from recsql.common.errors import InputError
from recsql.common.ids import normalize_id
from recsql.ingest import posted_values

REJECTED = None
DEFAULT_FIELDS = {"user": "ann1", "item": "1", "time": "2020-09-14T10:00:00", "weight": 1}
STORED_COLUMNS = {"user": "user_id", "item": "item_id", "time": "happened_at", "weight": "weight"}
MORNING = datetime(2024, 1, 31, 9, 20)
MIDNIGHT = datetime(2024, 1, 31)
# Each case is (field name, input value, expected stored value).
CASES = [
    ("time", 1706692800, MORNING),
    ("time", "1706692800", MORNING),
    ("time", 1706692800.5, MORNING + timedelta(milliseconds=500)),
    ("time", 1706692800000, MORNING),
    ("time", 1706692800000000, MORNING),
    ("time", 946684800, datetime(2000, 1, 1)),
    ("time", 0, datetime(1970, 1, 1)),
    ("time", "20240131", MIDNIGHT),
    ("time", 20240131, MIDNIGHT),
    ("time", "2024", datetime(2024, 1, 1)),
    ("time", "2024-01-31", MIDNIGHT),
    ("time", "2024-01-31T10:20:00+01:00", MORNING),
    ("time", "2024-01-31 10:20:00 Europe/Paris", MORNING),
    ("time", "31/01/2024 09:20", MORNING),
    ("time", "Jan 31, 2024", MIDNIGHT),
    ("time", "03/04/2020", REJECTED),
    ("time", "2024-02-30T09:20:00", REJECTED),
    ("time", "2024-01-31 09:20:00 BST", REJECTED),
    ("time", "0020-01-31T09:20:00", REJECTED),
    ("time", "yesterday", REJECTED),
    ("user", "\ufeff 007\xa0\0", "007"),
    ("user", "Jose\u0301", "Jos\xe9"),
    ("user", "4711.0", "4711"),
    ("user", "a\0b", REJECTED),
    ("user", "a\nb", REJECTED),
    ("user", "guest", REJECTED),
    ("user", " ", REJECTED),
    ("item", 4711, "4711"),
    ("item", "47\x0011", REJECTED),
    ("item", "9.78014E+12", REJECTED),
    ("item", "(not set)", REJECTED),
    ("weight", 2.5, 2.5),
    ("weight", 1e13, REJECTED),
]


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("posted") / "shop.duckdb")
    db.ingest(generate_events(), implicit=True)
    db.train("popular", all=True)
    return db.path


@pytest.fixture(scope="module")
def server_and_db(template_path, tmp_path_factory):
    db = recsql.Database(shutil.copy(template_path, tmp_path_factory.mktemp("served")))
    with run_server(db, named_filter="all=true", flags=["--record"]) as server:
        yield server, db


def post_events(server, *events):
    return server.ask("/events", json.dumps(events), **{"Content-Type": "application/json"})


@pytest.mark.slow
def test_posted_values_match_expected_cases(server_and_db):
    server, db = server_and_db
    # The price identifies each case's event.
    statuses = [
        post_events(server, DEFAULT_FIELDS | {field: value, "price": index})[0]
        for index, (field, value, _) in enumerate(CASES)
    ]
    assert statuses == [422 if expected is REJECTED else 200 for *_, expected in CASES]
    db.take_in_spool()
    stored_rows = db.sql("from event_history where price is not null").set_index("price")
    actual = [
        (field, value, stored_rows[STORED_COLUMNS[field]].get(float(index)))
        for index, (field, value, _) in enumerate(CASES)
    ]
    assert actual == CASES


@pytest.mark.parametrize(("field", "value", "expected"), CASES, ids=ascii)
def test_file_fields_match_expected_cases(template_path, tmp_path, field, value, expected):
    db = recsql.Database(shutil.copy(template_path, tmp_path))
    fields = DEFAULT_FIELDS | {field: value}
    with (tmp_path / "events.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([fields, fields.values()])
    try:
        db.ingest("events.csv", append=True, encoding="utf-8")
    except InputError:
        assert expected is REJECTED
    stored_rows = fetch_rows(
        db, f"select {STORED_COLUMNS[field]} from event_history where batch > 1"
    )
    assert stored_rows == ([] if expected is REJECTED else [(expected,)])


def test_fast_path_for_times_matches_sql():
    times_of_day = [
        "00:00:00",
        "23:59:59.999999999",
        "09:20:00.5",
        "24:00:00",
        "09:61:00",
        "09:20:60",
    ]
    offsets = ["", "Z", "+05:30", "-08:00", "+00:00"]
    iso_times = [
        f"{date}{separator}{time_of_day}{offset}"
        for date in ("2024-02-29", "2023-02-29")
        for separator in "T "
        for time_of_day in times_of_day
        for offset in offsets
    ]
    epochs = ["1000000000", "1899999999", "1000000000001", "1899999999999"]
    for texts in (iso_times, epochs):
        assert posted_values.parse_times(texts) == posted_values._parse_time_column(texts)
    assert len(posted_values.parse_times(epochs)) == len(epochs)


def test_python_and_sql_strip_the_same_characters_from_ids(template_path):
    texts = [f"{chr(code_point)}a{chr(code_point)}" for code_point in [*range(0x3001), 0xFEFF]]
    with duckdb.connect(template_path, read_only=True) as connection:
        connection.register("ids", pd.DataFrame({"text": texts}, dtype=object))
        expected = connection.sql("select _store.normalize_id(text) from ids").fetchall()
    assert [(normalize_id(text),) for text in texts] == expected


def test_time_formats_in_one_request_are_parsed_independently():
    timestamps = posted_values.parse_times(["20240131", "946684800", "946684801"])
    assert timestamps["20240131"] == MIDNIGHT.replace(tzinfo=UTC).timestamp() * 10**6
    assert timestamps["946684800"] == 946684800 * 10**6


def test_future_times_beyond_clock_skew_are_rejected(server_and_db):
    server, _ = server_and_db

    def post_future_event(**offset):
        time = datetime.now(UTC) + timedelta(**offset)
        return post_events(server, DEFAULT_FIELDS | {"time": time.isoformat()})

    assert post_future_event(minutes=4)[0] == 200
    for offset in ({"hours": 1}, {"days": 30}):
        status, response = post_future_event(**offset)
        assert status == 422 and "5 minutes in the future" in response["detail"]


@pytest.mark.slow
def test_nul_is_rejected_in_query_id_and_replaced_in_item_text(server_and_db, empty):
    server, _ = server_and_db
    assert server.ask("/recommend?user=a%00b")[0] == 422
    items = pd.DataFrame({"item": [1], "title": ["Red\0mug"], "color": ["dark\0red"]})
    empty.ingest(generate_events(), items, implicit=True)
    assert fetch_rows(empty, "select title from items where item_id = '1'") == [("Red mug",)]
    assert fetch_rows(empty, "select color from item_details where item_id = '1'") == [
        ("dark red",)
    ]
