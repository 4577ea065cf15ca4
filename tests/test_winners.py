"""A comparison states its sample size, and names no winner that the sample cannot support."""

import re

import pytest
from helpers import fetch_rows, generate_events, generate_ratings, run_cli

from recsql.training import model_selection


def fetch_gap_labels(db):
    """Return the cells of the column "gap to best" that are not intervals."""
    output = run_cli(db, "runs").stdout.replace("gap to best", "")
    return re.findall(r"\b(best|tie|too few users)\b", output)


@pytest.mark.slow
def test_run_is_labeled_best_only_if_it_beats_every_other_run(db):
    exact_predictions = db.sql("select user_id, item_id, rating as prediction from test_filtered")
    db.evaluate(exact_predictions, name="exact")
    db.evaluate(exact_predictions.assign(prediction=3), name="constant")
    assert fetch_gap_labels(db) == ["best"]
    assert f"{len(exact_predictions)} test ratings" in run_cli(db, "runs").stdout
    db.evaluate(exact_predictions, name="copy")
    assert fetch_gap_labels(db) == ["tie", "tie"]
    report_html = db.report().read_text()
    assert f"The test on {len(exact_predictions)} ratings shows no winner" in report_html
    assert "predicts ratings best" not in report_html


@pytest.mark.slow
def test_nine_users_give_no_winner_and_default_model_is_refitted(empty, caplog):
    study = empty.run(generate_events(n_users=9), implicit=True, models="popular,blend")
    [(user_count,)] = fetch_rows(empty, "select max(n_users) from leaderboard")
    assert f"On {user_count} test users, ndcg_at_10 shows no winner" in caplog.text
    assert study.for_lists.model == "blend"
    assert set(fetch_gap_labels(empty)) == {"too few users"}
    assert f"The test on {user_count} users shows no winner" in empty.report().read_text()


@pytest.mark.slow
def test_significantly_better_model_is_preferred_to_default_model(empty, caplog, monkeypatch):
    monkeypatch.setattr(model_selection, "DEFAULT_RATING_MODEL", "baseline")
    study = empty.run(generate_ratings(200), models="baseline,biased-mf", top_n=0)
    assert study.for_ratings.model == "biased-mf"
    assert "no winner" not in caplog.text
