"""Computes a fitted model's test predictions and top-n lists, without database access."""

from dataclasses import replace

import numpy as np

from recsql.data.attributes import select_attribute_rows
from recsql.data.index import Columns, Index
from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.kernels import Array
from recsql.recommend import ranked_lists, scoring
from recsql.recommend.batches import UserBatch
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.loaded_run import LoadedRun
from recsql.recommend.pipeline import run_pipeline
from recsql.recommend.request import ListRequest
from recsql.store.datasets import Dataset


def compute_predictions(loaded_run: LoadedRun, dataset: Dataset) -> Columns:
    """Return the test set's columns, plus `prediction`, `is_fallback` and, if estimated, `sd`."""
    user_index, users = _collect_users(dataset)
    user_indices = user_index.get_indices(dataset.test["user_key"])
    item_indices = loaded_run.items.get_indices(dataset.test["item_key"])
    scores, is_fallback = scoring.predict_ratings(loaded_run, users, user_indices, item_indices)
    columns = {**dataset.test, "prediction": scores, "is_fallback": is_fallback}
    is_scored = ~is_fallback
    stds = loaded_run.scorer.estimate_uncertainty(
        users, user_indices[is_scored], item_indices[is_scored]
    )
    if stds is not None:
        # A fallback prediction gets the standard deviation of all training ratings.
        columns["sd"] = np.full(len(scores), dataset.training.spread, np.float32)
        columns["sd"][is_scored] = stds
    return columns


def compute_lists(
    loaded_run: LoadedRun, dataset: Dataset, n: int, user_keys: Array | None = None
) -> Columns:
    """Return the top `n` items of each user that `build_user_batch` selects for `user_keys`."""
    batch, batch_user_keys = build_user_batch(loaded_run, dataset, user_keys)
    catalog = build_catalog(loaded_run, dataset)
    lists = run_pipeline(batch, ListRequest(n=n), CandidateCache(catalog, loaded_run))
    return ranked_lists.to_stored_columns(lists, catalog, batch_user_keys)


def build_catalog(loaded_run: LoadedRun, dataset: Dataset) -> ItemCatalog:
    # A filtered split has no cold-start item in its test set.
    min_support = 1 if dataset.split and dataset.split.is_filtered else 0
    is_listed = ~np.isin(loaded_run.items.keys, dataset.unlisted_item_keys)
    is_candidate = (loaded_run.support >= min_support) & is_listed
    return ItemCatalog.from_training_set(loaded_run, is_candidate)


def build_user_batch(
    loaded_run: LoadedRun, dataset: Dataset, user_keys: Array | None
) -> tuple[UserBatch, Array]:
    """Return a batch of the users in `user_keys`, and their keys in batch order.

    None selects all users or, on a sampled split, its test users.
    """
    user_index, users = _collect_users(dataset)
    blocked_items = Interactions.from_columns(dataset.unrated_pairs, user_index, loaded_run.items)
    seen_items = users.histories.goal_pairs
    batch = UserBatch.from_histories(users, seen_items, blocked_items, dataset.log.repeats)
    if user_keys is None and dataset.split and "sample" in dataset.split.options:
        user_keys = dataset.test["user_key"]
    if user_keys is None:
        return batch, user_index.keys
    user_indices = np.flatnonzero(np.isin(user_index.keys, user_keys))
    return batch[user_indices], user_index.keys[user_indices]


def _collect_users(dataset: Dataset) -> tuple[Index, Users]:
    """Return the training users, followed by the users who are only in the test set."""
    test_user_keys = np.flatnonzero(np.bincount(dataset.test["user_key"]))
    user_index = dataset.users.append_keys(test_user_keys)
    users = Users.from_training(dataset.training, len(user_index) - len(dataset.users))
    attributes = select_attribute_rows(dataset.attributes, user_index.keys)
    return user_index, replace(users, attributes=attributes)
