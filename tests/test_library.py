"""The library's messages use Python syntax, and only the command line prints them."""

import pytest
from helpers import ROOT, expect_cli_error

import recsql
from recsql.cli import main
from recsql.cli.message_formatting import to_cli_syntax
from recsql.store.engine.sql_template import SqlQuery


@pytest.mark.parametrize(
    ("invalid_call", "suggestion"),
    [
        (lambda db: db.train("mf", factor=3), "factors"),
        (lambda db: recsql.EASE(neighbours=3), "neighbors"),
        (lambda db: db.tune("mf", epoch=3), "epochs"),
        (lambda db: db.ingest("r.csv", implict=True), "implicit"),
        (lambda db: db.split(test_fracton=0.1), "test_fraction"),
        (lambda db: db.recommend(1, genres="Drama"), "genre"),
        (lambda db: recsql.Database(db.path, thread=1), "threads"),
    ],
)
def test_misspelled_keyword_error_suggests_closest_name(invalid_call, suggestion, db):
    with pytest.raises(recsql.RecsqlError, match=f"Did you mean `{suggestion}`"):
        invalid_call(db)


def test_error_names_keyword_in_python_and_flag_in_cli(db):
    with pytest.raises(recsql.RecsqlError, match=r"^`learning_rate` must"):
        db.train("mf", learning_rate=-1)
    assert "--learning-rate must" in expect_cli_error(db, "train", "mf", "--learning-rate", -1)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`top_n` or `n` or `path`", "--top-n or -n or --db"),
        ("`scale=(0, 10)`, `append=True`, `repeats=False`", "--scale 0 10, --append, --no-repeats"),
        ("`date_format='%d %m'`", "--date-format '%d %m'"),
        ("`train('ease', all=True)`", "`recsql train ease --all`"),
        ("`use_split('a b')`", "`recsql split --use 'a b'`"),
        ("`print(1)`, `a b`, `x[1]`", "`print(1)`, `a b`, `x[1]`"),
    ],
)
def test_message_is_converted_to_cli_syntax(message, expected):
    assert to_cli_syntax(message, main.commands) == expected


def test_library_logs_without_printing(db, capfd, caplog):
    db.train("popular", all=True)
    assert capfd.readouterr() == ("", "")
    assert "now answers recommend" in caplog.text


@pytest.mark.parametrize("parameters", [{}, {"batch": 1, "other": 2}])
def test_sql_query_rejects_missing_or_extra_parameters(parameters):
    with pytest.raises(TypeError, match="batch"):
        SqlQuery("select $batch", **parameters)


def test_sql_files_use_no_session_state():
    forbidden_fragments = ("getvariable", "set variable", "temp view", "temp table")
    sql_by_file_name = {path.name: path.read_text() for path in (ROOT / "sql").rglob("*.sql")}
    assert [
        name
        for name, text in sql_by_file_name.items()
        if any(fragment in text for fragment in forbidden_fragments)
    ] == []
