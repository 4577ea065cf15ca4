"""An attached file's views and macros read that file's tables, or raise an error."""

import os
import shutil
import subprocess

import duckdb
import pytest
from helpers import build_frame, fetch_rows

import recsql

SHELLS = [path for path in os.environ.get("RECSQL_TEST_SHELLS", "").split(os.pathsep) if path]
LIST_VIEWS_SQL = "select view_name from duckdb_views() where schema_name = 'main' and not internal"
MACRO_CALLS = [
    "recommend(1)",
    "recommend_for([3])",
    "predict(1, 5)",
    "similar_items(3)",
    "explain(1, 3)",
]


def run_statements(shell, path, statements):
    """Return the first field of each result row, from `shell` or else from the Python client."""
    if shell:
        command = [shell, "-bail", "-list", "-noheader", str(path)]
        script = "".join(f"{statement};\n" for statement in statements)
        process = subprocess.run(command, input=script, capture_output=True, text=True)
        if process.returncode:
            raise duckdb.Error(process.stderr)
        return process.stdout.split()
    with duckdb.connect(str(path)) as connection:
        return [
            str(row[0])
            for statement in statements
            for row in connection.execute(statement).fetchall()
        ]


def build_digest_query(name):
    # Rounded, since the last digits of a sum vary.
    rounded_row = r"regexp_replace(t::varchar, '(\.\d{6})\d+', '\1', 'g')"
    return f"select concat(count(*), ':', sum(hash({rounded_row}))) from {name} as t"


@pytest.mark.slow
@pytest.mark.parametrize("shell", [None, *SHELLS])
def test_attached_views_read_their_own_file(shell, trained, events):
    trained.deploy(3)
    trained.ingest(build_frame(("new", 3, 5, 1_700_000_000)), append=True)
    views = [name for (name,) in fetch_rows(trained, LIST_VIEWS_SQL)]
    expected = run_statements(shell, trained.path, map(build_digest_query, views))
    assert len(expected) == len(views) > 20
    attach_sql = f"attach '{trained.path}' as shop (read_only)"
    for current_database in (":memory:", events.path):
        actual = run_statements(
            shell,
            current_database,
            [attach_sql, *(build_digest_query(f"shop.{name}") for name in views)],
        )
        assert dict(zip(views, actual, strict=True)) == dict(zip(views, expected, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("shell", [None, *SHELLS])
def test_attached_macro_fails_until_its_database_is_current(shell, trained):
    copy = recsql.Database(shutil.copy(trained.path, "copy.duckdb"))
    attach_sql = f"attach '{trained.path}' as \"my shop\" (read_only)"
    for call in [*MACRO_CALLS, "main.RECOMMEND (1)"]:
        with pytest.raises(duckdb.Error, match='USE "my shop"'):
            run_statements(shell, copy.path, [attach_sql, f'from "my shop".{call}'])
    local_query = build_digest_query("copy.recommend(1)")
    attached_query = build_digest_query('"my shop".recommend(1)')
    commented_query = f"{build_digest_query('recommend(1)')} /* {attached_query} */"
    actual = run_statements(
        shell,
        copy.path,
        [attach_sql, commented_query, f'{local_query}; use "my shop"; {attached_query}'],
    )
    assert set(actual) == set(
        run_statements(shell, trained.path, [build_digest_query("recommend(1)")])
    )
