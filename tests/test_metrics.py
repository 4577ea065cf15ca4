"""Compares the SQL metrics with independent implementations."""

import numpy as np
import pytest
import pytrec_eval
from helpers import (
    build_frame,
    create_split_database,
    fetch_rows,
    generate_events,
    generate_ratings,
)
from scipy import stats

import recsql
from recsql.models import MODELS


def compute_ndcg(ranked_items, relevant_items):
    ideal_dcg = sum(1 / np.log2(index + 2) for index in range(min(10, len(relevant_items))))
    return (
        sum(
            1 / np.log2(index + 2)
            for index, item in enumerate(ranked_items)
            if item in relevant_items
        )
        / ideal_dcg
    )


def compute_user_ndcgs(db, run_id):
    lists = (
        db.sql(f"from recommendations where run_id = {run_id} order by rank")
        .groupby("user_id")
        .item_id.agg(list)
    )
    test_items = db.sql("from test_filtered").groupby("user_id").item_id.agg(set)
    return np.array(
        [compute_ndcg(lists.get(user, []), items) for user, items in test_items.items()]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "split", [{}, {"method": "global-time", "test_fraction": 0.85, "no_filter": True}]
)
@pytest.mark.parametrize("name", MODELS)
def test_sql_metrics_match_pandas_reference(name, split, db):
    db.split(**split)
    run = db.train(name)
    train = db.sql("from train_filtered")
    test = db.sql("from test_filtered")
    lists = db.sql("from recommendations order by rank").groupby("user_id").item_id.agg(list)
    liked_ratings = test[test.rating >= test.user_id.map(train.groupby("user_id").rating.mean())]
    hit_count = sum(
        item in lists[user] for user, item in zip(test.user_id, test.item_id, strict=True)
    )
    expected = {
        "n_test": len(test),
        "precision_at_10": hit_count / 10 / test.user_id.nunique(),
        "recall_at_10": hit_count / len(test),
        "ndcg_at_10": compute_user_ndcgs(db, run.run_id).mean(),
        "ndcg_liked_at_10": np.mean(
            [
                compute_ndcg(lists[user], set(user_rows.item_id))
                for user, user_rows in liked_ratings.groupby("user_id")
            ]
        ),
        "coverage_at_10": train.item_id.drop_duplicates().isin(lists.explode()).mean(),
    }
    if MODELS[name].predicts_ratings:
        predictions = test.merge(db.sql("from predictions"), validate="1:1")
        errors = predictions.prediction - predictions.rating
        is_known = predictions.user_id.isin(train.user_id)
        if not MODELS[name].scores_new_items:
            is_known &= predictions.item_id.isin(train.item_id)
        assert (predictions.is_fallback == ~is_known).all()
        expected |= {
            "mae": errors.abs().mean(),
            "rmse": (errors**2).mean() ** 0.5,
            "mae_per_user": errors.abs().groupby(predictions.user_id).mean().mean(),
            "rmse_per_user": ((errors**2).groupby(predictions.user_id).mean() ** 0.5).mean(),
            "mae_of_mean": (test.rating - train.rating.mean()).abs().mean(),
        }
    stored_metrics = dict(fetch_rows(db, "select metric, value from metrics"))
    assert stored_metrics == run.metrics
    assert {name: stored_metrics[name] for name in expected} == pytest.approx(expected)


def create_explicit_split(db, ratings, test_ratings, **options):
    db.ingest(build_frame(*ratings, *test_ratings), **options)
    build_frame(*test_ratings).to_csv("listed.csv", index=False)
    db.split(test_file="listed.csv", no_filter=True)


@pytest.mark.slow
def test_one_hit_gives_precision_of_one_tenth(empty):
    create_explicit_split(
        empty, [("a", 0, 3), *(("b", item, 3) for item in range(1, 11))], [("a", 4, 3)]
    )
    metrics = empty.train("popular").metrics
    assert (metrics["precision_at_10"], metrics["recall_at_10"]) == (0.1, 1)


@pytest.mark.slow
def test_user_without_list_counts_as_miss(empty):
    create_explicit_split(
        empty, [("a", 1, 3), ("b", 1, 3), ("b", 2, 3)], [("a", 2, 3), ("b", "cold", 3)]
    )
    metrics = empty.train("popular").metrics
    assert (metrics["recall_at_10"], metrics["ndcg_at_10"]) == (0.5, 0.5)


@pytest.mark.slow
def test_short_top_n_does_not_change_metrics_at_10(db):
    short_run = db.train("ease", top_n=3)
    default_run = db.train("ease")
    assert short_run.metrics == default_run.metrics
    assert fetch_rows(db, "select max(rank) from recommendations group by run_id order by 1") == [
        (3,),
        (10,),
    ]
    assert "ndcg_at_10" not in db.train("ease", top_n=0).metrics


def test_gap_intervals_match_t_test_and_bootstrap(trained, run_ids):
    leaderboard = trained.runs().set_index("run_id")
    run_id = run_ids["mf"]
    best_run_id = leaderboard.ndcg_at_10.idxmax()
    interval = stats.ttest_rel(
        compute_user_ndcgs(trained, best_run_id), compute_user_ndcgs(trained, run_id)
    ).confidence_interval()
    assert (leaderboard.ndcg_gap_low[run_id], leaderboard.ndcg_gap_high[run_id]) == pytest.approx(
        interval, abs=1e-4
    )
    assert (leaderboard.ndcg_gap_low[best_run_id], leaderboard.ndcg_gap_high[best_run_id]) == (0, 0)

    query = "select count(*), sum((prediction - rating) ** 2) from predictions where run_id = ?"
    baseline_errors, best_errors = (
        np.array(
            fetch_rows(
                trained, query + " group by user_id order by user_id", [int(compared_run_id)]
            )
        )
        for compared_run_id in (run_ids["baseline"], leaderboard.rmse.idxmin())
    )
    resample_indices = np.random.default_rng(0).integers(
        len(baseline_errors), size=(4000, len(baseline_errors))
    )
    baseline_errors, best_errors = (
        np.sqrt(sums[resample_indices, 1].sum(1) / sums[resample_indices, 0].sum(1))
        for sums in (baseline_errors, best_errors)
    )
    lower_bound, upper_bound = leaderboard.loc[
        run_ids["baseline"], ["rmse_gap_low", "rmse_gap_high"]
    ]
    assert (lower_bound, upper_bound) == pytest.approx(
        np.quantile(baseline_errors - best_errors, [0.025, 0.975]),
        abs=0.06 * (upper_bound - lower_bound),
    )


@pytest.mark.slow
def test_bayes_uncertainty_is_calibrated(empty):
    db = create_split_database(empty.path, generate_ratings(600, 100, max_ratings=60))
    db.train(recsql.Bayes())
    (interval_coverage,) = fetch_rows(
        db, "select avg((abs(prediction - rating) < 1.96 * sd)::int) from predictions"
    )[0]
    assert 0.92 < interval_coverage < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [False, True])
def test_list_metrics_match_trec_eval_at_each_cutoff(repeats, empty):
    empty.ingest(generate_events(), implicit=True, repeats=repeats)
    empty.split()
    metrics = empty.train("ease", at=[1, 20], top_n=20).metrics
    relevance = {}
    lists = {}
    for user, item in fetch_rows(empty, "select user_id, item_id from test_filtered"):
        relevance.setdefault(user, {})[item] = 1
    for user, item, rank in fetch_rows(empty, "select user_id, item_id, rank from recommendations"):
        lists.setdefault(user, {})[item] = -rank
    names = {"precision": "P", "recall_per_user": "recall", "ndcg": "ndcg_cut", "map": "map_cut"}
    for cutoff in (1, 10, 20):
        trec_names = {
            name: f"{trec_name}_{cutoff}"
            for name, trec_name in (names | {"hit_rate": "success"}).items()
        }
        trec_names["mrr"] = "recip_rank"
        top_lists = {
            user: {item: rank for item, rank in user_list.items() if -rank <= cutoff}
            for user, user_list in lists.items()
        }
        scores = pytrec_eval.RelevanceEvaluator(relevance, set(trec_names.values())).evaluate(
            top_lists
        )
        for name, trec_name in trec_names.items():
            expected = sum(user_scores[trec_name] for user_scores in scores.values()) / len(
                relevance
            )
            assert metrics[f"{name}_at_{cutoff}"] == pytest.approx(expected)
    has_repeats = bool(fetch_rows(empty, "from test_filtered join train using (user_id, item_id)"))
    assert has_repeats == repeats
