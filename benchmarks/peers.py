"""Jobs for the peer libraries. The first argument names the function.

This module runs on Python 3.14, in virtual environments that lack recsql and some of the peers,
so each job imports its library locally.
"""

import json
import os
import sys
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# A job's metrics, and its predictions or lists for `recsql evaluate`.
type JobOutput = tuple[dict[str, float], pd.DataFrame | None]
THREAD_COUNT = int(os.environ["THREADS"])
ID_COLUMNS = ["userId", "movieId"]
COLUMNS = [*ID_COLUMNS, "rating"]


def _load_split(path: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the train and test ratings of recsql's default split, computed in pandas."""
    ratings = pd.read_csv(path).sort_values(["userId", "timestamp", "movieId"])
    ratings = ratings.drop_duplicates(ID_COLUMNS, keep="last")
    by_user = ratings.groupby("userId")
    is_train = by_user.cumcount() < np.maximum(1, by_user["userId"].transform("size") * 4 // 5)
    train = ratings[is_train]
    test = ratings[~is_train]
    common_items = np.intersect1d(train["movieId"].unique(), test["movieId"].unique())
    return train[train["movieId"].isin(common_items)], test[test["movieId"].isin(common_items)]


def _load_indexed_split(path: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the default split with zero-based `user_index` and `item_index` columns."""
    train, test = _load_split(path)
    user_ids = pd.Index(np.unique(train["userId"]))
    item_ids = pd.Index(np.unique(train["movieId"]))

    def add_indices(ratings: pd.DataFrame) -> pd.DataFrame:
        return ratings.assign(
            user_index=user_ids.get_indexer(pd.Index(ratings["userId"])),
            item_index=item_ids.get_indexer(pd.Index(ratings["movieId"])),
        )

    train = add_indices(train)
    test = add_indices(test)
    return train, test[test["user_index"] >= 0]


def _build_prediction_frame(predictions: Any, test: pd.DataFrame) -> pd.DataFrame:
    return test[ID_COLUMNS].assign(prediction=predictions)


def _build_interaction_matrix(ratings: pd.DataFrame) -> Any:
    from scipy import sparse

    coordinates = (ratings["user_index"], ratings["item_index"])
    return sparse.csr_matrix((np.ones(len(ratings), np.float32), coordinates))


def _predict_with_surprise(algorithm: Any, train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    from surprise import Dataset, Reader

    reader = Reader(rating_scale=(train["rating"].min(), train["rating"].max()))
    algorithm.fit(Dataset.load_from_df(train[COLUMNS], reader).build_full_trainset())
    predictions = algorithm.test(list(test[COLUMNS].itertuples(index=False, name=None)))
    return _build_prediction_frame([prediction.est for prediction in predictions], test)


def run_pandas_split(path: str) -> JobOutput:
    train, test = _load_split(path)
    return {"n_train_filtered": len(train), "n_test_filtered": len(test)}, None


def run_surprise_svd(path: str) -> JobOutput:
    from surprise import SVD

    train, test = _load_split(path)
    predictions = _predict_with_surprise(
        SVD(n_factors=64, n_epochs=20, random_state=0), train, test
    )
    # This job is timed from the CSV to the MAE, so it computes the MAE itself.
    return {"mae": float((predictions["prediction"] - test["rating"]).abs().mean())}, None


def run_surprise_knn(path: str) -> JobOutput:
    from surprise import KNNWithMeans

    knn = KNNWithMeans(k=30, sim_options={"name": "pearson", "user_based": False}, verbose=False)
    return {}, _predict_with_surprise(knn, *_load_split(path))


def run_surprise_svdpp(directory: str, fold: str) -> JobOutput:
    from surprise import SVDpp

    def read_ratings(file_name: str) -> pd.DataFrame:
        return pd.read_csv(Path(directory) / file_name, sep="\t", names=[*COLUMNS, "timestamp"])

    ratings = read_ratings("u.data")
    test = read_ratings(f"u{fold}.test")
    train = pd.concat([ratings, test]).drop_duplicates(ID_COLUMNS, keep=False)
    return {}, _predict_with_surprise(SVDpp(random_state=0, cache_ratings=True), train, test)


def run_cornac_mf(path: str) -> JobOutput:
    from cornac.data import Dataset
    from cornac.models import MF

    train, test = _load_indexed_split(path)
    index_columns = ("user_index", "item_index")
    sizes = [int(train[column].max()) + 1 for column in index_columns]
    id_mappings = [OrderedDict((index, index) for index in range(size)) for size in sizes]
    arrays = tuple(train[column].to_numpy(copy=True) for column in (*index_columns, "rating"))
    dataset = Dataset(*sizes, *id_mappings, arrays)
    # With a seed, Cornac would use one thread.
    model = MF(k=64, max_iter=20, learning_rate=0.01, lambda_reg=0.05, num_threads=THREAD_COUNT)
    start_time = time.perf_counter()
    model.fit(dataset)
    fit_seconds = time.perf_counter() - start_time
    users = test["user_index"]
    items = test["item_index"]
    dot_products = np.einsum("ij,ij->i", model.u_factors[users], model.i_factors[items])
    predictions = model.global_mean + model.u_biases[users] + model.i_biases[items] + dot_products
    return {"fit_seconds": fit_seconds}, _build_prediction_frame(predictions, test)


def run_implicit_als(path: str) -> JobOutput:
    from implicit.cpu.als import AlternatingLeastSquares

    train, _ = _load_indexed_split(path)
    matrix = _build_interaction_matrix(train)
    model = AlternatingLeastSquares(
        factors=64,
        iterations=10,
        regularization=30,
        alpha=4,
        num_threads=THREAD_COUNT,
        random_state=0,
    )
    start_time = time.perf_counter()
    model.fit(matrix, show_progress=False)
    fit_end_time = time.perf_counter()
    top_items, _ = model.recommend(np.arange(matrix.shape[0]), matrix, N=10)
    list_seconds = time.perf_counter() - fit_end_time
    user_ids = np.unique(train["userId"])
    item_ids = np.unique(train["movieId"])
    columns = {
        "userId": np.repeat(user_ids, 10),
        "movieId": item_ids[top_items.ravel()],
        "rank": np.tile(np.arange(1, 11), len(user_ids)),
    }
    timings = {"fit_seconds": fit_end_time - start_time, "list_seconds": list_seconds}
    return timings, pd.DataFrame(columns)


def run_myfm_gibbs(directory: str) -> JobOutput:
    """Fit rank 10 for 200 iterations, with genres and implicit user and item features."""
    import myfm
    from scipy import sparse

    def normalize_rows(matrix: Any) -> Any:
        return sparse.diags(1 / np.sqrt(np.maximum(matrix.sum(axis=1).A1, 1))) @ matrix

    train, test = _load_indexed_split(f"{directory}/ratings.csv")
    interactions = _build_interaction_matrix(train)
    n_users, n_items = interactions.shape
    movies = pd.read_csv(f"{directory}/movies.csv").set_index("movieId")
    genres = movies["genres"].loc[np.unique(train["movieId"])].str.get_dummies()
    feature_groups = {
        "user_index": [sparse.eye(n_users), normalize_rows(interactions)],
        "item_index": [
            sparse.eye(n_items),
            normalize_rows(interactions.T),
            sparse.csr_matrix(genres),
        ],
    }

    def build_blocks(ratings: pd.DataFrame) -> list[Any]:
        return [
            myfm.RelationBlock(ratings[column].tolist(), sparse.hstack(matrices, "csr", np.float64))
            for column, matrices in feature_groups.items()
        ]

    model = myfm.MyFMRegressor(rank=10)
    shapes = [matrix.shape[1] for matrices in feature_groups.values() for matrix in matrices]
    features = build_blocks(train)
    targets = train["rating"].to_numpy(copy=True)
    start_time = time.perf_counter()
    model.fit(None, targets, X_rel=features, n_iter=200, n_kept_samples=180, group_shapes=shapes)
    fit_seconds = time.perf_counter() - start_time
    predictions = model.predict(None, build_blocks(test))
    return {"fit_seconds": fit_seconds}, _build_prediction_frame(predictions, test)


def main() -> None:
    os.environ["TQDM_DISABLE"] = "1"
    metrics, results = globals()[sys.argv[1]](*sys.argv[2:])
    end_time = time.perf_counter()
    if results is not None:
        results.to_csv(os.environ["RESULTS"], index=False)
    print(json.dumps([metrics | {"writing_seconds": time.perf_counter() - end_time}]))


if __name__ == "__main__":
    main()
