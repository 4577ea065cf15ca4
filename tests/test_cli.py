"""The command line: errors, read-only SQL, escaping and import cost."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import (
    build_frame,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
    run_cli_json,
)

from recsql.cli import main
from recsql.workflows import run as run_workflow

READ_COMMANDS = [
    ["stats"],
    ["runs"],
    ["recommend", 1],
    ["predict", 1, 1],
    ["similar", 1],
    ["sql", "select 1"],
    ["explain", 1, 1],
    ["report"],
]
WRITE_COMMANDS = [["split"], ["train", "mf"], ["tune", "mf"], ["drop", "--run", 1], ["upgrade"]]


@pytest.mark.slow
def test_demo_labels_synthetic_data_and_deploys_best_models(monkeypatch):
    monkeypatch.setenv("RECSQL_DB", "real.duckdb")
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert "generated" in result.stdout
    assert "Top 10 for user 1" in result.stdout
    assert not Path("real.duckdb").exists()
    assert fetch_rows("demo.duckdb", "select list(factors) from mae_by_factors") == [
        ([5, 25, 50, 100],)
    ]
    runs = pd.DataFrame(run_cli_json("demo.duckdb", "runs"))
    best_models = [runs.model[runs.rmse.idxmin()], runs.model[runs.ndcg_at_10.idxmax()]]
    refitted_runs = runs[runs.split.isna()].sort_values("run_id")
    assert list(refitted_runs.model) == best_models
    commands = (["predict", 1, 1], ["recommend", 1])
    for arguments, run_id in zip(commands, refitted_runs.run_id, strict=True):
        default_rows = run_cli_json("demo.duckdb", *arguments)
        explicit_run_rows = run_cli_json("demo.duckdb", *arguments, "--run", run_id)
        pd.testing.assert_frame_equal(pd.DataFrame(default_rows), pd.DataFrame(explicit_run_rows))
    for command in result.stderr.partition("Try next:\n")[2].splitlines():
        process = subprocess.run(f"{sys.executable} -m {command}", shell=True, capture_output=True)
        assert process.returncode == 0


@pytest.mark.slow
def test_run_skips_models_over_time_limit(empty, monkeypatch):
    monkeypatch.setattr(
        run_workflow, "DEFAULT_TIME_LIMITS", run_workflow.TimeLimits(0.003, 0.003, 0)
    )
    generate_ratings().assign(rating=lambda ratings: 20 * ratings.rating).to_csv("r.csv")
    stderr = run_cli(empty, "run", "r.csv", "--factors", "2").stderr
    assert "Leaving out bayes" in stderr
    assert "Leaving out the lists of user-knn" in stderr
    assert "bayes" not in set(empty.runs().model)
    assert {
        run["model"] for run in run_cli_json(empty, "run", "r.csv", "--models", "bayes,mf")
    } == {
        "bayes",
        "mf",
    }


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["ingest", "missing.csv"], "missing.csv does not exist"),
        (["ingest"], "SOURCE"),
        (["ingest", "--table", "nothing"], "nothing"),
        (["run", "r.csv", "--models", "svd"], "biased-mf"),
        (["split", "--test-fraction", "1"], "--test-fraction"),
        (["split", "--folds", "3"], "--folds"),
        (["train", "svd", "--factors", "3"], "biased-mf"),
        (["train", "mf", "--factors", "0"], "--factors"),
        (["train", "mf", "--learning-rate", "nan"], "--learning-rate"),
        (["train", "mf", "--neighbors", "3"], "--neighbors"),
        (["train", "mf", "--seed", "-1"], "--seed"),
        (["train", "mf", "--split", "other"], "default"),
        (["train", "mf", "--split", "default", "--all"], "not both"),
        (["train", "mf", "--learning-rate", "5"], "Lower --learning-rate"),
        (["train", "biased-mf", "--learning-rate", "5"], "Lower --learning-rate"),
        (["train", "bayes", "--factors", "4000", "--memory-limit", "lots"], "--memory-limit"),
        (["recommend", "1", "-n", "0"], "-n"),
        (["recommend", "1", "--run", "99"], "no run 99"),
        (["recommend", "1", "--genre", "Polka"], "Western"),
        (["drop"], "--run"),
        (["drop", "--run", "99"], "no run 99"),
        (["sql", "from nothing"], "nothing"),
        (["report", "-o", "trained.duckdb"], ".html"),
    ],
)
def test_invalid_command_reports_cause_and_changes_nothing(arguments, expected_message, trained):
    original_digests = digest_tables(trained)
    assert expected_message in expect_cli_error(trained, *arguments)
    assert digest_tables(trained) == original_digests


@pytest.mark.slow
def test_model_over_memory_limit_is_rejected_before_training(empty):
    empty.ingest(generate_ratings(2000))
    assert "Lower --factors" in expect_cli_error(
        empty, "train", "mf", "--all", "--factors", 4096, "--memory-limit", "100MB"
    )


def test_train_requires_split(empty):
    empty.ingest(generate_ratings())
    assert "recsql split" in expect_cli_error(empty, "train", "mf")


@pytest.mark.parametrize(
    "arguments", READ_COMMANDS + WRITE_COMMANDS, ids=lambda arguments: arguments[0]
)
def test_commands_other_than_ingest_do_not_create_database(arguments, missing):
    assert "no database" in expect_cli_error(missing, *arguments)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("file_name", ["other.csv", "other.duckdb", "other.sqlite"])
def test_non_recsql_file_is_not_modified(file_name):
    generate_ratings().to_csv("r.csv")
    if file_name.endswith("duckdb"):
        duckdb.connect(file_name).execute("create table mine as select 1").close()
    else:
        Path(file_name).write_bytes(
            b"SQLite format 3\0" * 999 if "sqlite" in file_name else b"a,b\n1,2\n"
        )
    original_bytes = Path(file_name).read_bytes()
    for arguments in [*READ_COMMANDS, *WRITE_COMMANDS, ["ingest", "r.csv"]]:
        assert "recsql database" in expect_cli_error(file_name, *arguments)
    assert Path(file_name).read_bytes() == original_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    "file_name", ["new.csv", "main.duckdb", "ratings.duckdb", "runs.db", "a b's%.duckdb"]
)
def test_database_accepts_any_file_name(file_name):
    generate_ratings().to_csv("r.csv")
    run_cli_json(file_name, "run", "r.csv", "--models", "baseline")
    assert len(run_cli_json(file_name, "recommend", 1)) == 10


@pytest.mark.parametrize(
    "query",
    [
        "delete from metrics",
        "create table mine as select 1",
        "select 1; drop view ratings",
        "copy (select 1) to 'trained.duckdb' (format csv)",
        "explain analyze copy (select 1) to 'trained.duckdb' (format csv)",
        "copy (pivot metrics on metric using max(value)) to 'trained.duckdb' (format csv)",
        "with c as (copy (select 1) to 'trained.duckdb' (format csv)) select 1",
        "attach 'trained.duckdb' as again (read_write)",
        "select nextval('_store.run_ids')",
    ],
)
def test_sql_cannot_modify_database(query, trained):
    original_bytes = trained.path.read_bytes()
    expect_cli_error(trained, "sql", query)
    assert trained.path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    "query",
    [
        "pivot metrics on metric using max(value)",
        "from (pivot metrics on metric using max(value)); -- wide",
        "explain from runs",
        "show tables",
        "select now()",
    ],
)
def test_sql_accepts_read_only_queries(query, trained):
    assert run_cli_json(trained, "sql", query)


@pytest.mark.slow
def test_output_escapes_formulas_and_control_characters(empty):
    titles = ["=1+1", "@x", "-2+3", " +cmd", "a\r=1", "\x1b[2J"]
    empty.ingest(build_frame((-1, 0, -2.5)), pd.DataFrame({"item": range(6), "title": titles}))
    query = 'select title as "=t", user_id, rating from items, ratings order by items.item_id'
    csv_rows = list(csv.reader(io.StringIO(run_cli(empty, "sql", query, "--format", "csv").stdout)))
    assert [row[0] for row in csv_rows] == [
        "'=t",
        "'=1+1",
        "'@x",
        "'-2+3",
        "'+cmd",
        "a\n=1",
        "\x1b[2J",
    ]
    assert csv_rows[1][1:] == ["-1", "-2.5"]
    assert run_cli_json(empty, "sql", query)[0] == {"=t": "=1+1", "user_id": "-1", "rating": -2.5}
    assert "\x1b" not in run_cli(empty, "sql", query).stdout


@pytest.mark.parametrize(
    "arguments", [*READ_COMMANDS[:-1], ["split"]], ids=lambda arguments: arguments[0]
)
def test_lightweight_commands_do_not_import_heavy_libraries(arguments, trained):
    script = (
        "import sys; from recsql.cli import main; main(sys.argv[1:], standalone_mode=False); "
        "assert not {'numba', 'pandas', 'alembic', 'numpy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, *map(str, arguments), "--db", trained.path]
    subprocess.run(command, check=True, capture_output=True)


def test_json_output_rejects_duplicate_column_names(db):
    query = "select a.item_id, b.item_id from items a, items b"
    assert "AS" in expect_cli_error(db, "sql", query, "--format", "json")


def test_scale_without_ratings_is_rejected(trained):
    assert "--rate" in expect_cli_error(trained, "recommend", 1, "--scale", 1, 10)
