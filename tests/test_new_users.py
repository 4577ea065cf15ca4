"""Users who are unknown to the fit: appended to the file, or anonymous."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ROOT,
    build_frame,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_ratings,
    run_cli,
    run_cli_json,
)

import recsql
from recsql.models import MODELS

USER_RATINGS = {"3": 5, "8": 4.5, "12": 0.5, "20": 2}


def get_scores_by_item(recommendations):
    return dict(zip(recommendations.item_id, recommendations.score, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if name != "popular"])
def test_appended_user_in_sql_matches_anonymous_user_in_python(name, trained, run_ids):
    run_id = run_ids[name]
    dates = {item: f"2024-01-{10 + index}" for index, item in enumerate(USER_RATINGS)}
    lines = [f"Film {item},{rating},{dates[item]}" for item, rating in USER_RATINGS.items()]
    Path("mine.csv").write_text("\n".join(["title,rating,date", *lines]))
    before = digest_tables(trained)
    anonymous_list = trained.recommend_for("mine.csv", n=8, run=run_id)
    assert digest_tables(trained) == before
    trained.ingest(
        build_frame(*(("new", item, USER_RATINGS[item], "2024-02-01") for item in USER_RATINGS)),
        append=True,
    )
    stored_list = trained.recommend("new", n=8, run=run_id)
    assert not stored_list.is_fallback.any()
    assert get_scores_by_item(stored_list) == pytest.approx(
        get_scores_by_item(anonymous_list), abs=1e-4
    )
    if "because" in anonymous_list:
        assert list(stored_list.because.fillna("")) == list(anonymous_list.because.fillna(""))
    if MODELS[name].predicts_ratings:
        predicted = trained.predict("new", stored_list.item_id[7], run=run_id)
        assert predicted.prediction[0] == pytest.approx(
            np.clip(stored_list.score[7], 0.5, 5), abs=1e-4
        )
        assert not predicted.is_fallback[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name].predicts_ratings])
def test_changed_user_is_scored_from_current_ratings(name, trained, run_ids):
    def predict_ratings():
        return [trained.predict(user, 30, run=run_ids[name]).prediction[0] for user in (1, 2)]

    changed_user_prediction, unchanged_user_prediction = predict_ratings()
    for rating, time in ((5, 1_700_000_000), (0.5, 1_700_000_001)):
        trained.ingest(
            generate_ratings().query("user == 1").assign(rating=rating, time=time), append=True
        )
        assert np.sign(predict_ratings()[0] - changed_user_prediction) == np.sign(rating - 3)
    assert predict_ratings()[1] == unchanged_user_prediction
    assert fetch_rows(
        trained,
        "select max(n) from (select count(*) n from _store.run_users group by run_id, user_key)",
    ) == [(2,)]


@pytest.mark.slow
def test_run_on_old_split_scores_later_users(db):
    db.ingest(build_frame(("new", 3, 5, 1), ("only new items", "unheard of", 5, 1)), append=True)
    db.train("biased-mf")
    assert not db.recommend("new").is_fallback.any()
    assert db.recommend("only new items").is_fallback.all()


def test_low_rating_lowers_scores_of_neighbors(trained, run_ids):
    run_id = run_ids["ease"]
    neighbor = trained.similar(12, run=run_id).query("item_id != '3'").item_id.iloc[0]
    without_dislike, with_dislike = (
        trained.recommend_for(ratings, 99, run=run_id) for ratings in ({3: 5}, {3: 5, 12: 0.5})
    )
    assert (
        get_scores_by_item(with_dislike)[neighbor] < get_scores_by_item(without_dislike)[neighbor]
    )


def test_rate_option_parses_and_validates_ratings(trained):
    recommendations = run_cli_json(
        trained, "recommend", "--rate", "film 3 (1953)=5", "--rate", "8=4,5", "--genre", "Horror"
    )
    assert {int(row["item_id"]) % 4 for row in recommendations} == {2}
    assert "0.5 to 5" in expect_cli_error(trained, "recommend", "--rate", "Film 3=9")
    assert "TITLE=RATING" in expect_cli_error(trained, "recommend", "--rate", "Film 3")


@pytest.mark.parametrize(
    "export",
    [
        "Date,Name,Year,Letterboxd URI,Rating\n2020-01-01,Film 3,1953,x,5\n"
        "2020-01-01,Film 8,1959,x,0.5\n2020-01-01,Unheard Of,2001,x,3\n2020-01-01,Lost,1959,x,\n",
        "Const,Your Rating,Date Rated,Title,Original Title,IMDb Rating,Year,Release Date\n"
        "t1,10,,Film 3,x,7.1,1953,x\nt2,1,,Film 8,x,7.1,1958,x\nt3,5,,Unheard Of,x,7.1,2001,x\n",
        "title;year;rating\nFilm 3;1953;10\nFilm 8;;1\nUnheard Of;2001;4\n",
    ],
)
def test_exported_ratings_are_rescaled_to_dataset_scale(export, trained):
    Path("export.csv").write_text(export)
    assert (
        "Unheard Of (2001)" in run_cli(trained, "recommend", "--ratings-file", "export.csv").stderr
    )
    assert trained.recommend_for("export.csv").equals(trained.recommend_for({3: 5, 8: 0.5}))


def collect_results(db, user, run_id, predicts_ratings):
    recommendations = db.recommend(user, run=run_id)
    predicted = db.predict(user, 30, run=run_id).prediction[0] if predicts_ratings else None
    return (
        list(recommendations.item_id),
        list(recommendations.is_fallback),
        list(recommendations.score.round(5)),
        predicted,
    )


@pytest.mark.slow
def test_items_unknown_to_run_do_not_change_results(trained, run_ids):
    def collect_all_results():
        return [
            collect_results(trained, user, run_id, MODELS[name].predicts_ratings)
            for name, run_id in run_ids.items()
            for user in (1, 2)
        ]

    trained.ingest(build_frame((2, 45, 5, 1_700_000_000)), append=True)
    before = collect_all_results()
    unknown_item_ratings = build_frame((1, "new", 5, 1_700_000_001), (2, "new", 1, 1_700_000_001))
    trained.ingest(unknown_item_ratings, append=True)
    trained.ingest(unknown_item_ratings.assign(item="newer", rating=0), append=True, unrated=0)
    assert collect_all_results() == before


@dataclass(frozen=True, kw_only=True)
class ClickSVD(recsql.RankingModel):
    name = "click-svd"

    unit: float = recsql.option(1.0, "The scale of the scores.", 0, 1e6)

    def fit(self, ratings, context):
        clicks = ratings.matrix(np.ones(len(ratings))).toarray()
        items = np.linalg.svd(clicks, full_matrices=False)[2][:4].T
        return recsql.FactorScorer(self.unit * clicks @ items, items)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [0.001, 1000])
def test_ranking_model_scores_new_user_like_identical_stored_user(unit, db):
    db.train(ClickSVD(unit=unit), all=True)
    history = generate_ratings().query("user == 7")
    expected = pytest.approx(get_scores_by_item(db.recommend(7)), abs=0.01 * unit)
    assert (
        get_scores_by_item(db.recommend_for(dict(zip(history.item, history.rating, strict=True))))
        == expected
    )
    db.ingest(history.assign(user="twin"), append=True)
    assert get_scores_by_item(db.recommend("twin")) == expected


@pytest.mark.slow
def test_popular_scores_new_users_by_item_counts(db):
    db.train("popular", all=True)
    counts = dict(fetch_rows(db, "select item_id, n_ratings from items"))
    db.ingest(build_frame(("new", 3, 5, 1)), append=True)
    for recommendations in (db.recommend("new"), db.recommend_for({3: 5})):
        assert list(recommendations.score) == [counts[item] for item in recommendations.item_id]
        assert not recommendations.is_fallback.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ratings", "n_scored"),
    [
        ("user-knn", {"3": 5, "8": 5}, 0),
        ("ease", {"lonely": 5}, 0),
        ("biased-mf", {"late": 5}, 0),
        ("biased-mf", {"3": 5, "8": 1}, 44),
    ],
)
def test_fallbacks_match_for_anonymous_and_stored_user(name, ratings, n_scored, db):
    db.ingest(build_frame(("hermit", "lonely", 4, 1)), append=True)
    db.train(recsql.EASE(max_items=45) if name == "ease" else name, all=True)
    db.ingest(build_frame((1, "late", 4, 1), (2, "later", 4, 1)), append=True)
    anonymous_list = db.recommend_for(ratings, n=100)
    flags = [f"--rate={item}={rating}" for item, rating in ratings.items()]
    assert "fallback" in run_cli(db, "recommend", *flags, "-n", 100).stderr
    db.ingest(build_frame(*(("new", *pair, 1) for pair in ratings.items())), append=True)
    stored_list = db.recommend("new", n=100)
    assert list(anonymous_list.is_fallback) == [False] * n_scored + [True] * (
        48 - len(ratings) - n_scored
    )
    assert list(anonymous_list.is_fallback) == list(stored_list.is_fallback)
    assert list(anonymous_list.item_id) == list(stored_list.item_id)
    assert list(anonymous_list.score) == pytest.approx(list(stored_list.score), abs=1e-4)


@pytest.mark.slow
def test_user_knn_flags_fallbacks_for_user_without_neighbors(empty):
    empty.ingest(ROOT / "tests/inputs/constant-rater.csv")
    empty.train("user-knn", all=True)
    unrated = "items anti join (from ratings where user_id = 'fan') using (item_id)"
    counts = fetch_rows(empty, f"select n_ratings, true from {unrated} order by 1 desc limit 10")
    for source in ("recommend('fan')", "recommendations where user_id = 'fan'"):
        assert fetch_rows(empty, f"select score, is_fallback from {source} order by rank") == counts
    assert fetch_rows(empty, "select distinct user_id from recommendations where is_fallback") == [
        ("fan",)
    ]
    assert not fetch_rows(empty, "from recommendations join ratings using (user_id, item_id)")


@pytest.mark.parametrize("name", ["ease", "implicit-als"])
def test_anonymous_ratings_ignore_dates_and_order(name, trained, run_ids):
    expected = trained.recommend_for(USER_RATINGS, run=run_ids[name])
    for order in (list(USER_RATINGS), list(USER_RATINGS)[::-1]):
        lines = [
            f"Film {item},{USER_RATINGS[item]},202{index}-01-01" for index, item in enumerate(order)
        ]
        Path("mine.csv").write_text("\n".join(["title,rating,date", *lines]))
        for source in ("mine.csv", {item: USER_RATINGS[item] for item in order}):
            assert trained.recommend_for(source, run=run_ids[name]).equals(expected)


@pytest.mark.slow
def test_anonymous_rating_has_median_event_weight(empty):
    empty.ingest(generate_ratings().drop(columns="rating").assign(quantity=12), implicit=True)
    empty.train("ease", all=True)
    basket = empty.recommend_for(["3"])
    assert not basket.is_fallback.any()
    assert empty.recommend_for({"3": 5}).equals(basket)
