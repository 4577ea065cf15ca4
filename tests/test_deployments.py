"""Deployments, rollbacks, and the fold-in of appended events into live runs."""

import pytest
from helpers import build_frame, digest_tables, expect_cli_error, fetch_rows, run_cli, run_cli_json

import recsql
from recsql.recommend.loaded_run import LoadedRun

NEW_USER_RATINGS = build_frame(("new", 3, 5, 1_700_000_000), ("new", 8, 1, 1_700_000_001))


def get_deployed_runs(db):
    return dict(fetch_rows(db, "select question, run_id from deployments where is_live"))


@pytest.mark.slow
def test_newest_run_serves_with_warning_when_none_is_deployed(db):
    db.train("mf")
    newest_run_id = db.train("popular").run_id
    assert get_deployed_runs(db) == {}
    assert fetch_rows(db, "select live_for from runs") == [
        (["predict", "similar"],),
        (["recommend"],),
    ]
    assert "saw only a split" in run_cli(db, "recommend", 1).stderr
    assert "saw only a split" not in run_cli(db, "recommend", 1, "--run", newest_run_id).stderr


@pytest.mark.slow
def test_full_data_fit_deploys_unless_no_deploy_is_set(db):
    assert (
        "Run 1 (mf) now answers predict and recommend" in run_cli(db, "train", "mf", "--all").stderr
    )
    assert (
        "Run 2 (popular) now answers recommend." in run_cli(db, "train", "popular", "--all").stderr
    )
    initial_rows = db.recommend(1)
    assert "now answers" not in run_cli(db, "train", "ease", "--all", "--no-deploy").stderr
    db.train("baseline")
    assert get_deployed_runs(db) == {"predict": 1, "recommend": 2, "similar": 1}
    assert db.recommend(1).equals(initial_rows)
    assert {row["run_id"] for row in run_cli_json(db, "runs") if row["is_live"]} == {1, 2}


@pytest.mark.slow
def test_each_rollback_reverts_one_deployment_step(db):
    for model_name in ("mf", "ease", "popular"):
        db.train(model_name, all=True, no_deploy=True)
    assert "no earlier deployment" in expect_cli_error(db, "deploy", "--rollback")
    run_cli_json(db, "deploy", 1)
    run_cli_json(db, "deploy", 2)
    run_cli_json(db, "deploy", 3, "--for", "recommend")
    assert get_deployed_runs(db) == {"predict": 1, "recommend": 3, "similar": 2}
    n_rows = len(fetch_rows(db, "from deployments"))
    db.deploy(rollback=True)
    assert get_deployed_runs(db) == {"predict": 1, "recommend": 2, "similar": 2}
    assert len(fetch_rows(db, "from deployments")) == n_rows + 1
    assert db.recommend(1).equals(db.recommend(1, run=2))
    db.deploy(rollback=True)
    assert set(get_deployed_runs(db).values()) == {1}
    initial_digests = digest_tables(db)
    assert "no earlier deployment" in expect_cli_error(db, "deploy", "--rollback")
    assert "can't predict" in expect_cli_error(db, "deploy", 3, "--for", "predict")
    assert "no run 9" in expect_cli_error(db, "deploy", 9)
    assert digest_tables(db) == initial_digests


@pytest.mark.slow
def test_dropping_live_run_logs_replacement(db):
    db.train("ease", all=True)
    db.train("popular", all=True)
    assert "Run 1 (ease) now answers recommend." in run_cli(db, "drop", "--run", 2).stderr
    assert "No run now answers recommend and similar." in run_cli(db, "drop", "--run", 1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["biased-mf", "user-knn", "implicit-als"])
def test_non_live_run_folds_in_new_ratings_at_request_time(model_name, db):
    run_id = db.train(model_name).run_id
    db.train("baseline", all=True)
    db.ingest(NEW_USER_RATINGS, append=True)
    python_rows = db.recommend("new", run=run_id)
    assert not python_rows.is_fallback.any()
    # The macros have no stored state for the new user, so they return fallbacks.
    assert fetch_rows(
        db, f"select distinct is_fallback from recommend('new', run := {run_id})"
    ) == [(True,)]
    prediction_rows = db.predict("new", 5, run=run_id) if model_name != "implicit-als" else None
    db.deploy(run_id)
    macro_rows = db.sql("from recommend('new')")
    assert list(macro_rows.item_id) == list(python_rows.item_id)
    assert list(macro_rows.score) == pytest.approx(list(python_rows.score), abs=1e-4)
    if prediction_rows is not None:
        assert not prediction_rows.is_fallback[0]
        assert db.sql("from predict('new', 5)").prediction[0] == pytest.approx(
            prediction_rows.prediction[0], abs=1e-4
        )


@pytest.mark.slow
def test_append_updates_only_live_runs(trained, monkeypatch):
    trained.deploy(3)
    loaded_run_ids = []
    original_load = LoadedRun.load

    def record_load(session, run_record):
        loaded_run_ids.append(run_record.run_id)
        return original_load(session, run_record)

    monkeypatch.setattr(LoadedRun, "load", record_load)
    trained.ingest(NEW_USER_RATINGS, append=True)
    assert loaded_run_ids == [3]
    assert fetch_rows(trained, "select distinct run_id from _store.run_users where batch > 1") == [
        (3,)
    ]


def test_deploy_requires_run_or_rollback(db):
    with pytest.raises(recsql.RecsqlError, match="rollback"):
        db.deploy()


@pytest.mark.slow
def test_history_retains_dropped_runs_and_rollback_skips_them(db):
    db.train("baseline", all=True, no_deploy=True)
    db.deploy(1)
    db.train("popular", all=True)
    db.drop(run=1)
    for _ in range(3):
        db.refresh()
    history_query = (
        "select run_id, model, is_dropped, is_rollback from deployments "
        "where question = 'recommend' order by deployment_id"
    )
    refresh_rows = [(run_id, "popular", run_id == 3, False) for run_id in (2, 3, 4, 5)]
    assert fetch_rows(db, history_query) == [(1, "baseline", True, False), *refresh_rows]
    drop_result = run_cli(db, "drop", "--run", 5)
    assert "cut short" not in drop_result.stderr
    db.deploy(rollback=True)
    assert fetch_rows(db, history_query)[4:] == [
        (5, "popular", True, False),
        (4, "popular", False, True),
        (2, "popular", False, True),
    ]
    assert get_deployed_runs(db) == {"recommend": 2}
    assert "no earlier deployment" in expect_cli_error(db, "deploy", "--rollback")
