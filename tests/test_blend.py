"""Blend's kernels against reference implementations, and its recommendation quality."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import fetch_rows, run_cli, run_cli_json
from scipy import sparse

import recsql
from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.kernels.compiler import compile_kernel
from recsql.kernels.quickselect import pack_sort_key, partition_largest, unpack_index
from recsql.models.base import FitContext
from recsql.models.blend import (
    content_vectors,
    item_features,
    item_graph,
    item_graph_kernels,
    ranker,
    validation,
)
from recsql.models.blend.training_examples import TrainingExamples
from recsql.models.scorers.top_k import TopKRequest
from recsql.splitting.validation import ValidationSplitter

N_GENRES = 12
ITEMS_PER_GENRE = 25


def generate_genre_events(n_users=900, seed=0):
    """Return events and titles. Users choose from two genres, often in sequence. Ids are random."""
    rng = np.random.default_rng(seed)
    events = []
    ids = np.random.default_rng(0).permutation(N_GENRES * ITEMS_PER_GENRE)
    for user in range(n_users):
        genres = rng.choice(N_GENRES, 2, replace=False)
        item = None
        for day in np.sort(rng.choice(300, rng.integers(4, 14), replace=False)):
            if item is None or rng.random() < 0.5:
                item = rng.choice(genres) * ITEMS_PER_GENRE + rng.integers(ITEMS_PER_GENRE)
            else:
                item = item // ITEMS_PER_GENRE * ITEMS_PER_GENRE + (item + 1) % ITEMS_PER_GENRE
            events.append((user, ids[item], 1_600_000_000 + 86_400 * day))
    titles = pd.DataFrame(
        {"item": ids, "genres": [f"t{index // ITEMS_PER_GENRE}" for index in range(len(ids))]}
    )
    return pd.DataFrame(events, columns=["user", "item", "time"]), titles


def to_interactions(events, n_items=N_GENRES * ITEMS_PER_GENRE):
    events = events.drop_duplicates()
    users, items, times = (events[name].to_numpy() for name in ("user", "item", "time"))
    ones = np.ones(len(events))
    shape = (users.max() + 1, n_items)
    return Interactions.from_rows(users, items, ones, shape, times, ones, keep_log=True)


@compile_kernel
def select_largest(values, n):
    keys = np.array([pack_sort_key(values[index], index) for index in range(len(values))])
    return [unpack_index(key) for key in keys[: partition_largest(keys, len(keys), n)]]


@pytest.mark.parametrize("n", [1, 7, 99, 100, 500])
def test_partition_largest_matches_stable_sort(n):
    values = np.random.default_rng(n).integers(-9, 9, 100) / 4
    assert sorted(select_largest(values, n)) == sorted(np.argsort(-values, kind="stable")[:n])


def test_edge_weights_match_dense_reference():
    rng = np.random.default_rng(0)
    n_items = 20
    events = pd.DataFrame(
        rng.integers(0, [30, n_items, 9], (200, 3)), columns=["user", "item", "time"]
    )
    interactions = to_interactions(events, n_items)
    interactions = replace(
        interactions, genres=sparse.csr_array(1.0 * (rng.random((n_items, 4)) < 0.5))
    )
    edges = item_graph.build_edges(interactions, 100, rng)
    actual_codes = np.zeros((n_items, n_items, 8))
    actual_codes[np.repeat(np.arange(n_items), np.diff(edges.starts)), edges.targets] = edges.codes

    user_item_matrix = interactions.matrix().toarray()
    sequence_events = events.drop_duplicates()
    history_lengths = np.maximum(user_item_matrix.sum(axis=1), 1)
    counts = [
        user_item_matrix.T @ (user_item_matrix / np.sqrt(history_lengths)[:, None]),
        *np.zeros((3, n_items, n_items)),
    ]
    sequence_events = sequence_events[sequence_events.groupby("user").time.transform("nunique") > 1]
    for _, user_events in sequence_events.groupby("user"):
        steps = user_events.time.rank(method="dense").to_numpy()
        weights = user_events.groupby("time").item.transform("size").to_numpy() ** -0.25
        gaps = steps - steps[:, None]
        pair_weights = np.outer(weights, weights)
        decays = [(gaps > 0) * 0.5 ** ((gaps - 1) / half_life) for half_life in (1, 5)]
        decays.append((gaps == 0) + (gaps < 0) * 0.5 ** ((-gaps - 1) / 1.5))
        for type_counts, decay in zip(counts[1:], decays, strict=True):
            np.add.at(type_counts, np.ix_(user_events.item, user_events.item), pair_weights * decay)
    magnitudes = (
        user_item_matrix.sum(axis=1) @ history_lengths**-0.5 / user_item_matrix.sum(),
        2,
        4,
        4,
    )
    for edge_type, type_counts in enumerate(counts):
        popularity = 1 + (
            np.bincount(sequence_events.item, minlength=n_items)
            if edge_type
            else user_item_matrix.sum(axis=0)
        )
        mean_popularity = popularity @ popularity / popularity.sum()
        factor = popularity / mean_popularity
        counts[edge_type] = (
            type_counts
            / np.outer(factor**0.5, factor**0.3)
            / mean_popularity
            / magnitudes[edge_type]
        )
    vectors = content_vectors.build_vectors(interactions).toarray()
    counts.append(vectors @ vectors.T)
    for matrix in counts:
        np.fill_diagonal(matrix, 0)
    max_weights = [np.maximum(matrix.max(axis=1, keepdims=True), 1e-20) for matrix in counts]
    walk = sum(
        factor * matrix / top_source
        for factor, matrix, top_source in zip([1, 1, 1, 1, 0.3], counts, max_weights, strict=True)
    )
    walk /= walk.sum(axis=1, keepdims=True)
    expected = dict(enumerate(counts))
    expected |= {
        item_graph_kernels.HOPS: walk @ walk,
        item_graph_kernels.PROFILE: walk @ vectors @ vectors.T,
    }
    for edge_type, weights in expected.items():
        codes = 127 * np.cbrt(np.minimum(weights, 1)) * (1 - np.eye(n_items))
        np.testing.assert_allclose(
            actual_codes[:, :, edge_type], codes, atol=0.51, err_msg=str(edge_type)
        )


def test_ranker_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in (5, (5, 3), 3, 3)]
    targets = 1.0 * (rng.random((4, 6)) < 0.4)
    batch = TrainingExamples(rng.normal(size=(4, 6, 5)), targets, rng.random((4, 6)))
    loss, gradients = ranker.compute_loss_and_gradients(weights, batch)
    for weight, gradient in zip(weights, gradients, strict=True):
        for index in np.ndindex(weight.shape):
            weight[index] += 1e-6
            slope = (ranker.compute_loss_and_gradients(weights, batch)[0] - loss) / 1e-6
            weight[index] -= 1e-6
            assert gradient[index] == pytest.approx(slope, abs=1e-4)


@pytest.mark.parametrize("method", ["per-user", "leave-last", "global-time"])
def test_validation_holdout_matches_split_method(method, events):
    events.split(method=method)
    interactions = to_interactions(
        events.sql(
            "select user_id::int as user, item_id::int as item, "
            "epoch(happened_at)::bigint as time from event_history"
        )
    )
    is_held_out = ValidationSplitter(events._file, {"method": method}, 0).hold_out(interactions)
    inputs, _ = validation.split_inputs_and_targets(
        interactions, is_held_out, np.zeros(interactions.n_items, bool)
    )
    training_pairs = fetch_rows(events, "select user_id::int, item_id::int from train")
    assert set(zip(inputs.users, inputs.items, strict=True)) == set(training_pairs)


@pytest.fixture(scope="module")
def fitted_blend(tmp_path_factory):
    interactions = to_interactions(generate_genre_events()[0])
    model = recsql.Blend()
    database_file = recsql.Database(tmp_path_factory.mktemp("blend") / "unused.duckdb")._file
    select_holdout = ValidationSplitter(database_file, {"method": "leave-last"}, 0).hold_out
    return interactions, model.fit(
        interactions, FitContext(model, np.random.default_rng(0), select_holdout)
    )


@pytest.mark.slow
def test_top_k_matches_exhaustive_scoring(fitted_blend):
    interactions, scorer = fitted_blend
    users = Users.from_training(interactions)[slice(0, 50)]
    scores = np.where(
        users.histories.matrix().toarray(),
        -np.inf,
        scorer.score(users, np.arange(interactions.n_items)),
    )
    lists = scorer.select_top_k(
        users, TopKRequest(5, np.ones(interactions.n_items, np.int8), users.histories)
    )
    np.testing.assert_allclose(lists.scores, -np.sort(-scores)[:, :5], atol=1e-4)


@pytest.mark.slow
def test_removing_top_contributor_lowers_score_most(fitted_blend):
    interactions, scorer = fitted_blend
    events = generate_genre_events()[0]
    rng = np.random.default_rng(0)
    all_users = Users.from_training(interactions)
    is_lower = []
    top_items = scorer.select_top_k(
        all_users, TopKRequest(1, np.ones(interactions.n_items, np.int8), interactions)
    ).items
    for user in range(100):
        explanation = scorer.explain_score(all_users[slice(user, user + 1)], top_items[user, 0])
        top_source = explanation.items[explanation.contributions.argmax()]
        user_events = events[events.user == user]
        random_source = rng.choice(user_events.item[user_events.item != top_source])
        ablated_scores = [
            scorer.score(
                Users.from_histories(
                    to_interactions(user_events[user_events.item != item].assign(user=0))
                ),
                top_items[user],
            )
            for item in (top_source, random_source)
        ]
        is_lower.append(ablated_scores[0] < ablated_scores[1])
    assert np.mean(is_lower) > 0.8


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A database in which a tenth of the catalog has no events."""
    events, titles = generate_genre_events()
    db = recsql.Database(tmp_path_factory.mktemp("shop") / "shop.duckdb")
    db.run(
        events[events.item % 10 > 0],
        titles,
        implicit=True,
        repeats=False,
        models="popular,ease,blend",
    )
    return db, events, titles.set_index("item").genres


@pytest.mark.slow
def test_blend_beats_baselines_and_serves_stored_lists(shop):
    db, *_ = shop
    leaderboard = db.runs().dropna(subset="split").set_index("model")
    assert (leaderboard.ndcg_gap_low[["popular", "ease"]] > 0).all()
    for user in ("1", "2", "3"):
        stored_list = db.sql(
            "from recommendations where run_id = 4 and user_id = ? order by rank", [user]
        )
        live_list = db.recommend(user)
        assert list(live_list.item_id) == list(stored_list.item_id)
        assert list(live_list.score) == pytest.approx(list(stored_list.score), abs=1e-3)
        explanation = db.explain(user, live_list.item_id[0], n=999)
        assert explanation.contribution.sum() + explanation.base[0] == pytest.approx(
            live_list.score[0], abs=1e-3
        )
        assert live_list.because[0] == explanation.item_id[0]


@pytest.mark.slow
def test_new_split_does_not_change_production_lists(empty):
    def fetch_lists(run_id=None):
        query = (
            "select user_id, item_id from recommendations where run_id = ? order by user_id, rank"
        )
        return fetch_rows(
            empty, query, [run_id or fetch_rows(empty, "select max(run_id) from runs")[0][0]]
        )

    empty.ingest(generate_genre_events(300)[0], implicit=True)
    default_lists = fetch_lists(empty.train("blend", all=True).run_id)
    empty.split(method="leave-last")
    empty.deploy(empty.train("blend").run_id)
    empty.refresh()
    leave_last_lists = fetch_lists()
    assert leave_last_lists != default_lists
    empty.split(method="kfold")
    empty.refresh()
    assert fetch_lists() == leave_last_lists
    assert fetch_lists(empty.train("blend", all=True).run_id) == default_lists


def test_refit_uses_validation_method_of_split(shop):
    db, *_ = shop
    query = """select options ->> '$."validation split".method' from _store.runs where run_id = 4"""
    assert fetch_rows(db, query) == [("global-time",)]


@pytest.mark.slow
def test_explanations_match_for_anonymous_and_stored_user(shop):
    db, events, _ = shop
    items = events.item[events.item % 10 > 0].head(3).astype(str)
    anonymous_list = db.recommend_for(dict.fromkeys(items, 1))
    db.ingest(pd.DataFrame({"user": "new", "item": items, "time": 1_700_000_000}), append=True)
    stored_list = db.recommend("new")
    db.drop(ingest=fetch_rows(db, "select max(batch) from ingests")[0][0])
    assert list(anonymous_list.because) == list(stored_list.because)


@pytest.mark.slow
def test_new_item_is_recommended_by_genre(shop):
    db, events, genres = shop
    for user in range(5):
        recommendations = db.recommend(user, n=999)
        new_items = recommendations[recommendations.item_id.astype(int) % 10 == 0]
        assert not new_items.is_fallback.any()
        assert genres[int(new_items.item_id.iloc[0])] in set(
            genres[events.item[events.user == user]]
        )
    similar = db.similar(10, n=5)
    assert not similar.is_fallback.any()
    assert set(genres[similar.item_id.astype(int)]) == {genres[10]}


@pytest.mark.slow
def test_tied_candidates_match_sql_for_any_list_length(empty, monkeypatch):
    compute_item_features = item_features.compute_item_features

    def compute_extended_features(*arguments):
        side, names = compute_item_features(*arguments)
        vectors = np.insert(side.vectors, 0, 7, axis=1)
        return replace(side, vectors=vectors), ["item.launch_time", *names]

    monkeypatch.setattr(item_features, "compute_item_features", compute_extended_features)
    # Item 0's edges all tie, and appending gives the smaller ids the larger keys. Item 200 has one
    # edge, so its candidates are padded.
    first_pairs = [(item, pair_item) for item in range(51, 101) for pair_item in (0, item)]
    appended_pairs = [(item, pair_item) for item in range(1, 51) for pair_item in (0, item)]
    appended_pairs += [(0, 0), (200, 200), (201, 200), (201, 201)]
    appended_pairs += [(user, item) for user in range(300, 304) for item in range(300, 345)]
    for pairs in (first_pairs, appended_pairs):
        events = pd.DataFrame(pairs, columns=["user", "item"]).assign(time=1_600_000_000)
        empty.ingest(events, implicit=True, append=pairs is appended_pairs)
    empty.train("blend", all=True, candidates=40, min_support=1)
    for user in (0, 200):
        full_list = list(empty.recommend_for([user], n=40).item_id)
        assert len(full_list) == 40
        for n in (3, 35, 40):
            assert list(empty.recommend_for([user], n=n).item_id) == full_list[:n]
            sql_list = empty.sql("from recommend(?, ?) where not is_fallback", [user, n])
            assert list(sql_list.item_id) == full_list[:n]


@pytest.mark.slow
def test_unknown_user_gets_currently_popular_items(empty):
    old_events, recent_events = (
        [(user, item, 1_600_000_000 + offset_seconds) for user in range(n)]
        for item, n, offset_seconds in (("old", 50, 0), ("new", 20, 10**6))
    )
    empty.ingest(
        pd.DataFrame(old_events + recent_events, columns=["user", "item", "time"]), implicit=True
    )
    assert "fixed weights" in run_cli(empty, "train", "blend", "--all").stderr
    recommendations = run_cli_json(empty, "recommend", "nobody")
    assert [(row["item_id"], row["is_fallback"]) for row in recommendations] == [
        ("new", True),
        ("old", True),
    ]


@pytest.mark.parametrize(("name", "min_ndcg"), [("ml-latest-small", 0.151), ("ml-100k", 0.208)])
def test_ndcg_on_movielens(name, min_ndcg, public_data, empty):
    empty.ingest(public_data / name)
    empty.split(no_filter=True)
    assert empty.train("blend").metrics["ndcg_liked_at_10"] >= min_ndcg


def test_ndcg_on_online_retail(public_data, empty):
    directory = public_data / "online-retail"
    empty.ingest(
        directory / "transactions.csv.gz", directory / "products.csv", implicit=True, repeats=True
    )
    empty.split(method="leave-last")
    assert empty.train("blend").metrics["ndcg_at_10"] >= 0.305


def test_ndcg_on_amazon_beauty(public_data, empty):
    directory = public_data / "beauty"
    empty.ingest(
        directory / "events.csv", directory / "items.csv", implicit=True, time_column="order"
    )
    empty.split(method="leave-last")
    assert empty.train("blend").metrics["ndcg_at_10"] >= 0.074
