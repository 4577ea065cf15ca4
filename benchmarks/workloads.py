"""Seeded MovieLens-like ratings: skewed activity and popularity, and low-rank preferences."""

import sys

import duckdb
import numpy as np
import pandas as pd

from benchmarks import events
from benchmarks.measurement import WORK_DIRECTORY

# (n_users, n_items, n_ratings). Duplicate pairs are dropped, so a dense workload has fewer ratings.
RATING_WORKLOAD_SIZES = {
    "medium": (6_040, 3_700, 1_000_000),
    "large": (70_000, 10_700, 10_000_000),
    "wide": (70_000, 60_000, 10_000_000),
    "huge": (480_000, 17_800, 100_000_000),
    "sparse": (250_000, 125_000, 1_500_000),
    "hub": (250_000, 125_000, 1_500_000),
    "whale": (250_000, 200_000, 1_500_000),
}
_FACTOR_COUNT = 8
_OVERSAMPLING_RATIO = 1.3


def generate_ratings(n_users: int, n_items: int, n_ratings: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    activity = rng.lognormal(0, 1.1, n_users)
    popularity = 1 / (np.arange(n_items) + 0.006 * n_items) ** 1.3
    n_samples = int(n_ratings * _OVERSAMPLING_RATIO)
    users = rng.choice(n_users, n_samples, p=activity / activity.sum())
    item_permutation = rng.permutation(n_items)
    items = item_permutation[rng.choice(n_items, n_samples, p=popularity / popularity.sum())]
    pairs = np.sort(rng.permutation(pd.unique(users * n_items + items))[:n_ratings])
    users, items = np.divmod(pairs, n_items)
    ratings = 3.5 + rng.normal(0, 0.4, n_users)[users] + rng.normal(0, 0.45, n_items)[items]
    for _ in range(_FACTOR_COUNT):
        ratings += rng.normal(0, 0.42, n_users)[users] * rng.normal(0, 0.42, n_items)[items]
    ratings += rng.normal(0, 0.7, len(pairs))
    columns = {
        "userId": users + 1,
        "movieId": items + 1,
        "rating": np.clip(np.round(ratings * 2) / 2, 0.5, 5),
        "timestamp": rng.integers(900_000_000, 1_500_000_000, len(pairs)),
    }
    return pd.DataFrame(columns, copy=False)


def generate_skewed_ratings(name: str) -> pd.DataFrame:
    """Return sparse ratings, plus an item rated by all users (hub) or a user rating all (whale)."""
    n_users, n_items, n_ratings = RATING_WORKLOAD_SIZES[name]
    ratings = generate_ratings(n_users, n_items, n_ratings)
    rng = np.random.default_rng(1)
    if name == "hub":
        extra_ratings = ratings.sample(n_users, random_state=rng)
        extra_ratings["userId"] = np.arange(1, n_users + 1)
        extra_ratings["movieId"] = 0
    else:
        extra_ratings = ratings.sample(n_items, random_state=rng)
        extra_ratings["userId"] = 0
        extra_ratings["movieId"] = np.arange(1, n_items + 1)
    return pd.concat([ratings, extra_ratings])


def _write_csv(frame: pd.DataFrame, name: str) -> None:
    temp_path = WORK_DIRECTORY / "unfinished.csv"
    duckdb.from_df(frame).write_csv(str(temp_path))
    temp_path.rename(WORK_DIRECTORY / f"{name}.csv")


def _write_workload(name: str) -> None:
    if name in events.EVENT_WORKLOAD_SIZES:
        n_users, n_items, n_events = events.EVENT_WORKLOAD_SIZES[name]
        _write_csv(events.generate_catalog(n_items), f"{name}-items")
        _write_csv(events.generate_events(n_users, n_items, n_events), name)
    elif name in ("hub", "whale"):
        _write_csv(generate_skewed_ratings(name), name)
    else:
        _write_csv(generate_ratings(*RATING_WORKLOAD_SIZES[name]), name)


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for workload_name in sys.argv[1:]:
        if not (WORK_DIRECTORY / f"{workload_name}.csv").exists():
            _write_workload(workload_name)
