"""A custom scorer type needs only the public API."""

import os
from dataclasses import dataclass

import duckdb
import numpy as np
import pytest
from helpers import build_frame, fetch_rows, start_cli

import recsql


class SlopeOneScorer(recsql.Scorer):
    """Predicts the mean of the user's ratings, each shifted by the item pair's mean deviation."""

    shape = "slope-one"

    def __init__(self, deviations):
        self.deviations = deviations

    def score(self, users, items):
        histories = users.histories
        rated_mask = histories.matrix(np.ones(len(histories)))
        sums = histories.matrix().sum(axis=1)[:, None] + rated_mask @ self.deviations[:, items]
        return sums / np.maximum(histories.user_counts, 1)[:, None]

    def state(self):
        return recsql.State(arrays={"deviations": self.deviations})

    @classmethod
    def restored(cls, state):
        return cls(state.arrays["deviations"])


@dataclass(frozen=True, kw_only=True)
class SlopeOne(recsql.Model):
    name = "slope-one"

    def fit(self, ratings, context):
        values = ratings.matrix().toarray()
        rated_mask = ratings.matrix(np.ones(len(ratings))).toarray()
        return SlopeOneScorer(
            (rated_mask.T @ values - values.T @ rated_mask) / (rated_mask.T @ rated_mask + 2)
        )


@pytest.mark.slow
def test_custom_scorer_is_trained_evaluated_and_restored(db):
    run = db.train(SlopeOne(min_support=0))
    rating_matrix = db.sql("from train_filtered").pivot(
        index="user_id", columns="item_id", values="rating"
    )
    errors = []
    for user, item, rating in fetch_rows(db, "select user_id, item_id, rating from test_filtered"):
        deviations = rating_matrix.rsub(rating_matrix[item], axis=0)
        prediction = (rating_matrix.loc[user] + deviations.sum() / (deviations.count() + 2)).mean()
        errors.append(abs(np.clip(prediction, 0.5, 5) - rating))
    assert run.metrics["mae"] == pytest.approx(np.mean(errors))
    assert run.metrics["n_fallback_users"] == 0
    assert run.metrics["ndcg_at_10"] > 0

    reopened_db = recsql.Database(db.path)
    user, item, expected = fetch_rows(db, "select user_id, item_id, prediction from predictions")[0]
    assert reopened_db.predict(user, item).iloc[0].tolist()[-2:] == [pytest.approx(expected), False]
    anonymous_list = reopened_db.recommend_for({3: 5, 8: 1})
    reopened_db.ingest(build_frame(("new", 3, 5, 9), ("new", 8, 1, 9)), append=True)
    stored_user_list = reopened_db.sql("from recommend('new')")
    assert list(stored_user_list.item_id) == list(anonymous_list.item_id)
    assert len(stored_user_list) == 10
    assert not stored_user_list.is_fallback.any()


@pytest.mark.slow
def test_recommend_and_append_work_without_scorer_class(db):
    db.train(SlopeOne())
    build_frame(("new", 3, 5, 9)).to_csv("new.csv", index=False)
    ingest_process = start_cli(db, "ingest", "new.csv", "--append")
    assert "can't score users with new events" in ingest_process.communicate()[1]
    assert ingest_process.returncode == 0
    assert fetch_rows(db, "select bool_or(is_fallback) from recommend(1, n := 3)") == [(False,)]


@pytest.mark.parametrize("with_new_items", [False, True])
def test_fit_receives_user_and_item_ids(with_new_items, db):
    observed_rows = set()

    @dataclass(frozen=True, kw_only=True)
    class RecordingModel(SlopeOne):
        scores_new_items = with_new_items

        def fit(self, ratings, context):
            users = ratings.user_ids[ratings.users]
            items = context.item_ids[ratings.items]
            observed_rows.update(zip(users, items, ratings.values, strict=True))
            assert list(ratings.select_users(slice(2, 4)).user_ids) == list(context.user_ids[2:4])
            return super().fit(ratings, context)

    db.train(RecordingModel())
    assert observed_rows == set(
        fetch_rows(db, "select user_id, item_id, rating from train_filtered")
    )


def test_unwritable_database_fails_before_fit(db, monkeypatch):
    monkeypatch.delattr(SlopeOne, "fit")
    with (
        duckdb.connect(db.path, read_only=True),
        pytest.raises(recsql.RecsqlError, match="another"),
    ):
        db.train(SlopeOne())
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(recsql.RecsqlError, match="permissions"):
        db.train(SlopeOne())
