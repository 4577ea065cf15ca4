"""Shared test helpers: synthetic data, CLI and server drivers, and assertions."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import recsql
from recsql.cli import main
from recsql.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
RECSQL_COMMAND = [sys.executable, "-m", "recsql"]
GENRES = ["Comedy", "Drama", "Horror", "Western"]


def generate_ratings(n_users=60, n_items=45, seed=0, max_ratings=30, drift=0.03):
    """Return half-star ratings with low-rank structure, drift, skewed popularity and ties."""
    rng = np.random.default_rng(seed)
    user_factors, item_factors = rng.normal(0, 0.6, (n_users, 3)), rng.normal(0, 0.6, (n_items, 3))
    item_bias, item_weights = rng.normal(0, 0.5, n_items), 1 / (3 + np.arange(n_items))
    rows = []
    for user in range(n_users):
        items = rng.choice(
            n_items,
            rng.integers(min(5, max_ratings - 1), max_ratings),
            False,
            item_weights / item_weights.sum(),
        )
        noise = rng.normal(0, 0.3, len(items))
        hours = rng.integers(0, 40, len(items))
        noise += rng.normal(0, drift) * (hours - 20)
        scores = 3.3 + item_bias[items] + item_factors[items] @ user_factors[user] + noise
        stars = np.round(2 * scores) / 2
        times = 1_600_000_000 + 3600 * hours
        rows += zip([user + 1] * len(items), items + 1, np.clip(stars, 0.5, 5), times, strict=True)
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"])


def generate_events(**sizes):
    """Return the same pairs as purchases, a third of which are repeated."""
    first = generate_ratings(**sizes).drop(columns="rating")
    repeats = first.sample(frac=1 / 3, random_state=0)
    hours = np.random.default_rng(0).integers(0, 40, len(repeats))
    return pd.concat([first, repeats.assign(time=1_600_000_000 + 3600 * hours)], ignore_index=True)


def generate_titles(n_items=45):
    numbers = range(1, n_items + 1)
    return pd.DataFrame(
        {
            "item": numbers,
            "title": [f"Film {number} ({1950 + number})" for number in numbers],
            "genres": [GENRES[number % len(GENRES)] for number in numbers],
        }
    )


def build_frame(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"][: len(rows[0])])


def create_split_database(path, ratings, titles=None, **split):
    db = recsql.Database(path)
    db.ingest(ratings, titles)
    db.split(**split)
    return db


def run_cli(db, *arguments):
    path = getattr(db, "path", db)
    return CliRunner().invoke(
        main, [*map(str, arguments), "--db", str(path)], catch_exceptions=False
    )


def run_cli_json(db, *arguments):
    result = run_cli(db, *arguments, "--format", "json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def expect_cli_error(db, *arguments):
    """Run a command that must fail, and return its error message."""
    result = run_cli(db, *arguments)
    assert result.exit_code != 0, result.stdout
    assert result.stderr.count("Error:") >= 1
    assert result.stdout == ""
    return result.stderr


def start_cli(db, *arguments, **popen_options):
    command = [*RECSQL_COMMAND, *map(str, arguments), "--db", str(getattr(db, "path", db))]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **popen_options)


def fetch_rows(db, query, parameters=None):
    with duckdb.connect(str(getattr(db, "path", db)), read_only=True) as connection:
        return connection.execute(query, parameters).fetchall()


def fetch_ratings(db):
    return fetch_rows(db, "select user_id, item_id, rating from ratings order by all")


def digest_tables(db):
    """Return the row count and a hash of every table, to show that nothing changed."""
    with duckdb.connect(str(getattr(db, "path", db)), read_only=True) as connection:
        tables = connection.execute(
            "select schema_name, table_name from duckdb_tables()"
        ).fetchall()
        return {
            table: connection.execute(
                f"select count(*), sum(hash(t)) from {schema}.{table} t"
            ).fetchall()
            for schema, table in tables
        }


IN_STOCK = "item_id in (select item_id from shelf)"


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line.startswith("Listening on http://127.0.0.1:"), process.communicate()
        self.port = int(line.rpartition(":")[2])

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def sending(self, data):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data)
        return connection

    def ask(self, path, body=None, **headers):
        """Return the status and the JSON body. With `body`, the request is a POST."""
        with self.connect() as connection:
            payload = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, payload, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def answer(self, path, body=None):
        status, answer = self.ask(path, body)
        assert status == 200, answer
        return answer

    def caught_up(self):
        deadline = time.monotonic() + 60
        while not (health := self.ask("/health")[1])["is_current"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return health

    def stop(self, signal_number):
        self.process.send_signal(signal_number)
        return *self.process.communicate(timeout=60), self.process.returncode


@contextmanager
def run_server(db, token="", named_filter=f"in_stock={IN_STOCK}", flags=()):
    arguments = ("serve", "--port", 0, "--filter", named_filter, *flags)
    with start_cli(db, *arguments, env={**os.environ, "RECSQL_TOKEN": token}) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def assert_same_list(actual, expected):
    actual = pd.DataFrame(actual)
    assert len(expected)
    for name in ("rank", "item_id", "title", "is_fallback"):
        assert actual[name].tolist() == expected[name].tolist()
    assert actual.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-4)


def assert_same_rows(listed, expected):
    """Items may swap places only where their scores are equal to rounding."""
    assert len(listed) == len(expected) > 0
    assert [row[0] for row in listed] == list(range(1, len(listed) + 1))
    assert [row[4] for row in listed] == [row[4] for row in expected]
    assert [row[3] for row in listed] == pytest.approx([row[3] for row in expected], abs=1e-4)
    scores = {row[1]: row[3] for row in expected}
    for row, expected_row in zip(listed, expected, strict=True):
        if row[1] != expected_row[1]:
            assert not row[4]
            assert scores.get(row[1], expected[-1][3]) == pytest.approx(row[3], abs=1e-4)


def run_during_fit(monkeypatch, action):
    fit, actions = Trainer.fit, [action]

    def fit_then_act(*arguments, **keywords):
        fitted = fit(*arguments, **keywords)
        while actions:
            actions.pop()()
        return fitted

    monkeypatch.setattr(Trainer, "fit", fit_then_act)


PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def find_code_blocks(page, *languages):
    pattern = rf"^```({'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, PAGES[page], re.MULTILINE | re.DOTALL)


def run_doc_command(command):
    result = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{command}\n{result.stderr}"
    return result.stdout


def recommend_by_macro(db, user, basket, n=10, offset=0, where=None, **options):
    arguments = "".join(f", {name} := {value}" for name, value in options.items())
    if where:
        arguments += f", among := (select list(item_id) from items where {where})"
    call = f"recommend(?, n := {n + offset}, items := {basket or 'NULL'}{arguments})"
    with duckdb.connect(db.path, read_only=True) as connection:
        return connection.execute(f"from {call} offset {offset}", [user]).df()
