"""The command line's tables: option grids, cutoffs, headers, and the wording for events."""

import json
import re

import pytest
from helpers import (
    expect_cli_error,
    fetch_rows,
    generate_events,
    generate_ratings,
    run_cli,
    run_cli_json,
)


@pytest.mark.slow
def test_train_labels_one_run_per_option_value(db):
    new_runs = run_cli_json(db, "train", "item-knn", "--neighbors", "5,20", "--at", "3")
    neighbor_counts = sorted(json.loads(run["differing_options"])["neighbors"] for run in new_runs)
    assert neighbor_counts == [5, 20]
    stored_metrics = dict(
        fetch_rows(db, "select run_id, value from metrics where metric = 'map_at_3'")
    )
    assert {run["run_id"]: run["map_at_3"] for run in new_runs} == stored_metrics
    for table in run_cli(db, "runs").stdout.split("\n\n"):
        assert sorted(re.findall(r"neighbors=(\d+)", table)) == ["20", "5"]
    runs = db.train("baseline", regularization=[1, 9], top_n=0)
    assert [run.params["regularization"] for run in runs] == [1, 9]
    assert "--no-deploy" in expect_cli_error(db, "train", "mf", "--factors", "2,3", "--all")
    assert "0,01" in expect_cli_error(db, "train", "mf", "--learning-rate", "0,01")


@pytest.mark.slow
def test_run_trains_each_neighbor_count(empty):
    generate_ratings().to_csv("r.csv")
    result = run_cli(
        empty, "run", "r.csv", "--models", "user-knn", "--neighbors", "5,9", "--at", "3,7"
    )
    for cutoff in (3, 7):
        table = result.stdout.partition(f"Lists of {cutoff}, ")[2].partition("\n\n")[0]
        assert sorted(re.findall(r"neighbors=(\d)", table)) == ["5", "9"]


@pytest.mark.slow
def test_output_on_events_omits_rating_terms(empty):
    generate_events().to_csv("e.csv")
    run_result = run_cli(empty, "run", "e.csv", "--implicit", "--models", "popular,ease")
    # Skip the ingest summary, which other tests cover.
    outputs = [run_result.stdout.partition("\n\n")[2], run_result.stderr]
    for command in (
        *("stats", "split --method leave-last", "train ease --all", "runs"),
        *("recommend 1", "recommend 1 -n 999", "recommend nobody", "explain 1 2"),
    ):
        result = run_cli(empty, *command.split())
        assert result.exit_code == 0, result.stderr
        outputs += [result.stdout, result.stderr]
    assert "Refitted on all events" in outputs[0]
    assert re.findall(r".*\b(?:ratings?|rated|scale)\b.*", "\n".join(outputs)) == []


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["deploy", 1], ["refresh"]], ids=["deploy", "refresh"])
def test_is_of_split_has_readable_header_only_in_table_format(arguments, db):
    db.train("popular")
    table = run_cli(db, *arguments).stdout
    assert "trained on a split only" in table
    assert "is_of_split" not in table
    csv_header = run_cli(db, *arguments, "--format", "csv").stdout.splitlines()[0]
    assert csv_header.endswith(",is_of_split")
