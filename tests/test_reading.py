"""Irregular input files load the same ratings as clean ones, or fail with the cause."""

import gzip
import json
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import (
    build_frame,
    expect_cli_error,
    fetch_ratings,
    fetch_rows,
    run_cli,
    run_cli_json,
    start_cli,
)

from recsql.common.errors import InputError
from recsql.ingest.readers.tables import RowTable

INPUT_DIRECTORY = Path(__file__).parent / "inputs"
CASES = json.loads((INPUT_DIRECTORY / "cases.json").read_text(encoding="utf-8"))
HEADER = "userId,movieId,rating,timestamp\n"
ROW_COUNT_KEYS = (
    "n_loaded",
    "n_superseded",
    "n_unrated",
    "n_rejected",
    "n_anonymous",
    "n_no_purchase",
    "n_negative",
)
EXPECTED_RATINGS = [("1", "10", 3.5), ("2", "11", 4.0)]


def write_file(content, name="ratings.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def fetch_epoch_seconds(db):
    return [
        row[0]
        for row in fetch_rows(db, "select epoch(rated_at) from ratings order by user_id, item_id")
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_input_file_gives_expected_ratings_or_error(case, empty, missing):
    arguments = ["ingest", INPUT_DIRECTORY / case["file"]]
    arguments += [
        INPUT_DIRECTORY / argument if argument.endswith((".csv", ".item")) else argument
        for argument in case["args"]
    ]
    if "error" in case:
        message = expect_cli_error(missing, *arguments)
        assert all(fragment in message for fragment in case["error"]), message
        assert not missing.path.exists()
        return
    summary = run_cli_json(empty, *arguments)[0]
    if "ratings" in case:
        assert fetch_ratings(empty) == sorted(map(tuple, case["ratings"]))
    elif "pairs" in case:
        assert [list(row[:2]) for row in fetch_ratings(empty)] == case["pairs"]
    else:
        assert len(fetch_ratings(empty)) == case["n_ratings"]
    assert summary["n_rows"] == sum(summary[key] for key in ROW_COUNT_KEYS)
    if "epoch_seconds" in case:
        assert fetch_epoch_seconds(empty) == case["epoch_seconds"]
    for case_key, column in {"titles": "title", "genres": "genres"}.items():
        stored_values = dict(fetch_rows(empty, f"select item_id, {column} from items"))
        assert {item: stored_values[item] for item in case.get(case_key, {})} == case.get(
            case_key, {}
        )


TIME_FORMATTERS = [
    lambda time: f"{time.timestamp():.0f}",
    lambda time: f"{time.timestamp() * 1000:.0f}",
    lambda time: f"{time.timestamp():.1f}",
    lambda time: time.isoformat(),
    lambda time: time.astimezone(timezone(timedelta(hours=-5.5))).isoformat(),
    *(
        lambda time, pattern=pattern: time.strftime(pattern)
        for pattern in (
            *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%Y%m%d%H%M%S"),
            *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S"),
            *("%d %b %Y %H:%M:%S", "%B %d, %Y %H:%M:%S", "%Y-%m-%d %H:%M:%S UTC"),
        )
    ),
]


@pytest.mark.parametrize("seed", range(3 * len(TIME_FORMATTERS)))
def test_ratings_round_trip_in_random_file_formats(seed, empty):
    rng = np.random.default_rng(seed)

    def choose_random(*choices):
        return choices[rng.integers(len(choices))]

    users = ["7", "007", "Zoë", "12E3", "null"]
    items = ["0104257", "104257", "B00X", "Amélie-1"]
    pairs = [(user, item) for user in users for item in items]
    times = [
        datetime(2021, 3, 25, tzinfo=UTC) + timedelta(seconds=int(offset))
        for offset in rng.integers(0, 10**7, 20)
    ]
    times[0] = datetime(2021, 3, 25, tzinfo=UTC)  # Makes the date order unambiguous.
    expected_rows = [
        (*pair, rng.integers(-4, 11) / 2, time) for pair, time in zip(pairs, times, strict=True)
    ]
    separator = choose_random(",", ";", "\t", "|", "::", " ")
    has_header = choose_random(True, True, False)
    format_time = TIME_FORMATTERS[seed % len(TIME_FORMATTERS)]
    decimal_separator = choose_random(".", ",") if separator == ";" else "."
    table = [
        [user, item, str(rating).replace(".", decimal_separator), format_time(time)]
        for user, item, rating, time in expected_rows
    ]
    table = [table[index] for index in rng.permutation(len(table))]
    if has_header:
        header_aliases = [
            ("User ID", "customer"),
            ("ITEM_ID", "ISBN"),
            ("Stars", "score"),
            ("Date", "time"),
        ]
        column_order = rng.permutation(4)
        table = [
            [row[index] for index in column_order]
            for row in [[choose_random(*aliases) for aliases in header_aliases], *table]
        ]
    quote_all = separator != "::" and choose_random(True, False)
    lines = [
        separator.join(f'"{field}"' if quote_all or separator in field else field for field in row)
        for row in table
    ]
    if has_header and choose_random(True, False):
        lines = ["Ratings export", "", *lines[:3], "", *lines[3:]]
    content = (
        choose_random("\n", "\r\n", "\r")
        .join(lines)
        .encode(choose_random("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    )
    compression = choose_random("plain", "gzip", "zip")
    if compression == "zip":
        with zipfile.ZipFile("ratings.csv", "w") as archive:
            archive.writestr("export/data.txt", content)
    else:
        write_file(gzip.compress(content) if compression == "gzip" else content)
    empty.ingest("ratings.csv")
    assert fetch_ratings(empty) == sorted(row[:3] for row in expected_rows)
    assert fetch_epoch_seconds(empty) == [row[3].timestamp() for row in sorted(expected_rows)]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "1,10,3.5,5\r\n2,11,4,6\n",
        HEADER + "1, 10, 3.5, 5\n   \n 2 ,11 ,4 ,6 \n",
        HEADER + "1.0,10.0,3.5,5.0\n2.0,11.0,4.0,6.0\n",
        HEADER + "1,10,３.５,5\n2,11,4E+00,6\n",
        HEADER + "1,10,3.5,5,\n2,11,4,6,\n,,,\n",
        HEADER + "1,10,3.5,\n2,11,4,\n",
        HEADER + "1,10,3.5,5\n" + HEADER + "2,11,4,6\n",
        "sep=;\nuser;item;rating\n1;10;3,5\n2;11;4\n",
        "# Exported: 2020-01-01\n1,10,3.5\n2,11,4\n",
        "Who,,What,\n" + HEADER + "1,10,3.5,5\n2,11,4,6\n",
        ",user,item,rating\n0,1,10,3.5\n1,2,11,4\n",
        "0,1,2,3\n1,10,3.5,1500000000\n2,11,4,1500000000\n",
        "1   10  3.5\n 2   11  4\n",
        'user,item,rating,review\n1,10,3.5,"two\nlines, ""quoted"""\n2,11,4,a 5" disc\n\n  \n',
        'user;item;rating;note\n"1";"10";"3.5";"a \\"b\\" c"\n"2";"11";"4";""\n',
        "user_id,user_name,product_id,product_name,Rating (1-5)\n1,a,10,b,3.5\n2,c,11,d,4\n",
        '{"user": 1, "asin": "10", "overall": 3.5}\n\n{"overall": 4, "asin": 11, "user": "2"}\n',
    ],
)
def test_irregular_text_file_loads_expected_ratings(content, empty):
    empty.ingest(write_file(content))
    assert fetch_ratings(empty) == EXPECTED_RATINGS


@pytest.mark.parametrize(
    ("content", "expected_fragments"),
    [
        ("", ["no ratings"]),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), ["ratings.csv"]),
        (b"\x1f\x8b\x08 cut off", ["damaged"]),
        ("user,customer,item,rating\n1,2,3,4\n", ["'user'", "'customer'", "--user-column"]),
        ("wer,was,note\n1,2,3\n", ["'wer'", "--user-column"]),
        ("user,item,time\n1,2,3\n", ["--rating-column", "--implicit"]),
        ("1,2,3,4,5\n", ["5 columns", "--user-column"]),
        ("1,2,1500000000,4\n", ["line 1", "1500000000"]),
        ("1,10,oops,5\n2,11,4,6\n", ["line 1", "oops"]),
        ("1,10,3,5\n" + HEADER + "2,11,4,6\n", ["line 1", "header"]),
        (HEADER + "1,10,4,5\n\n\n1,11,inf,5\n", ["line 5", "'rating'", "inf"]),
        (HEADER + '1,10,"1,000",5\n', ["'rating'", "1,000", "--decimal"]),
        (HEADER + "1,10,4,5\n1,,4,5\n", ["line 3", "'movieId'", "empty"]),
        (HEADER + "1,10,4,5\n#N/A,11,4,5\n", ["line 3", "#N/A"]),
        (HEADER + "1,10,4,5\n1,11,4\n", ["line 3", "3 fields"]),
        (HEADER + "1,10,4,2020-01-01\n1,11,4,2020-02-30\n", ["line 3", "2020-02-30"]),
        (HEADER + "1,10,4,2020-01-01\n1,11,4,\n", ["line 3", "'timestamp'"]),
        (HEADER + "1,10,4,25/04/20\n", ["--date-format"]),
        (HEADER + "1,1,4,20240131\n1,2,4,0\n1,3,4,20240205\n", ["line 3", "'0'"]),
        (HEADER + "1,1,4,45322\n1,2,4,99999999\n1,3,4,45330\n", ["line 3", "99999999"]),
        (HEADER + "1,1,4,31012024\n1,2,4,1022024\n", ["--date-format", "epoch"]),
        (HEADER + "1,1,4,240131\n", ["--date-format", "epoch"]),
        (HEADER + "1,1,4,2024-07-01 10:00:00 BST\n", ["line 2", "BST"]),
        (HEADER + "1,9.78014E+12,4,5\n", ["line 2", "9.78014E+12", "spreadsheet"]),
        (HEADER + "1,1,4,5\n\\N,1,4,5\n", ["line 3", "export"]),
        (HEADER + "1,10,4,25/04/2020\n1,11,4,04/25/2020\n", ["not all in one order"]),
        (HEADER + '1,"10,4,5\n2,11",4,5\n', ["line 2", "quote"]),
        ('user,item,rating,note\n1,1,4,"a\nb"\n2,2,x,c\n', ["line 4", "'x'"]),
        ('{"user": 1, "item": 2, "rating": 3}\n{"user": 1,\n', ["line 2"]),
        pytest.param(HEADER + "1," + "x" * 1_000_001 + ",4,5\n", ["line 2", "limit"], id="long"),
    ],
)
def test_invalid_text_file_error_names_the_cause(content, expected_fragments, missing):
    message = expect_cli_error(missing, "ingest", write_file(content))
    assert all(fragment in message for fragment in expected_fragments), message
    assert not missing.path.exists()


@pytest.mark.slow
def test_irregular_values_after_the_sample_are_parsed(empty):
    leading_rows = "".join(
        f"{index},{index % 90},{1 + index % 5},{1_500_000_000 + index}\n"
        for index in range(1, 60_000)
    )
    trailing_rows = 'Renée,0104257,3.5,1500000000\n"a,b",12E3,2,1500000000\n'
    empty.ingest(write_file((HEADER + leading_rows + trailing_rows).encode("cp1252")))
    assert fetch_ratings(empty)[-2:] == [("Renée", "0104257", 3.5), ("a,b", "12E3", 2)]


def test_date_after_the_sample_resolves_date_order(empty):
    leading_rows = "".join(f"{index},1,4,03/04/2020\n" for index in range(3000))
    empty.ingest(write_file(HEADER + leading_rows + "x,1,4,04/25/2020\n"), scale=(1, 5))
    assert fetch_rows(empty, "select min(rated_at)::date::text from ratings") == [("2020-03-04",)]


@pytest.mark.parametrize(
    ("field", "date_format", "expected_date"),
    [
        ("03/04/2020", "dmy", "2020-04-03"),
        ("03/04/20", "mdy", "2020-03-04"),
        ("03/04/20", "ymd", "2003-04-20"),
        ("03/04/2020", "%m/%d/%Y", "2020-03-04"),
        ("04/04/2020", None, "2020-04-04"),
        ("20200403", None, "2020-04-03"),
        ("43924", None, "2020-04-03"),
        ("03-Apr-2020", None, "2020-04-03"),
        ("20200403", "ymd", "2020-04-03"),
        ("20200403101500", "dmy", "2020-04-03"),
        ("202004031015", None, "2020-04-03"),
        ("03042020", "dmy", "2020-04-03"),
        ("3042020", "dmy", "2020-04-03"),
        ("040320", "mdy", "2020-04-03"),
        ("200403", "ymd", "2020-04-03"),
        ("200403", "epoch", "1970-01-03"),
        ("202004", None, "2020-04-01"),
        ("2020", None, "2020-01-01"),
        ("2020-04-04 00:30:00 Europe/London", None, "2020-04-03"),
        ("2020-04-04 00:30:00 BST", "%Y-%m-%d %H:%M:%S BST", "2020-04-04"),
    ],
)
def test_date_formats_are_parsed(field, date_format, expected_date, empty):
    empty.ingest(write_file(HEADER + f"1,10,4,{field}\n"), date_format=date_format)
    assert fetch_rows(empty, "select rated_at::date::text from ratings") == [(expected_date,)]


@pytest.mark.slow
def test_system_time_zone_does_not_affect_timestamps(empty, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    source = write_file(
        HEADER + "1,1,4,2020-01-01 00:00\n1,2,4,2020-01-01T02:00+02:00\n1,3,4,1 Jan 2020\n"
    )
    assert start_cli(empty, "ingest", source).wait() == 0
    assert fetch_epoch_seconds(empty) == [1577836800] * 3


def test_column_options_select_by_name_or_number(empty):
    source = write_file("a,b,c,user\n3.5,10,1,x\n4,11,2,y\n")
    arguments = ["--user-column", "C", "--item-column", "2", "--rating-column", "a"]
    result = run_cli(empty, "ingest", source, *arguments)
    assert fetch_ratings(empty) == EXPECTED_RATINGS
    assert "user: c, item: b, rating: a" in result.stdout
    assert "order is unknown" in result.stdout


def test_encoding_option_overrides_detection(empty):
    empty.ingest(write_file("user,item,rating\nЖеня,1,4\n".encode("cp1251")), encoding="cp1251")
    assert fetch_ratings(empty) == [("Женя", "1", 4)]
    assert "--encoding" in expect_cli_error(
        empty, "ingest", "ratings.csv", "--encoding", "nonsense"
    )


def test_glob_characters_in_paths_are_literal(empty):
    write_file(HEADER + "9,9,1,5\n", "rating=1/r1.csv")
    empty.ingest(write_file(HEADER + "1,10,3.5,5\n2,11,4,6\n", "rating=1/r[1].csv"))
    assert fetch_ratings(empty) == EXPECTED_RATINGS


def test_well_formed_file_bypasses_python_row_reader(empty, monkeypatch):
    monkeypatch.delattr(RowTable, "read_data_rows")
    empty.ingest(write_file(HEADER + "1,10,3.5,5\n2,11,4,6\n"))
    assert fetch_ratings(empty) == EXPECTED_RATINGS


def test_skipped_rows_are_stored_with_full_text(empty):
    source = write_file(HEADER + "1,10,3.5,5\n3,12,n/a,5\n4,4\n2,11,4,6\n,13,1,1\n")
    summary = empty.ingest(source, skip_bad_rows=True)
    assert (summary.n_rows, summary.n_loaded, summary.n_rejected) == (5, 2, 3)
    assert fetch_rows(
        empty, "select line, column_name, value, row_text from rejected_rows order by 1"
    ) == [
        (3, "rating", "n/a", "3,12,n/a,5"),
        (4, None, None, "4,4"),
        (6, "userId", None, ",13,1,1"),
    ]
    assert fetch_rows(empty, "select item_id from items order by 1") == [("10",), ("11",)]


@pytest.mark.parametrize(
    "source_type", ["frame", "unnamed", "indexed", "parquet", "xlsx", "table", "query"]
)
def test_typed_sources_load_expected_ratings(source_type, empty):
    times = pd.to_datetime(["2020-01-01 02:00+02:00", "2020-01-02 02:00+02:00"])
    ratings = build_frame(
        (1.0, "10", np.float32(3.5), times[0]), (2.0, "11", np.float32(4), times[1])
    )
    if source_type == "parquet":
        duckdb.from_df(ratings).write_parquet("r.parquet")
        empty.ingest("r.parquet")
    elif source_type == "xlsx":
        workbook = openpyxl.Workbook()
        workbook.active.append(["Notes"])
        sheet = workbook.create_sheet("Data")
        for row in [["Export"], [], list(ratings.columns), [1, 10, 3.5, datetime(2020, 1, 1)]]:
            sheet.append(row)
        sheet.append([2, "11", 4, datetime(2020, 1, 2)])
        workbook.save("r.xlsx")
        empty.ingest("r.xlsx")
    elif source_type in ("table", "query"):
        with duckdb.connect(empty.path) as connection:
            connection.from_df(ratings).create("orders")
        empty.ingest(
            **{source_type: "orders" if source_type == "table" else "from orders where rating > 0"}
        )
        assert fetch_rows(empty, "select count(*) from orders") == [(2,)]
    else:
        frame_variants = {
            "unnamed": ratings.set_axis(range(4), axis=1),
            "indexed": ratings.set_index("user"),
        }
        empty.ingest(frame_variants.get(source_type, ratings))
    assert fetch_ratings(empty) == EXPECTED_RATINGS
    assert fetch_epoch_seconds(empty) == [1577836800, 1577923200]


def test_error_locates_invalid_field_in_workbook_or_frame(empty):
    workbook = openpyxl.Workbook()
    for row in [[], [None, "user", "item", "rating"], [None, 1, 2, 3], [None, 1, 3, "#DIV/0!"]]:
        workbook.active.append(row)
    workbook.save("r.xlsx")
    assert "line 4, column 'rating': '#DIV/0!'" in expect_cli_error(empty, "ingest", "r.xlsx")
    with pytest.raises(Exception, match="row 2, column 'rating'"):
        empty.ingest(build_frame((1, 1, 4.0), (1, 2, np.nan)))


@pytest.mark.parametrize(
    "content",
    [
        '10::"Été", L\' (1999)::Drama|War\n11::Up: 2::\n',
        'Genres;Title;ID\nDrama, War;"""Été"", L\' (1999)";10\n;Up: 2;11\n',
        "movie_id\tname\tgenres\n10\t\"Été\", L' (1999)\t['Drama', 'War']\n11\t Up: 2 \t[]\n",
    ],
)
def test_titles_and_genres_are_parsed(content, empty):
    empty.ingest(build_frame((1, 10, 4)), write_file(content.encode("cp1252"), "titles.dat"))
    assert fetch_rows(empty, "select item_id, title, genres from items order by 1") == [
        ("10", '"Été", L\' (1999)', ["Drama", "War"]),
        ("11", "Up: 2", []),
    ]


def test_zip_member_path_cannot_escape_temp_directory(empty, tmp_path):
    outside_path = tmp_path / "ratings.dat"
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("../" * 12 + str(outside_path), "1::10::3.5::5\n2::11::4::6\n")
        archive.writestr("ml/movies.dat", "10::Heat (1995)::Crime\n")
        archive.writestr("ml/users.dat", "1::F::1::10::48067\n")
        archive.writestr("__MACOSX/ml/ratings.dat", "junk")
    assert empty.ingest("data.zip").n_titles == 1
    assert fetch_ratings(empty) == EXPECTED_RATINGS
    assert not outside_path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bomb.gz", "bomb.zip"])
def test_archive_above_compression_ratio_limit_is_rejected(name, empty):
    content = bytes(110 * 10**6)
    if name.endswith("gz"):
        write_file(gzip.compress(content), name)
    else:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("ratings.csv", content)
    assert "limit" in expect_cli_error(empty, "ingest", name)


def test_directory_with_several_ratings_files_is_rejected(empty):
    write_file(HEADER, "data/a.csv")
    write_file(HEADER, "data/b.csv")
    assert "a.csv, b.csv" in expect_cli_error(empty, "ingest", "data")


@pytest.mark.slow
@pytest.mark.parametrize("similar_id", ["ANN", "ann.", "ann.0", "ａｎｎ"])
def test_similar_ids_stay_distinct_and_cause_warning(similar_id, empty):
    first_result = run_cli(empty, "ingest", write_file(HEADER + "ann,10,3.5,5\nbo,11,4,6\n"))
    assert "differ only" not in first_result.stderr
    second_result = run_cli(
        empty, "ingest", write_file(HEADER + f"{similar_id},10,2,7\n"), "--append"
    )
    assert all(
        fragment in second_result.stderr
        for fragment in ("user ids differ only", "'ann'", repr(similar_id))
    )
    assert fetch_ratings(empty) == sorted(
        [("ann", "10", 3.5), ("bo", "11", 4), (similar_id, "10", 2)]
    )
    unrelated_result = run_cli(empty, "ingest", write_file(HEADER + "cy,10,2,8\n"), "--append")
    assert "differ only" not in unrelated_result.stderr


@pytest.mark.parametrize("thousands_separator", [",", ".", " ", "\xa0", "'"])
def test_epoch_time_with_thousands_separators_is_parsed(thousands_separator, empty):
    times = [
        f"{time:,}".replace(",", thousands_separator) for time in (964_982_703, 1_445_714_835_000)
    ]
    empty.ingest(write_file(f"user;item;rating;time\n1;10;3.5;{times[0]}\n2;11;4;{times[1]}\n"))
    assert fetch_epoch_seconds(empty) == [964_982_703, 1_445_714_835]


def test_placeholder_user_id_in_ratings_is_loaded_with_warning(empty):
    result = run_cli(empty, "ingest", write_file(HEADER + "NULL,10,3.5,5\nNana,11,4,6\n"))
    assert "'NULL' is taken as the id of one user" in result.stderr
    assert "Nana" not in result.stderr
    assert fetch_ratings(empty) == [("NULL", "10", 3.5), ("Nana", "11", 4)]


@pytest.mark.slow
def test_integer_sequence_is_not_parsed_as_dates(empty):
    sequence_numbers = np.random.default_rng(0).permutation(70_000)
    empty.ingest(
        pd.DataFrame(
            {
                "user": sequence_numbers,
                "item": 1,
                "rating": sequence_numbers % 5,
                "time": sequence_numbers,
            }
        )
    )
    assert fetch_rows(empty, "select bool_and(epoch(rated_at) = user_id::int) from ratings") == [
        (True,)
    ]


def test_repeated_header_in_concatenated_files_is_skipped(empty):
    empty.ingest(write_file("user,item\na,x\nuser,item\nb,y\nuser,z\n"), implicit=True)
    assert fetch_ratings(empty) == [("a", "x", 1), ("b", "y", 1), ("user", "z", 1)]


def test_ambiguous_third_column_in_headerless_events_is_rejected(empty):
    source = write_file("1,10,5\n2,11,1\n")
    assert "--time-column" in expect_cli_error(empty, "ingest", source, "--implicit")
    empty.ingest(source, implicit=True, time_column="none")
    assert fetch_epoch_seconds(empty) == [None, None]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,name,category\n10,Up,Kids\n10,Up,Comedy\n10,Up,Kids\n", {}),
        ('id;title;genres\n10;Up;[{"id": 1, "name": "Kids"}, {"name": "Comedy", "id": 2}]\n', {}),
        ("id;title;genres\n10;Up;[{'id': 1, 'name': 'Kids'}, {'id': 2, 'name': 'Comedy'}]\n", {}),
        ("10,2009,Up,Kids|Comedy\n", {"title_column": 3, "genres_column": 4}),
    ],
)
def test_genres_are_parsed_from_repeated_rows_and_json_objects(content, options, empty):
    empty.ingest(write_file("10,10,4\n"), write_file(content, "titles.csv"), **options)
    assert fetch_rows(empty, "select title, genres from items") == [("Up", ["Kids", "Comedy"])]


@pytest.mark.slow
def test_year_column_is_not_used_as_title(empty):
    arguments = [
        "ingest",
        write_file("1,10,4\n"),
        "--items",
        write_file("10,2009,Up\n", "titles.csv"),
    ]
    assert "--title-column" in expect_cli_error(empty, *arguments)
    run_cli_json(empty, *arguments, "--title-column", 3, "--genres-column", "none")
    assert fetch_rows(empty, "select title, genres from items") == [("Up", [])]


def test_summary_shows_example_user_and_item_ids(empty):
    text = run_cli(empty, "ingest", write_file("B07,ann,4\nB01,ann,3\nB02,bo,3\n")).stdout
    assert "users    3, such as 'B07'\nitems    2, such as 'ann'" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "titles"),
    [
        ("cp1250", ["Człowiek z żelaza", "Ziemia obiecana, część druga"]),
        ("cp1251", ["Тихая гавань", "Медленная комета"]),
        ("cp932", ["千と千尋の神隠し", "七人の侍"]),
        ("gbk", ["霸王别姬", "卧虎藏龙", "让子弹飞"]),
        ("utf-16", ["Été", "Up"]),
    ],
)
def test_non_utf8_encoding_is_detected_and_reported(encoding, titles, empty):
    text = "item,title\n" + "".join(f'{index},"{title}"\n' for index, title in enumerate(titles))
    arguments = [
        "ingest",
        write_file("1,0,4\n"),
        "--items",
        write_file(text.encode(encoding), "titles.csv"),
    ]
    summary = run_cli(empty, *arguments).stdout
    assert fetch_rows(empty, "select list(title order by item_id) from items") == [(titles,)]
    assert "encoding titles.csv is " in summary
    assert titles[0] in summary


@pytest.mark.slow
def test_invalid_utf8_byte_rejects_only_its_row(empty):
    source = write_file(
        "user,item,rating\nZoë,1,4\n".encode() + b"b\xff,1,3\n" + "José,1,2\n".encode()
    )
    assert "line 3" in expect_cli_error(empty, "ingest", source)
    summary = empty.ingest(source, skip_bad_rows=True)
    assert (summary.n_rejected, summary.encoding) == (1, None)
    assert fetch_ratings(empty) == [("José", "1", 2), ("Zoë", "1", 4)]


@pytest.mark.parametrize(
    ("source_type", "first_id", "dtype"),
    [
        ("xlsx", 12345678901234567, "int64"),
        ("xlsx", 1234567890123450, "int64"),
        ("frame", 12345678901234567, "float64"),
        ("frame", 2**53, "float64"),
        ("parquet", 2**24, "float32"),
    ],
)
def test_rounded_ids_are_rejected(source_type, first_id, dtype, empty):
    source = build_frame(*[(first_id + index, index, 4) for index in range(3)]).astype(
        {"user": dtype}
    )
    if source_type == "parquet":
        duckdb.from_df(source).write_parquet("r.parquet")
        source = "r.parquet"
    elif source_type == "xlsx":
        source.to_excel("r.xlsx", index=False)
        source = "r.xlsx"
    with pytest.raises(InputError, match=r"column 'user'.*keep ids as text"):
        empty.ingest(source)


def test_large_integer_ids_keep_all_digits(empty):
    user_ids = [12345678901234567, 12345678901234568]
    empty.ingest(build_frame(*[(user_id, 1, 4) for user_id in user_ids]))
    assert fetch_ratings(empty) == [(str(user_id), "1", 4) for user_id in user_ids]


@pytest.mark.slow
def test_oversized_last_line_is_reported(empty):
    leading_rows = "".join(f"{index},1,{1 + index % 5},5\n" for index in range(2000))
    message = expect_cli_error(
        empty, "ingest", write_file(HEADER + leading_rows + "1," + "x" * 60_000_000 + ",4,5")
    )
    assert "line 2002: longer than the limit" in message


def test_json_lines_key_after_the_sample_is_read(empty):
    lines = [{"user": user, "item": "a"} for user in range(1500)] + [
        {"user": 1, "item": "b", "quantity": 3}
    ]
    Path("orders.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert "quantity" in expect_cli_error(empty, "ingest", "orders.jsonl", "--implicit")
