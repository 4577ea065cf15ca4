import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import fetch_rows, generate_events, generate_ratings, generate_titles

import recsql
from recsql.models import MODELS
from recsql.store import schema


def pytest_collection_modifyitems(items):
    for item in items:
        if "public_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RECSQL_DB", raising=False)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("RECSQL_CACHE", str(tmp_path / "cache"))
    # No test may reach GroupLens; those of downloads start a server of their own.
    monkeypatch.setenv("RECSQL_MOVIELENS_URL", "file:///nowhere")


def create_schema(db):
    with db._file.write_or_create() as session:
        schema.upgrade_schema(session, db.path)


def split_ratings(db):
    db.ingest(generate_ratings(), generate_titles())
    db.split()


def split_events(db):
    db.ingest(generate_events(), generate_titles(), implicit=True)
    db.split()


def train_every_model(db):
    split_ratings(db)
    for model in MODELS.values():
        db.train(model(min_support=4))


@pytest.fixture(scope="session")
def get_template(tmp_path_factory, worker_id):
    """A function that returns the path of a database, built once for all the workers."""
    directory = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        directory = directory.parent

    def get_template(name, build):
        path = directory / f"{name}.duckdb"
        with FileLock(directory / f"{name}.lock"):
            if not path.exists():
                draft = tmp_path_factory.mktemp(name) / path.name
                build(recsql.Database(draft))
                draft.rename(path)
        return path

    return get_template


@pytest.fixture
def missing(tmp_path):
    """A database whose file does not exist yet."""
    return recsql.Database(tmp_path / "missing.duckdb")


@pytest.fixture
def empty(get_template, tmp_path):
    """A database with no rows. Copying the schema is much quicker than creating it."""
    return recsql.Database(shutil.copy(get_template("test", create_schema), tmp_path))


@pytest.fixture
def db(get_template, tmp_path):
    """Synthetic ratings and titles, split in the default way."""
    return recsql.Database(shutil.copy(get_template("split", split_ratings), tmp_path))


@pytest.fixture
def trained(get_template, tmp_path):
    """The same, with a run of every model."""
    return recsql.Database(shutil.copy(get_template("trained", train_every_model), tmp_path))


@pytest.fixture
def events(get_template, tmp_path):
    """Synthetic purchases with baskets and repeats, split in the default way."""
    return recsql.Database(shutil.copy(get_template("events", split_events), tmp_path))


@pytest.fixture(scope="session")
def run_ids(get_template):
    """The id of each model's run in `trained`."""
    return dict(
        fetch_rows(get_template("trained", train_every_model), "select model, run_id from runs")
    )


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("RECSQL_TEST_DATA"):
        pytest.skip("RECSQL_TEST_DATA does not name a directory with the public data sets")
    return Path(os.environ["RECSQL_TEST_DATA"])
