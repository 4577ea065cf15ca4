"""An option's value is used as passed, or rejected. It is never reinterpreted or ignored."""

import numpy as np
import pytest
from helpers import expect_cli_error, fetch_rows, generate_ratings, run_cli

import recsql


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], 20),
        (["--plain"], 0),
        (["--plain", "--min-support", 20], 20),
        (["--min-support", 0], 0),
    ],
)
def test_explicit_min_support_overrides_plain(flags, expected, db):
    assert run_cli(db, "train", "item-knn", "--all", "--top-n", 0, *flags).exit_code == 0
    db.refresh()
    query = "select (params ->> 'min_support')::integer from runs"
    assert fetch_rows(db, query) == [(expected,), (expected,)]


@pytest.mark.slow
def test_mf_scales_only_default_learning_rate(empty):
    ratings = generate_ratings()
    models = [recsql.MF(epochs=2), recsql.MF(epochs=2, learning_rate=0.01)]
    empty.run(ratings.assign(rating=ratings.rating * 4), scale=(0, 20), models=models)
    query = "select (params ->> 'learning_rate')::double from runs order by run_id limit 2"
    assert fetch_rows(empty, query) == [(0.0025,), (0.01,)]


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda db: db.recommend(1, repeats="false"),
        lambda db: db.recommend(all_users="no"),
        lambda db: db.recommend(1, record="false"),
        lambda db: db.similar(all_items="false"),
        lambda db: db.ingest(repeats="false"),
        lambda db: db.ingest(generate_ratings(), append="false"),
        lambda db: db.train("mf", plain="false"),
        lambda db: db.train("mf", all="false"),
        lambda db: db.refresh(force="false"),
        lambda db: db.erase(1, skip_unknown=[]),
    ],
)
def test_flag_rejects_non_boolean_value(invalid_call, db):
    with pytest.raises(recsql.RecsqlError, match="must be True or False"):
        invalid_call(db)


def test_flag_accepts_numpy_boolean_and_number_rejects_boolean():
    assert recsql.MF(plain=np.True_).plain is True
    with pytest.raises(recsql.RecsqlError, match="whole number"):
        recsql.MF(factors=True)


@pytest.mark.parametrize("arguments", [{"user": 1}, {"item": [2]}, {"all_users": True}])
def test_ratings_are_rejected_with_user_or_basket(arguments, db):
    with pytest.raises(recsql.RecsqlError, match="`ratings` describes"):
        db.recommend(ratings={"Film 3 (1953)": 5}, **arguments)


def test_scale_is_rejected_without_ratings(db):
    with pytest.raises(recsql.RecsqlError, match="`scale` needs"):
        db.recommend(1, scale=(1, 10))


def test_split_use_rejects_option_with_zero_value(db):
    assert "no other option" in expect_cli_error(db, "split", "--use", "default", "--seed", 0)
