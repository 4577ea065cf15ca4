"""Generates synthetic ratings for `recsql demo`. Every title is labeled as generated."""

import numpy as np
import pandas as pd

from recsql.ingest.readers.tables import TypedTable

_GENRES = ("Action", "Comedy", "Drama", "Family", "Horror", "Romance", "Sci-Fi", "Western")
_N_USERS = 500
_N_ITEMS = 800


def generate_demo_data() -> tuple[TypedTable, TypedTable]:
    """Return the ratings and the items.

    Users select items by genre preference and popularity, and rate by preference and quality.
    """
    rng = np.random.default_rng(0)
    item_genres = rng.integers(len(_GENRES), size=_N_ITEMS)
    quality = rng.normal(0, 0.45, _N_ITEMS)
    popularity = quality - np.log(10 + rng.permutation(_N_ITEMS))
    histories = []
    for user_id in range(1, _N_USERS + 1):
        preference = rng.normal(0, 0.6, len(_GENRES))[item_genres]
        n_ratings = min(15 + int(rng.lognormal(3.4, 0.8)), _N_ITEMS // 2)
        utility = popularity + 2 * preference + rng.gumbel(size=_N_ITEMS)
        item_indices = rng.permutation(np.argsort(-utility)[:n_ratings])
        user_mean = rng.normal(3.1, 0.35)
        noise = rng.normal(0, 0.55, n_ratings)
        scores = user_mean + (quality + preference)[item_indices] + noise
        ratings = np.clip(np.round(2 * scores) / 2, 0.5, 5)
        start_timestamp = rng.integers(1_500_000_000, 1_650_000_000)
        timestamps = start_timestamp + rng.integers(10**8, size=n_ratings)
        columns = {"user": user_id, "item": item_indices + 1, "rating": ratings, "time": timestamps}
        histories.append(pd.DataFrame(columns))
    genre_names = np.array(_GENRES)[item_genres]
    items = pd.DataFrame({"item": np.arange(1, _N_ITEMS + 1), "genres": genre_names})
    items["title"] = [
        f"Generated {genre} film {item_id}" for item_id, genre in enumerate(genre_names, 1)
    ]
    return (
        TypedTable("generated demo ratings", "frame", pd.concat(histories, ignore_index=True)),
        TypedTable("generated demo titles", "frame", items),
    )
