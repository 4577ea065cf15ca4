"""Writes the fixtures in this directory, with their query results. Run it on that release's code:

git worktree add ../released 28e27b6
PYTHONPATH=../released python tests/released/make.py untimed implicit ratings

`films` and `shop` are from commit e437151. `textbook` and `storefront` are from commit 4c9a50b,
whose spool needs Python 3.14.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import recsql
from recsql.models import MODELS

FIXTURE_DIRECTORY = Path(__file__).parent
CREATE_USER_OBJECTS = """
    create table deployments as select 'shop' as site, 3 as version;
    create table favourites as select user_id, item_id from ratings where rating = 5;
    create view best_runs as select run_id, model from runs;
"""
TITLES = pd.DataFrame(
    [(item, f"Film {item}", ["Comedy", "Drama", "Western"][item % 3]) for item in range(1, 33)],
    columns=["item", "title", "genres"],
)


def generate_ratings(users, seed, *, repeats=False):
    """Twelve rows a user, each at a moment of its own."""
    rng = np.random.default_rng(seed)
    item_weights = 1 / np.arange(4, 34)
    rows = []
    for user in users:
        items = rng.choice(30, 12, repeats, item_weights / item_weights.sum()) + 1
        stars = np.clip(np.round(2.5 + (items % 2 == user % 2) + rng.normal(0, 1, 12)), 1, 5)
        times = 1_600_000_000 + 86400 * (100 * seed + rng.permutation(12)) + user
        rows += zip([user] * 12, items, stars, times, strict=True)
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"])


def create_small_model(name):
    model_class = MODELS[name]
    return model_class(min_support=3, **({"factors": 3} if hasattr(model_class, "factors") else {}))


def fill_ratings(db):
    first = generate_ratings(range(1, 31), 0)
    first.loc[::25, "rating"] = 0
    # No query names these users: 0.1 ordered their tied ratings by id, which was a fault.
    first.loc[first.user > 25, "time"] = 1_600_000_000
    db.ingest(first, TITLES, unrated=0)
    db.split(method="kfold", folds=2)
    db.train("baseline")
    db.split()
    db.tune("baseline", trials=2)
    for name in MODELS:
        db.train(create_small_model(name))
        db.train(create_small_model(name), all=True)
    db.ingest(generate_ratings([1, 2, 31], 1), append=True)
    db.ingest(generate_ratings([2, 32], 2), append=True)
    with duckdb.connect(db.path) as connection:
        connection.execute(CREATE_USER_OBJECTS)


def fill_implicit(db):
    def generate_purchases(users, seed):
        return generate_ratings(users, seed, repeats=True).drop(columns="rating")

    first = generate_purchases(range(1, 31), 0)
    db.ingest(pd.concat([first, first[::40]]), TITLES, implicit=True)
    db.split(name="early")
    db.train(create_small_model("ease"))
    db.ingest(generate_purchases([1, 2, 31], 1), append=True, implicit=True)
    db.split(name="late")
    for name in ("popular", "implicit-als", "ease"):
        db.train(create_small_model(name))
        db.train(create_small_model(name), all=True)
    db.ingest(generate_purchases([2, 32], 2), append=True, implicit=True)


def fill_untimed(db):
    db.ingest(generate_ratings(range(1, 31), 0).drop(columns="time"))
    db.split()
    for name in ("biased-mf", "item-knn", "ease"):
        db.train(create_small_model(name))
    db.ingest(generate_ratings([1, 2, 31, 32], 1).drop(columns="time"), append=True)


def generate_themed_ratings(users, seed, items=range(20, 140)):
    """Eight rows a user, at four moments, from two of six themes."""
    rng, rows = np.random.default_rng(seed), []
    for user in users:
        theme_items = [item for item in items if item % 6 in (user % 6, user // 6 % 6)]
        item_weights = 1 / np.arange(4, 4 + len(theme_items))
        chosen_items = rng.choice(theme_items, 8, p=item_weights / item_weights.sum())
        times = 1_600_000_000 + 86400 * (100 * seed + np.arange(8) // 2) + 600 * user
        rows += zip([user] * 8, chosen_items, rng.integers(1, 6, 8), times, strict=True)
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"])


def fill_with_blend(db, transform, **options):
    """Appends bring smaller ids, so that the order of keys is not that of ids."""
    items = pd.DataFrame({"item": range(20, 145)})
    items = items.assign(title="Item " + items.item.astype(str), genres="Western")
    items = items.assign(price=items.item % 7, brand=[f"b{item % 6}" for item in items.item])
    db.ingest(transform(generate_themed_ratings(range(1, 201), 0)), items, **options)
    db.ingest(transform(generate_themed_ratings(range(190, 241), 1, range(1, 140))), append=True)
    db.split()
    for on_all in (False, True):
        db.train("blend", candidates=12, neighbors=15, all=on_all)
    db.ingest(transform(generate_themed_ratings([2, 241], 2)), append=True)


def fill_films(db):
    fill_with_blend(db, lambda rows: rows)


def fill_shop(db):
    def add_kinds(rows):
        kinds = np.where(rows.rating > 3, "purchase", "view")
        return rows.drop(columns="rating").assign(event=kinds)

    fill_with_blend(db, add_kinds, implicit=True, repeats=True, kind_weights="view=1,purchase=4")


def fill_textbook(db):
    """Plain models, a tuned one, another tool's predictions, and a dropped ingest."""
    db.ingest(generate_ratings(range(1, 31), 0), TITLES)
    db.ingest(generate_ratings([1, 2, 31], 1), append=True)
    db.split()
    db.train("mf", plain=True, factors=3)
    db.train("item-knn", plain=True)
    db.train("bayes", factors=3, epochs=20)
    db.tune("baseline", trials=2)
    db.evaluate(db.sql("select user_id, item_id, 3 as prediction from test_filtered"), "constant")
    db.train("mf", plain=True, factors=3, all=True)
    db.drop(ingest=2)
    db.ingest(generate_ratings([2, 32], 2), append=True)


def fill_storefront(db):
    """A goal, returns, user attributes, an experiment, an erasure, and rows left in the spool."""
    from recsql.store import spool

    events = generate_themed_ratings(range(1, 201), 0)
    kinds = np.where(events.rating > 2, "purchase", "view")
    events = events.drop(columns="rating").assign(event=kinds, quantity=1, price=2.5)
    returns = events[events.event == "purchase"][::40].assign(quantity=-1, time=1_601_000_000)
    items = pd.DataFrame({"item": range(20, 145)})
    items = items.assign(title="Item " + items.item.astype(str), genres="Western")
    users = pd.DataFrame({"user": range(1, 211)})
    db.ingest(
        pd.concat([events, returns]),
        items.assign(stock=items.item % 5),
        users=users.assign(country=[f"c{user % 6}" for user in users.user]),
        implicit=True,
        kind_weights="view=1,purchase=4",
    )
    db.split()
    for on_all in (False, True):
        db.train("blend", candidates=12, neighbors=15, all=on_all)
    db.scenario("in_stock", where="stock > 0", n=5)
    db.scenario("varied", variety=0.5, n=5)
    db.experiment("trial", ["in_stock", "varied"])
    db.recommend(list(range(1, 21)), scenario="trial", record=True)
    db.erase(5)
    db.drop(item=21)
    db.refresh()
    pending_spool = spool.Spool.beside(db.path)
    event = spool.Event("7", "144", 1_700_000_000_000_000, 1.0, "purchase", 2, 8.0, 2.5)
    impression = spool.Shown("request-1", spool.now(), "7", "varied", None, 3, 1, ["25", "31"])
    pending_spool.add([("retry-1", event), (None, event._replace(user_id="300"))], [impression])
    pending_spool.close()


def list_queries(connection):
    yield "metrics"
    views = "select view_name from duckdb_views() where schema_name = 'main' and not internal"
    yield from (name for (name,) in connection.execute(views).fetchall())
    runs = [run for (run,) in connection.execute("select run_id from runs order by 1").fetchall()]
    users = [1, 2, 7, 32, 999]
    user_run_pairs = [(user, "null") for user in users] + [(users[run % 4], run) for run in runs]
    for user, run in user_run_pairs:
        yield f"recommend({user}, run := {run})"
        yield f"predict({user}, 9, run := {run})"
        yield f"similar_items({user % 10}, run := {run})"
        yield f"explain({user}, 9, run := {run})"
    yield "recommend(7, genre := 'Western')"
    if connection.execute("from runs where model = 'blend'").fetchall():
        yield from (f"recommend({user}, {n})" for user in (3, 200, 241) for n in (5, 50))
        yield "recommend_for([25, 7, 31])"


def record_answers(path):
    results = {}
    with duckdb.connect(path, read_only=True) as connection:
        for query in list_queries(connection):
            try:
                result = connection.execute(f"from {query}")
                columns = [column[0] for column in result.description]
                results[query] = {"columns": columns, "rows": result.fetchall()}
            except duckdb.InvalidInputException:
                results[query] = None  # refused
    return results


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory:
            db = recsql.Database(Path(directory, "released.duckdb"))
            globals()[f"fill_{name}"](db)
            text = json.dumps(record_answers(db.path), default=str)
            (FIXTURE_DIRECTORY / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))
            for path in Path(directory).glob("released.*"):
                file_name = path.name.replace("released", name)
                (FIXTURE_DIRECTORY / f"{file_name}.xz").write_bytes(
                    lzma.compress(path.read_bytes())
                )
