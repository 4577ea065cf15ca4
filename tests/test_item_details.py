"""Item files: every column is stored with an inferred type, and later files update it."""

import os
import subprocess
from datetime import date, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import build_frame, fetch_rows

from recsql.common.errors import InputError

RATINGS = build_frame(("u", "1", 4), ("u", "2", 3), ("v", "1", 5))
SHELL_PATHS = list(filter(None, os.environ.get("RECSQL_TEST_SHELLS", "").split(os.pathsep)))
# A column name, its two fields, and the expected values.
TYPE_INFERENCE_CASES = [
    ("stock", "0", "-12", [0, -12]),
    ("price", "2", "3.50", [2.0, 3.5]),
    ("comma", "2,5", "n/a", [2.5, None]),
    ("formula", "2.5E+00", "#DIV/0!", [2.5, None]),
    ("either", "1,000", "2,500", ["1,000", "2,500"]),
    ("both marks", "1.250", "2,5", [1250.0, 2.5]),
    ("active", "TRUE", "no", [True, False]),
    ("zeros", "007", "12", ["007", "12"]),
    ("long", "4006381333931", "1", ["4006381333931", "1"]),
    ("model", "12E3", "1", ["12E3", "1"]),
    ("supplierId", "5.0", "6.0", ["5", "6"]),
    ("paid", "5", "", [5, None]),
    ("iso", "2024-01-31", "", [date(2024, 1, 31), None]),
    ("proven", "03/04/2024", "25/04/2024", [date(2024, 4, 3), date(2024, 4, 25)]),
    ("open", "03/04/2024", "05/04/2024", ["03/04/2024", "05/04/2024"]),
    ("named", "01-Jan-1955", "March 3, 2020", [date(1955, 1, 1), date(2020, 3, 3)]),
    ("size", "10-12-14", "14-12-40", ["10-12-14", "14-12-40"]),
    ("seen", "2024-01-31T10:00:00+02:00", "", [datetime(2024, 1, 31, 8), None]),
    ("title", "1984", "2001", ["1984", "2001"]),
]


def load_items(db, csv_text, **options):
    Path("items.csv").write_text(csv_text, encoding="utf-8")
    return db.ingest(RATINGS, "items.csv", **options)


def fetch_details(db, columns="*"):
    return fetch_rows(db, f"select {columns} from item_details order by item_id")


def fetch_column_names(db):
    return [row[0] for row in fetch_rows(db, "describe item_details")]


@pytest.mark.slow
def test_column_types_are_inferred_from_values(empty):
    table = pd.DataFrame(
        {"sku": [1, 2]} | {name: fields for name, *fields, _ in TYPE_INFERENCE_CASES}
    )
    load_items(empty, table.to_csv(index=False))
    for name, *_, expected in TYPE_INFERENCE_CASES:
        assert repr([row[0] for row in fetch_details(empty, f'"{name}"')]) == repr(expected), name


def test_duplicate_and_reserved_column_names_are_made_unique(empty):
    header = 'item_id,ITEM_ID,a,A,"say ""x""; --",,_item_key,$source,kept,'
    load_items(empty, f"{header}\n1,2,3,4,5,6,7,8,9,\n", items_id_column="1")
    assert fetch_column_names(empty) == [
        *("item_id", "ITEM_ID_2", "a", "A_2", 'say "x"; --', "column 6", "_item_key_2"),
        *("$source", "kept"),
    ]
    assert fetch_details(empty) == [("1", "2", 3, 4, 5, 6, "7", 8, 9)]


@pytest.mark.slow
def test_later_file_updates_only_its_rows_and_columns(empty):
    load_items(empty, "id,title,stock,price\n1,One,5,2\n2,Two,6,3\n3,Three,7,4\n")
    load_items(empty, "id,Stock,price,description\n1,,2.5,Long text\n")
    assert fetch_details(empty) == [
        ("1", "One", None, 2.5, "Long text"),
        ("2", "Two", 6, 3.0, None),
        ("3", "Three", 7, 4.0, None),
    ]
    assert fetch_rows(empty, "select title from items where item_id = '1'") == [("One",)]
    with pytest.raises(InputError, match="items_id_column"):
        load_items(empty, "id,stock\n" + "".join(f"x{number},1\n" for number in range(9)))


@pytest.mark.slow
def test_genres_separator_preserves_commas_in_categories(empty):
    load_items(
        empty, 'StockCode,Description,Category\n1,Mug,"Home, Garden"\n', genres_separator="none"
    )
    load_items(empty, 'StockCode,Category\n2,"Home, Garden"\n3,"Toys, Games"\n')
    load_items(empty, 'StockCode,Category\n4,"A, B > C"\n', genres_separator=">")
    assert fetch_rows(empty, "select title, genres from items order by item_id") == [
        ("Mug", ["Home, Garden"]),
        (None, ["Home, Garden"]),
        (None, ["Toys", "Games"]),
        (None, ["A, B", "C"]),
    ]


@pytest.mark.slow
def test_item_details_survive_dropped_event_batch(empty):
    load_items(empty, "id,batch,run_id\n1,77,5\n2,78,5\n")
    Path("more.csv").write_text("id,batch\n3,79\n")
    empty.ingest(items="more.csv", accept_changes=True)
    empty.ingest(build_frame(("w", "3", 2)), append=True)
    empty.drop(ingest=fetch_rows(empty, "select max(batch) from ingests")[0][0])
    empty.ingest(RATINGS)
    assert fetch_details(empty, "item_id, batch") == [("1", 77), ("2", 78), ("3", 79)]


@pytest.mark.slow
def test_nightly_updates_grow_file_only_by_undo_log(empty):
    file_sizes = []
    for day_index in range(8):
        stock = [(number * 7919 + day_index) % 10007 for number in range(20_000)]
        empty.ingest(RATINGS, pd.DataFrame({"id": range(20_000), "stock": stock, "genre": "a"}))
        file_sizes.append(empty.path.stat().st_size)
    changed_field_count = 4 * 20_000
    assert max(file_sizes[4:]) - max(file_sizes[:4]) <= 8 * changed_field_count


@pytest.mark.slow
def test_user_table_named_item_details_is_preserved(missing):
    with duckdb.connect(str(missing.path)) as connection:
        connection.execute("create table item_details as select 1 as user, 1 as item, 4 as rating")
    missing.ingest(table="item_details", items=pd.DataFrame({"id": [1], "stock": [3]}))
    assert fetch_rows(missing, "from item_details") == [(1, 1, 4)]
    assert fetch_rows(missing, "from _store.named_details") == [("1", 3)]


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELL_PATHS)
def test_shell_reads_views_after_columns_change(shell, empty):
    load_items(empty, "id,stock\n1,5\n2,6\n")
    load_items(empty, "id,stock,since\n1,5.5,2024-01-31\n")
    for view in ("item_details", "_store.named_details"):
        command = [shell, "-readonly", "-csv", empty.path, f"from {view} where stock < 6"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert output.split() == ["item_id,stock,since", "1,5.5,2024-01-31"]


@pytest.mark.slow
def test_sheet_option_applies_to_standalone_item_file(empty):
    empty.ingest(build_frame((1, 1, 4), (1, 2, 3)))
    with pd.ExcelWriter("items.xlsx") as workbook:
        for sheet in ("old", "new"):
            items = pd.DataFrame({"item": [1, 2], "title": [f"{sheet} 1", f"{sheet} 2"]})
            items.to_excel(workbook, sheet_name=sheet, index=False)
    empty.ingest(items="items.xlsx", sheet="new")
    assert fetch_rows(empty, "select title from items order by all") == [("new 1",), ("new 2",)]


STOCK_CSV = "id,title,stock,since,active\n" + "".join(
    f"{number},Item {number},{number},2024-01-0{number},yes\n" for number in (1, 2, 3)
)


def fetch_retired_ids(db):
    return [
        item for (item,) in fetch_rows(db, "select item_id from items where is_retired order by 1")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "valid_value", "invalid_value"),
    [("stock", "7", "10+"), ("since", "25/04/2024", "soon"), ("active", "0", "maybe")],
)
def test_value_of_wrong_type_is_rejected(column, valid_value, invalid_value, empty):
    load_items(empty, STOCK_CSV)
    expected_rows = fetch_details(empty)
    expected_types = fetch_rows(empty, "describe item_details")
    csv_text = f"id,title,{column}\n1,Item 1,{valid_value}\n2,Other,{invalid_value}\n"
    with pytest.raises(InputError, match=f"line 3, column '{column}'.*column_types"):
        load_items(empty, csv_text)
    assert fetch_details(empty) == expected_rows
    summary = load_items(empty, csv_text, skip_bad_rows=True, complete=True)
    assert (summary.changed_columns, summary.n_retired, fetch_retired_ids(empty)) == (
        (column,),
        1,
        ["3"],
    )
    assert fetch_details(empty)[1:] == expected_rows[1:]
    assert fetch_rows(empty, "describe item_details") == expected_types
    assert fetch_rows(empty, "select value from rejected_rows") == [(invalid_value,)]
    assert fetch_rows(empty, "select title from items where item_id = '2'") == [("Item 2",)]


@pytest.mark.slow
def test_widened_type_preserves_values_and_is_reported(empty):
    load_items(empty, STOCK_CSV)
    summary = load_items(
        empty, "id,stock,since,active,hue\n1,1.5,2024-01-01 10:00,yes,red\n4,,,,\n"
    )
    assert fetch_details(empty, "stock, since")[0] == (1.5, datetime(2024, 1, 1, 10))
    assert (summary.n_new_items, summary.new_columns) == (1, ("hue",))
    assert summary.changed_columns == ("stock", "since")


@pytest.mark.slow
def test_column_types_option_changes_stored_type(empty):
    load_items(empty, "id,stock,size\n1,10+,38\n2,2.5,40\n3,sold out,42\n")
    load_items(empty, "id,stock,size\n1,10,XL\n", column_types="Stock=number,size=text")
    assert fetch_details(empty) == [("1", 10, "XL"), ("2", 2.5, "40"), ("3", None, "42")]
    load_items(empty, "id,size\n1,36\n2,38\n3,40\n")
    assert fetch_details(empty, "size") == [(36,), (38,), (40,)]
    with pytest.raises(InputError, match="no column 'stok'"):
        load_items(empty, "id,stock\n1,1\n", column_types={"stok": "number"})


@pytest.mark.slow
def test_unknown_ids_are_accepted_only_for_new_titled_items(empty):
    load_items(empty, STOCK_CSV)
    for csv_text in ("id,stock\n9,1\n", "id,title\nSKU-1,Item 1\n"):
        with pytest.raises(InputError, match="accept_changes"):
            load_items(empty, csv_text, items_id_column="id")
    new_items_csv = "id,title\n" + "".join(f"{number},Item {number}\n" for number in range(10, 20))
    assert load_items(empty, new_items_csv).n_new_items == 10
    assert load_items(empty, "id,stock\n9,1\n", accept_changes=True).n_new_items == 1


@pytest.mark.slow
def test_complete_file_retires_absent_items_until_listed_again(empty):
    load_items(empty, STOCK_CSV)
    load_items(empty, "id,stock\n1,1\n#N/A,2\n", complete=True, skip_bad_rows=True)
    assert fetch_retired_ids(empty) == []
    load_items(empty, "id,stock\n1,1\n2,5,6,7\n1,1\n", complete=True, skip_bad_rows=True)
    assert fetch_retired_ids(empty) == ["3"]
    assert load_items(empty, "id,stock\n1,1\n", complete=True).n_retired == 1
    load_items(empty, "id,stock\n3,1\n")
    assert fetch_retired_ids(empty) == ["2"]
