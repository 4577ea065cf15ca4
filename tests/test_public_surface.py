"""The public names match `public_surface.json`. Set RECSQL_UPDATE_SNAPSHOT=1 to rewrite that."""

import inspect
import json
import os
from dataclasses import fields

import click
import duckdb
import pytest
from helpers import ROOT, fetch_rows, generate_ratings, run_cli_json, run_server

import recsql
from recsql.cli import main
from recsql.common.options import get_options
from recsql.models import TRAINABLE_MODELS

SNAPSHOT_PATH = ROOT / "tests" / "public_surface.json"
MACRO_CALLS = [
    "recommend(1)",
    "recommend_for([1])",
    "recommend_many([1])",
    "predict(1, 1)",
    "similar_items(1)",
    "explain(1, 1)",
]
JSON_COMMANDS = [
    "ingest ratings.csv",
    "stats",
    "split",
    "runs",
    "compare 1 2",
    "recommend 1",
    "recommend --all-users",
    "predict 1 1",
    "similar 1",
    "similar --all-items",
    "explain 1 1",
    "trending",
    "audience 1",
    "deploy 1",
    "scenario first -n 5",
    "scenario second -n 6",
    "experiment trial --arm first --arm second",
    "results",
]


def assert_matches_snapshot(section, actual):
    snapshot = json.loads(SNAPSHOT_PATH.read_text(encoding="utf-8"))
    if os.environ.get("RECSQL_UPDATE_SNAPSHOT"):
        snapshot[section] = actual
        SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1, sort_keys=True) + "\n")
    assert actual == snapshot[section]


def describe_parameter(parameter):
    if isinstance(parameter, click.Argument):
        return f"argument(required={parameter.required}, nargs={parameter.nargs})"
    value_type = "|".join(getattr(parameter.type, "choices", [parameter.type.name]))
    default = parameter.default if type(parameter.default) in (int, float, str) else None
    flags = "/".join([*parameter.opts, *parameter.secondary_opts])
    return f"{flags} {value_type}{'...' if parameter.multiple else ''} = {default}"


def join_keys(json_text):
    return ", ".join(sorted(json.loads(json_text)))


def test_commands_and_options_match_snapshot():
    commands = {
        name: sorted(map(describe_parameter, command.params))
        for name, command in main.commands.items()
    }
    assert_matches_snapshot("commands", commands)


def test_model_options_match_snapshot():
    models = {
        name: ", ".join(f"{option.name}={option.default}" for option in get_options(model))
        for name, model in TRAINABLE_MODELS.items()
    }
    assert_matches_snapshot("models", models)


def test_python_names_match_snapshot():
    # The keywords of a method are its command's options, so only positional names are listed.
    methods = {
        name: ", ".join(inspect.getfullargspec(inspect.unwrap(method)).args[1:])
        for name, method in inspect.getmembers(recsql.Database, inspect.isfunction)
        if not name.startswith("_") and name != "load_snapshot"
    }
    classes = {
        cls.__name__: ", ".join(field.name for field in fields(cls))
        for cls in (recsql.Run, recsql.Side)
    }
    exports = ", ".join(sorted(recsql.__all__))
    assert_matches_snapshot("python", {"exports": exports, "methods": methods, "classes": classes})


def test_views_and_macros_match_snapshot(trained):
    views_query = """
        select table_name, string_agg(column_name || ' ' || data_type, ', ' order by column_index)
        from duckdb_columns() where schema_name = 'main' and not internal group by all
    """
    macros_query = """
        select function_name, array_to_string(parameters, ', ') from duckdb_functions()
        where schema_name = 'main' and not internal
    """
    surface = {
        "views": dict(fetch_rows(trained, views_query)),
        "macros": dict(fetch_rows(trained, macros_query)),
    }
    with duckdb.connect(trained.path, read_only=True) as connection:
        surface["macro columns"] = {
            call: ", ".join(connection.sql(f"from {call}").columns) for call in MACRO_CALLS
        }
    assert_matches_snapshot("sql", surface)


def test_command_json_keys_match_snapshot(trained):
    generate_ratings().to_csv("ratings.csv", index=False)
    keys = {line: ", ".join(run_cli_json(trained, *line.split())[0]) for line in JSON_COMMANDS}
    assert_matches_snapshot("json", keys)


@pytest.mark.slow
def test_http_fields_match_snapshot(trained):
    with run_server(trained, named_filter="any=true") as server:
        paths = server.answer("/openapi.json")["paths"]
        surface = {"health": ", ".join(server.answer("/health"))}
        for path in ("/recommend?user=1", "/similar?item=1", "/predict?user=1&item=1", "/trending"):
            surface[path] = ", ".join(server.answer(path)[0])
    for path, operations in paths.items():
        for method, operation in operations.items():
            names = [parameter["name"] for parameter in operation.get("parameters", [])]
            if "requestBody" in operation:
                schema = operation["requestBody"]["content"]["application/json"]["schema"]
                names += schema.get("items", schema)["properties"]
            surface[f"{method} {path}"] = ", ".join(sorted(names))
    assert_matches_snapshot("http", surface)


def test_stored_settings_match_snapshot(trained):
    runs_query = "select run_id, model, shape, params, options, settings from _store.runs"
    arrays_query = "select name from _store.run_arrays where run_id = ? order by name"
    surface = {
        model: {
            "shape": scorer_type,
            "params": join_keys(params),
            "options": join_keys(options),
            "settings": join_keys(settings),
            "features": ", ".join(json.loads(settings).get("features", [])),
            "arrays": ", ".join(name for (name,) in fetch_rows(trained, arrays_query, [run_id])),
        }
        for run_id, model, scorer_type, params, options, settings in fetch_rows(trained, runs_query)
    }
    [(parse_options,)] = fetch_rows(trained, "select reading from _store.batches")
    [(split_settings,)] = fetch_rows(trained, "select settings from _store.splits")
    surface |= {"reading": join_keys(parse_options), "split": join_keys(split_settings)}
    assert_matches_snapshot("stored settings", surface)
