"""Refitting and deployment by `refresh`."""

import json
from dataclasses import dataclass

import pytest
from helpers import (
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli_json,
    run_during_fit,
)

import recsql
from recsql.models import EASE, Popular


def fetch_live_run_ids(db):
    return dict(fetch_rows(db, "select question, run_id from deployments where is_live"))


def fetch_params(db, run_id):
    return json.loads(fetch_rows(db, "select params from runs where run_id = ?", [run_id])[0][0])


def append_ratings(db):
    new_ratings = generate_ratings(200, seed=1)
    db.ingest(new_ratings.assign(user=new_ratings.user + 1000), append=True)


@pytest.mark.slow
def test_refresh_matches_new_training_run(db):
    train_options = {"seed": 7, "top_n": 4, "factors": 3}
    db.train("item-knn", all=True, neighbors=5)
    db.deploy(db.train("biased-mf", **train_options).run_id, "predict")
    append_ratings(db)
    assert [row["model"] for row in run_cli_json(db, "refresh")] == ["biased-mf", *["item-knn"] * 2]
    live_run_ids = fetch_live_run_ids(db)
    assert live_run_ids == {"predict": 3, "recommend": 4, "similar": 4}
    list_query = "select * exclude (run_id) from recommendations where run_id = ? order by all"
    for run_id, model, options in (
        (3, "biased-mf", train_options),
        (4, "item-knn", {"neighbors": 5}),
    ):
        retrained_run = db.train(model, all=True, no_deploy=True, **options)
        assert fetch_params(db, run_id) == retrained_run.params
        assert (
            fetch_rows(db, list_query, [run_id])
            == fetch_rows(db, list_query, [retrained_run.run_id])
            != []
        )


@pytest.mark.slow
def test_only_previous_refresh_run_is_retained(db):
    trained_run_id = db.train("popular").run_id
    db.refresh()
    db.deploy(rollback=True)
    assert fetch_live_run_ids(db)["recommend"] == trained_run_id
    for _ in range(3):
        db.refresh()
    assert fetch_rows(db, "select run_id from runs") == [(trained_run_id,), (4,), (5,)]
    db.deploy(rollback=True)
    assert fetch_live_run_ids(db)["recommend"] == 4


@pytest.mark.slow
def test_failed_fit_leaves_database_unchanged(db, monkeypatch):
    assert "nothing to refresh" in expect_cli_error(db, "refresh")
    db.train("ease", all=True)
    db.train("baseline", all=True)
    original_digest = digest_tables(db)

    def raise_divergence(model, *_):
        raise model.create_divergence_error()

    monkeypatch.setattr(EASE, "fit", raise_divergence)
    assert "diverged" in expect_cli_error(db, "refresh")
    assert digest_tables(db) == original_digest


@pytest.mark.slow
def test_custom_model_class_is_not_resolved_to_its_base_class(db):
    fitted_models = []

    @dataclass(frozen=True, kw_only=True)
    class CustomModel(Popular):
        def fit(self, ratings, context):
            fitted_models.append(self)
            return super().fit(ratings, context)

    db.train(CustomModel(), all=True)
    db.refresh()
    assert len(fitted_models) == 2
    CustomModel.__qualname__ = "Other"
    assert "CustomModel is your own" in expect_cli_error(db, "refresh")


@pytest.mark.slow
def test_deployment_during_fit_is_preserved(db, monkeypatch):
    other_run_id = db.train("ease").run_id
    db.train("popular", all=True)
    run_during_fit(monkeypatch, lambda: db.deploy(other_run_id))
    with pytest.raises(recsql.RecsqlError, match="Another deployment"):
        db.refresh()
    assert fetch_live_run_ids(db)["recommend"] == other_run_id


@pytest.mark.slow
def test_events_appended_during_fit_are_folded_in(db, monkeypatch):
    db.train("biased-mf", all=True)
    run_during_fit(monkeypatch, lambda: append_ratings(db))
    db.refresh()
    assert fetch_rows(db, "select bool_or(is_fallback) from recommend(1001, 3)") == [(False,)]
