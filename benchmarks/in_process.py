"""Jobs that time one step in process, excluding start-up. The first argument names the function."""

import itertools
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from timeit import timeit

import duckdb

import recsql
from benchmarks.measurement import THREAD_COUNT
from recsql.training import batch_scoring
from recsql.training.trainer import Trainer

_CALL_COUNT = 50


def time_batch_scoring(db_path: str) -> dict[str, float]:
    """Return the seconds to compute every user's top 10 from 64 factors."""
    trainer = Trainer(recsql.Database(db_path, threads=int(THREAD_COUNT))._file, 0, 0)
    model = recsql.ImplicitALS()
    dataset = trainer.load_dataset([model], trainer.find_splits(None)[0])
    loaded_run = trainer.fit(model, dataset).loaded_run
    start_time = time.perf_counter()
    with trainer.limit_threads():
        batch_scoring.compute_lists(loaded_run, dataset, 10)
    return {"list_seconds": time.perf_counter() - start_time}


def time_macros(db_path: str, run_id: str | None = None) -> dict[str, float]:
    """Return the median seconds per user and per three-item basket, on an open connection."""
    with duckdb.connect(db_path, read_only=True, config={"threads": THREAD_COUNT}) as connection:

        def call_macro(name: str, argument: object) -> None:
            parameters = [argument, run_id and int(run_id)]
            connection.execute(f"from {name}(?, run := ?)", parameters).fetchall()

        return {
            "recommend": _measure_median(lambda index: call_macro("recommend", 1 + 100 * index)),
            "recommend_for": _measure_median(
                lambda index: call_macro("recommend_for", [index + 1, index + 60, index + 200])
            ),
        }


def time_recommend(db_path: str) -> dict[str, float]:
    """Return the median seconds of `db.recommend`, with a different user in each call."""
    db = recsql.Database(db_path, threads=int(THREAD_COUNT))
    user_ids = itertools.count(1, 100)
    return {"median": _measure_median(lambda _: db.recommend(next(user_ids)))}


def _measure_median(function: Callable[[int], object]) -> float:
    return median(timeit(partial(function, index), number=1) for index in range(_CALL_COUNT))


if __name__ == "__main__":
    print(json.dumps([globals()[sys.argv[1]](*sys.argv[2:])]))
