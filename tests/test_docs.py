"""The docs' examples run, and their reference lists match the code."""

import os
import re
import runpy
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import PAGES, ROOT, fetch_rows, find_code_blocks, run_doc_command

from recsql.cli import main


def write_example_files(public_data):
    for name in ("ratings.csv", "movies.csv"):
        shutil.copy(public_data / "ml-latest-small" / name, name)
    pd.read_csv("ratings.csv").iloc[::10].to_csv("held-out.csv", index=False)
    Path("new.csv").write_text("user,item,rating,time\nann,1,5,2024-01-31\n")
    Path("my-ratings.csv").write_text("Title,Year,Rating\nHeat,1995,9\nAlien,1979,7\n")


def run_examples(page):
    namespace = {}
    for language, code in find_code_blocks(page, "sh", "sql", "python"):
        if language == "python":
            exec(code, namespace)
        elif language == "sql":
            for statement in duckdb.extract_statements(code):
                assert fetch_rows("recsql.duckdb", statement.query), statement.query
        else:
            for line in code.splitlines():
                assert line.startswith(("recsql ", "make ")), line
                if line.startswith("recsql "):
                    run_doc_command(line)


@pytest.fixture
def cached_movielens(public_data, monkeypatch):
    archive_stem = Path(os.environ["RECSQL_CACHE"]) / "ml-latest-small"
    shutil.make_archive(archive_stem, "zip", public_data, archive_stem.name)
    monkeypatch.setenv("COLUMNS", "80")


def run_console_blocks(page):
    """Run the console blocks of `page`, and assert that each command prints the shown output."""
    session = "".join(code for _, code in find_code_blocks(page, "console"))
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE):
        command, _, expected_output = entry.partition("\n")
        if command.startswith("recsql "):
            actual_output = run_doc_command(command)
            assert all(part in actual_output for part in expected_output.split("…\n")), (
                actual_output
            )


def test_study_page_output_matches_commands(cached_movielens):
    run_console_blocks("study.md")


def test_study_notebook_reports_both_knn_similarities(cached_movielens, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/study.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(knn.round(3).to_csv())"))
    nbclient.execute(notebook)
    actual_output = notebook.cells[-1].outputs[0].text
    assert "user-knn cosine,0.914,0.919,0.049,0.003" in actual_output
    assert "user-knn pearson,0.917,0.928" in actual_output


def run_readme_session(db):
    run_console_blocks("README.md")
    shutil.move("recsql.duckdb", db.path)


# tests/test_shop.py and tests/test_databases.py run those pages.
@pytest.mark.parametrize("page", sorted(PAGES.keys() - {"shop.md", "databases.md"}))
def test_page_examples_run_after_readme_session(page, public_data, cached_movielens, get_template):
    shutil.copy(get_template("recsql", run_readme_session), ".")
    if find_code_blocks(page, "sh", "python"):
        write_example_files(public_data)
    run_examples(page)


@pytest.mark.slow
def test_tour_notebook_runs_and_displays_output(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("db.train(recsql.Bayes(epochs=800));"))
    nbclient.execute(notebook)
    assert re.search(r"Fitting bayes +\d+%", str(notebook.cells[-1].outputs))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    mime_bundles = [output.get("data", {}) for output in outputs]
    assert sum("image/png" in bundle for bundle in mime_bundles) == 2
    html = "".join(bundle.get("text/html", "") for bundle in mime_bundles)
    for part in ("recsql database tour.duckdb", "bayes on default", "Generated Western film"):
        assert part in html


def test_options_page_is_up_to_date():
    generated_page = runpy.run_path(str(ROOT / "docs/make_options.py"))["render_page"]()
    assert PAGES["options.md"].strip() == generated_page, "Run `make options`."


@pytest.mark.parametrize("command", main.commands)
def test_every_command_has_example(command):
    # A server never returns, so its example is a console block.
    examples = "\n".join(
        code for page in PAGES for _, code in find_code_blocks(page, "sh", "console")
    )
    assert re.search(rf"^(\$ )?recsql {command}\b", examples, re.MULTILINE)
    assert f"\n| `{command}` |" in PAGES["cli.md"]


def test_sql_page_lists_every_view_and_column(db):
    documented_columns = dict(
        re.findall(r"^\| `(\w+)` \| .* \| `(.*)` \|$", PAGES["sql.md"], re.MULTILINE)
    )
    query = """
        select table_name, string_agg(column_name, ', ' order by column_index)
        from duckdb_columns() where schema_name = 'main' and not internal group by all
        having table_name not in ('item_details', 'user_details')  -- Their columns are the user's.
    """
    assert documented_columns == dict(fetch_rows(db, query))


def test_architecture_page_lists_every_table(db):
    tables = fetch_rows(
        db, "select table_name from duckdb_tables() where table_name != 'alembic_version'"
    )
    assert [name for (name,) in tables if f"`{name}`" not in PAGES["architecture.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    directory = ROOT if page == "README.md" else ROOT / "docs"
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = directory / (name or page)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target.name], re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
            assert anchor in [slug.replace(" ", "-") for slug in slugs]
