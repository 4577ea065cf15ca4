"""Edge cases of `recommend`, `predict`, `similar` and `explain`."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_frame,
    create_split_database,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
    run_cli_json,
)

import recsql
from recsql.models import MODELS
from recsql.recommend import scoring


@pytest.mark.slow
def test_integer_and_text_ids_return_equal_rows(trained):
    for macro_call in (
        "recommend({})",
        "predict({0}, {0})",
        "similar_items({})",
        "explain({0}, 7)",
    ):
        integer_result = trained.sql("from " + macro_call.format(1)).round(9)
        text_result = trained.sql("from " + macro_call.format("'1'")).round(9)
        assert len(integer_result)
        assert integer_result.equals(text_result)
    assert list(trained.recommend(np.int64(1)).item_id) == list(trained.recommend(1.0).item_id)
    assert trained.recommend(np.float32(1)).equals(trained.recommend(1))


@pytest.mark.slow
def test_ids_that_differ_as_text_are_different_users(empty):
    empty.ingest(build_frame(("01", "a", 5), ("1", "B00X", 5), ("B00X", "c", 5)))
    empty.train("popular", all=True)
    assert fetch_rows(empty, "select item_id from recommend(1) order by 1") == [("a",), ("c",)]


def test_macro_accepts_correlated_column_arguments(trained):
    recommendations = fetch_rows(
        trained,
        "select user_id, item_id from (values ('1'), ('2')) t(user_id), recommend(user_id, n := 3)",
    )
    assert set(recommendations) == {
        (user, item) for user in "12" for item in trained.recommend(user, 3).item_id
    }


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODELS)
def test_unknown_ids_return_flagged_fallback(model_name, trained, run_ids):
    run_id = run_ids[model_name]
    result = run_cli(trained, "recommend", "nobody", "--run", run_id, "--format", "csv")
    assert "fallback" in result.stderr
    query = "select item_id from items order by n_ratings desc limit 1"
    [(most_rated_id,)] = fetch_rows(trained, query)
    # The fallback of blend ranks by current popularity instead.
    assert model_name == "blend" or result.stdout.splitlines()[1].startswith(f"1,{most_rated_id},")
    assert trained.recommend("nobody", run=run_id).is_fallback.tolist() == [True] * 10
    if MODELS[model_name].predicts_ratings:
        baseline_prediction = trained.predict("nobody", 1, run=run_ids["baseline"]).prediction[0]
        assert trained.predict("nobody", 1, run=run_id).iloc[0].tolist()[-2:] == [
            baseline_prediction,
            True,
        ]
        assert "fallback" in run_cli(trained, "predict", 1, 9999, "--run", run_id).stderr
    assert trained.similar(9999).is_fallback.all()


@pytest.mark.parametrize("model_name", MODELS)
def test_lists_contain_all_unrated_items_that_pass_filter(model_name, trained, run_ids):
    query = "select item_id from items anti join (from ratings where user_id = '2') using (item_id)"
    for genre, condition in ((None, ""), ("western", " where genres = ['Western']")):
        unrated_ids = {row[0] for row in fetch_rows(trained, query + condition)}
        recommendations = trained.recommend(2, n=1000, run=run_ids[model_name], genre=genre)
        assert sorted(recommendations.item_id) == sorted(unrated_ids)
        assert list(recommendations["rank"]) == list(range(1, len(unrated_ids) + 1))
        assert list(trained.recommend(2, 3, run=run_ids[model_name], genre=genre).item_id) == list(
            recommendations.item_id[:3]
        )


@pytest.mark.slow
def test_rated_items_are_excluded_when_all_scores_are_negative(empty):
    db = create_split_database(
        empty.path, generate_ratings().assign(rating=lambda ratings: ratings.rating - 20)
    )
    db.train("baseline")
    assert (db.recommend(1).score < 0).all()
    assert not fetch_rows(db, "from recommend(1) join ratings using (item_id) where user_id = '1'")
    assert not fetch_rows(db, "from recommendations join train using (user_id, item_id)")


@pytest.mark.slow
def test_unrated_seen_items_are_excluded(empty):
    empty.ingest(build_frame((1, "a", 5), (1, "b", 0), (2, "b", 4), (2, "c", 4)), unrated=0)
    empty.train("popular", all=True)
    assert list(empty.recommend(1).item_id) == ["c"]
    assert fetch_rows(empty, "select item_id from recommendations where user_id = '1'") == [("c",)]


@pytest.mark.slow
def test_empty_list_warns_when_user_rated_all_items(empty):
    empty.ingest(build_frame((1, 1, 5), (1, 2, 3), (2, 1, 4)))
    empty.train("ease", all=True)
    result = run_cli(empty, "recommend", 1, "--format", "json")
    assert (result.exit_code, result.stdout) == (0, "[]\n")
    assert "rated every item" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("low", "high"), [(1, 10), (-10, 10)])
def test_predictions_are_clipped_to_dataset_scale(low, high, empty):
    ratings = generate_ratings()
    db = create_split_database(
        empty.path, ratings.assign(rating=np.where(ratings.rating > 3, high, low))
    )
    db.train("user-knn")
    assert fetch_rows(db, "select min(prediction), max(prediction) from predictions") == [
        (low, high)
    ]
    user, item = fetch_rows(
        db, "select user_id, item_id from predictions where prediction = ?", [high]
    )[0]
    assert db.predict(user, item).prediction[0] == high


@pytest.mark.slow
def test_items_below_min_support_rank_last(empty):
    common_ratings = [(user, item, 3 + item % 2) for user in range(30) for item in (1, 2)]
    empty.ingest(build_frame(*common_ratings, (0, "rare", 5), (1, "rare", 5), ("x", 2, 3)))
    for model, expected_first_id in (
        (recsql.Baseline(), "1"),
        (recsql.Baseline(min_support=0), "rare"),
    ):
        run_id = empty.train(model, all=True).run_id
        assert empty.recommend("x").item_id[0] == expected_first_id
        assert (
            fetch_rows(
                empty,
                f"from recommendations where run_id = {run_id} and user_id = 'x' and rank = 1",
            )[0][3]
            == expected_first_id
        )


@pytest.mark.slow
def test_knn_rows_beyond_shortlist_are_flagged_as_fallback(db, monkeypatch):
    monkeypatch.setattr(scoring, "compute_shortlist_depth", lambda _: 10)
    db.train("item-knn")
    is_fallback = db.recommend(2, n=15).is_fallback
    assert not is_fallback[0]
    assert is_fallback[10:].all()
    assert "fallback" in run_cli(db, "recommend", 2, "-n", 15).stderr
    assert "stores lists" in expect_cli_error(
        db, "recommend", 2, "--run", db.train("item-knn", top_n=0).run_id
    )


@pytest.mark.slow
def test_default_run_is_newest_full_data_run_that_supports_task(db):
    assert "recsql train" in expect_cli_error(db, "recommend", 1)
    split_run_id = db.train("mf").run_id
    ranking_run_id = db.train("popular", all=True).run_id
    assert db.predict(1, 2).equals(db.predict(1, 2, run=split_run_id))
    rating_run_id = db.train("baseline", all=True).run_id
    newest_run_id = db.train("popular", all=True).run_id
    db.train("biased-mf")
    assert db.predict(1, 2).equals(db.predict(1, 2, run=rating_run_id))
    assert db.recommend(1).equals(db.recommend(1, run=newest_run_id))
    assert "can't predict" in expect_cli_error(db, "predict", 1, 2, "--run", ranking_run_id)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["ease", "item-knn"])
def test_contributions_sum_to_score(model_name, trained, run_ids):
    run_id = run_ids[model_name]
    ratings_by_item = dict(
        fetch_rows(trained, "select item_id, rating from ratings where user_id = '3'")
    )
    for row in trained.recommend(3, n=4, run=run_id).itertuples():
        terms = trained.explain(3, row.item_id, n=1000, run=run_id)
        assert terms.contribution.sum() + terms.base[0] == pytest.approx(row.score, abs=1e-5)
        assert list(terms.rating) == [ratings_by_item[item] for item in terms.item_id]
        assert terms.contribution.is_monotonic_decreasing
        assert row.because == f"{terms.title[0]}, rated {terms.rating[0]:g}"
    assert len(run_cli_json(trained, "explain", 3, row.title, "--run", run_id, "-n", 2)) == 2


def test_explain_fails_for_model_without_explanations(trained, run_ids):
    assert "(bayes) can't be explained" in expect_cli_error(
        trained, "explain", 1, 2, "--run", run_ids["bayes"]
    )


def test_title_resolves_to_item_id(trained):
    assert run_cli_json(trained, "predict", 1, "film 7") == run_cli_json(trained, "predict", 1, 7)
    assert run_cli_json(trained, "similar", "FILM 7 (1957)") == run_cli_json(trained, "similar", 7)
    assert "Film 7 (1957)" in expect_cli_error(trained, "similar", "Flim 7")


def test_id_that_matches_title_logs_warning(trained):
    trained.ingest(generate_ratings(), pd.DataFrame({"item": [2], "title": ["30 (2007)"]}))
    assert "For the title, write '30 (2007)'" in run_cli(trained, "similar", 30).stderr
    assert run_cli_json(trained, "similar", "30 (2007)") == run_cli_json(trained, "similar", 2)


@pytest.mark.slow
def test_text_ids_are_matched_as_titles(empty):
    ratings = generate_ratings()
    empty.ingest(ratings.assign(item="The Film " + ratings.item.astype(str)))
    empty.train("ease", all=True)
    assert empty.similar("film 3, the").equals(empty.similar("The Film 3"))
    assert empty.recommend_for({"film 3": 5}).equals(empty.recommend_for({"The Film 3": 5}))
    assert empty.similar("Something else").is_fallback.all()


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda db: db.predict([1, 2], [3, 4, 5]),
        lambda db: db.recommend(1, genre=["Drama", "Horrid"]),
        lambda db: db.recommend_for(generate_ratings()),
        lambda db: db.report("nowhere/report.html"),
        lambda db: db.train("mf", factors=0),
    ],
)
def test_invalid_python_call_raises_recsql_error(invalid_call, trained):
    with pytest.raises(recsql.RecsqlError):
        invalid_call(trained)


@pytest.mark.slow
def test_multiple_genres_match_any_genre(trained):
    all_item_ids = trained.recommend(2, n=100).item_id
    expected = [item for item in all_item_ids if int(item) % 4 in (1, 2)][:8]
    assert {int(item) % 4 for item in expected} == {1, 2}
    flags = ("--genre", "drama", "--genre", "Horror", "-n", 8)
    query = "select item_id from recommend(2, n := 8, genre := ['drama', 'Horror'])"
    assert [row["item_id"] for row in run_cli_json(trained, "recommend", 2, *flags)] == expected
    assert list(trained.recommend(2, 8, genre=["drama", "Horror"]).item_id) == expected
    assert list(trained.sql(query).item_id) == expected
    guest_rows = run_cli_json(trained, "recommend", "--rate", "3=5", *flags)
    assert {int(row["item_id"]) % 4 for row in guest_rows} == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "shell", [path for path in os.getenv("RECSQL_TEST_SHELLS", "").split(os.pathsep) if path]
)
def test_duckdb_shell_accepts_genre_or_genre_list(shell, trained):
    for genre in ("Drama", ["Drama"], ["drama", "Horror"], []):
        query = f"select item_id from recommend(2, genre := {genre!r})"
        command = [shell, "-readonly", "-csv", "-noheader", str(trained.path), query]
        stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert stdout.split() == list(trained.recommend(2, genre=genre).item_id) != []


@pytest.mark.slow
def test_messages_escape_terminal_control_characters(trained):
    escape_sequence = "\x1b]0 title\x07\x9b2J\r"
    titles = pd.DataFrame(
        {"item": [2], "title": [f"Odd {escape_sequence}one"], "genres": [f"A{escape_sequence}B"]}
    )
    trained.ingest(generate_ratings(), titles)
    for arguments in (
        ("recommend", 1, "--genre", "none"),
        ("recommend", f"nobody{escape_sequence}"),
        ("similar", "Odd 0 title"),
        ("stats", f"extra{escape_sequence}"),
    ):
        message = run_cli(trained, *arguments).stderr
        assert r"\x1b]0 title\x07" in message
        assert message.replace("\n", "").isprintable()
