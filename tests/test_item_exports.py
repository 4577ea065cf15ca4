"""Item exports of shop platforms: variants, currency amounts, short rows and totals."""

from pathlib import Path

import duckdb
import pytest
from helpers import build_frame, fetch_rows

from recsql.common.errors import InputError, OptionError
from recsql.store.engine.session import Session

SHOPIFY_CSV = """\
Handle,Title,Body (HTML),Vendor,Option1 Value,Variant SKU,Variant Inventory Qty,Variant Price,\
Variant Compare At Price,Variant Barcode,Shade,Image Src
mug,Mug,"<p class=""a,b"">Glazed.</p>
<p>Large, too.</p>",Kiln,S,'0041,4,12.50,20.00,'4006381333931,red,a.jpg
mug,,,,M,M-M,'-1,15.00,,,blue,
mug,,,,L,M-L,,,,,,
mug,,,,,,,,,,,b.jpg
tray,Tray,,,Default Title,T,7,"1,030.00",,,,c.jpg
tray,,,,,,,,,,,d.jpg
lost,,,,S,X,1,2.00,,,,
"""
WOOCOMMERCE_CSV = """\
ID,Type,SKU,Name,Description,Stock,Regular price,Categories,Parent,Meta: a
10,variable,,Cap,"Wool.
Warm.",9,,Hats
11,variation,C-R,Cap - Red,,parent,12,,id:10
12,variable,10,Belt,Leather,5,,Belts,,x
13,variation,B-S,,,,30,,10
"""


def load_items(db, csv_text, **options):
    Path("items.csv").write_text(csv_text, encoding="utf-8")
    return db.ingest(items="items.csv", **options)


def fetch_details(db, columns):
    return fetch_rows(db, f"select item_id, {columns} from item_details order by item_id")


def test_variant_inherits_product_fields_except_variant_specific_columns(empty):
    load_items(empty, SHOPIFY_CSV)
    variant_columns = '"Variant Inventory Qty", "Variant Price", "Variant Compare At Price", Shade'
    assert fetch_details(empty, f'Title, Vendor, {variant_columns}, "Variant Barcode" is null') == [
        ("0041", "Mug", "Kiln", 4, 12.5, 20, "red", False),
        ("M-L", "Mug", "Kiln", None, None, None, None, True),
        ("M-M", "Mug", "Kiln", -1, 15, None, "blue", True),
        ("T", "Tray", None, 7, 1030, None, None, True),
        ("X", None, None, 1, 2, None, None, True),
    ]
    assert fetch_rows(empty, "select count(*) from items where title = 'Mug'") == [(3,)]


def test_rows_of_one_item_are_merged_within_one_file_only(empty):
    load_items(empty, SHOPIFY_CSV, items_id_column="Handle")
    assert fetch_details(empty, 'Vendor, "Variant Price"')[1:] == [
        ("mug", "Kiln", 15),
        ("tray", None, 1030),
    ]
    load_items(empty, "Handle,Vendor\nmug,\ntray,Grove\nlost,\n")
    assert fetch_details(empty, "Vendor")[1:] == [("mug", None), ("tray", "Grove")]


def test_variant_inherits_from_referenced_parent(empty):
    load_items(empty, WOOCOMMERCE_CSV)
    assert fetch_details(empty, 'Name, Description, Stock, "Regular price"') == [
        ("10", "Cap", "Wool.\nWarm.", 9, None),
        ("11", "Cap - Red", "Wool.\nWarm.", 9, 12),
        ("12", "Belt", "Leather", 5, None),
        ("13", "Belt", "Leather", None, 30),
    ]
    assert fetch_rows(empty, "select genres from items where item_id = '13'") == [(["Belts"],)]


def test_sku_used_by_events_stays_id_when_parent_has_no_sku(empty):
    empty.ingest(build_frame(("u", "C-R", 4), ("u", "B-S", 3)))
    load_items(empty, WOOCOMMERCE_CSV)
    assert fetch_details(empty, "Name") == [("10", "Belt"), ("B-S", "Belt"), ("C-R", "Cap - Red")]


def test_titled_rows_inherit_nothing_from_group(empty):
    header = "id,item_group_id,title,price,sale_price,color\n"
    load_items(empty, header + "1,g,Red cap,12.50 USD,9.00 USD,red\n2,g,Cap,1200.00 USD,,\n")
    assert fetch_details(empty, "price, sale_price, color") == [
        ("1", 12.5, 9, "red"),
        ("2", 1200, None, None),
    ]


@pytest.mark.parametrize(
    "total_row", ["Total,,11", ",Grand total:,11", "TOTAL,2 items,11", "Total"]
)
def test_total_row_is_skipped(total_row, empty):
    load_items(empty, f"sku,name,stock\nA,Total,5\ntotal,Yoghurt,6\n{total_row}\n")
    assert fetch_details(empty, "stock") == [("A", 5), ("total", 6)]


@pytest.mark.parametrize(
    ("row", "message"), [("Exported today", "1 field"), ('2,"Tray,5\n3,Lamp"', "a quote opens")]
)
def test_footer_or_unclosed_quote_is_rejected(row, message, empty):
    with pytest.raises(InputError, match=message):
        load_items(empty, f"id,name,stock\n1,Mug,4\n{row}\n")


def test_decimal_separator_is_inferred_from_other_columns(empty):
    load_items(empty, "sku;price;stock\nA;1.249,99 €;1.200\nB;12,50 €;3\n")
    assert fetch_details(empty, "price, stock") == [("A", 1249.99, 1200), ("B", 12.5, 3)]


@pytest.mark.slow
def test_numeric_column_accepts_currency_amounts(empty):
    load_items(empty, "sku,price\nA,12\nB,30\n")
    load_items(empty, "sku,price\nA,$12.50\nB,$8\n")
    assert fetch_details(empty, "price") == [("A", 12.5), ("B", 8)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [(("1.299", "999"), "1.299"), (("$5", "€6"), "currencies")],
)
def test_ambiguous_numbers_raise_only_in_price_or_stock_columns(fields, message, empty):
    csv_rows = "A;{}\nB;{}\n".format(*fields)
    with pytest.raises(InputError, match=message):
        load_items(empty, "sku;price\n" + csv_rows)
    load_items(empty, "sku;size\n" + csv_rows)
    assert fetch_details(empty, "size") == [("A", fields[0]), ("B", fields[1])]


def test_decimal_option_resolves_ambiguous_separator(empty):
    load_items(empty, "sku;price\nA;1.299\nB;999\n", decimal=",")
    assert fetch_details(empty, "price") == [("A", 1299), ("B", 999)]


def test_numeric_filter_on_text_column_suggests_column_types(trained):
    load_items(trained, "id,price\n1,12\n2,on request\n", accept_changes=True)
    with pytest.raises(OptionError, match="column_types") as error_info:
        trained.recommend(1, where="price < 20")
    assert "quotes" not in str(error_info.value)


@pytest.mark.slow
def test_constant_empty_and_unique_columns_produce_no_features(empty):
    def fetch_features():
        with duckdb.connect(str(empty.path)) as connection:
            return sorted(Session(connection, 0).run("store/datasets/item_features").values)

    load_items(
        empty,
        "id,brand,price\n" + "".join(f"{number},b{number % 2},{number}\n" for number in range(20)),
    )
    expected = fetch_features()
    assert len(expected) == 40
    row_template = "{0},,taxable,0,x{0},https://example.com/files/products/picture-{0}.jpg\n"
    load_items(
        empty, "id,blank,tax,zero,slug,image\n" + "".join(map(row_template.format, range(20)))
    )
    assert fetch_features() == expected


def test_nan_is_null_and_infinity_is_rejected(empty):
    load_items(empty, "sku,price,stock\nA,NaN,nan\nB,$2.50,3\n")
    assert fetch_details(empty, "price, stock") == [("A", None, None), ("B", 2.5, 3)]
    with pytest.raises(InputError, match="line 2, column 'price'"):
        load_items(empty, "sku,price\nA,inf\n")
