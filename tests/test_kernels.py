"""Compares each compiled kernel with a slow reference implementation."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import generate_ratings
from numpy import float32
from scipy import stats

import recsql
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.data.users import Users
from recsql.kernels.recency import argsort_oldest_first, compute_recency_ranks
from recsql.kernels.simd import create_unroll_tuple, pad_matrix
from recsql.kernels.threads import map_prefetched, use_thread_pool
from recsql.models import biased_mf, implicit_als, mf, rating_sampler
from recsql.models.base import FitContext
from recsql.models.bayes import gibbs_kernels
from recsql.models.bayes.low_rank import LowRankSum
from recsql.models.blend.network import apply_asinh
from recsql.models.scorers.factors import FactorScorer
from recsql.models.scorers.top_k import TopKRequest, fill_lists

LEARNING_RATE = 0.02
REGULARIZATION = 0.1


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def to_interactions(frame):
    _, users = np.unique(frame.user, return_inverse=True)
    _, items = np.unique(frame.item, return_inverse=True)
    shape = (users.max() + 1, items.max() + 1)
    return Interactions.from_rows(
        users, items, frame.rating.to_numpy(), shape, frame.time.to_numpy()
    )


def to_dense_matrix(ratings):
    matrix = np.full((ratings.n_users, ratings.n_items), np.nan)
    matrix[ratings.users, ratings.items] = ratings.values
    return matrix


def fit_model(model, ratings):
    model = model.resolve_options(ratings, 10**9)
    return model.fit(ratings, FitContext(model, np.random.default_rng(0)))


def apply_reference_step(user_vector, item_vector, error):
    """Apply the SGD update rule to both vectors in place."""
    user_step = LEARNING_RATE * (error * item_vector - REGULARIZATION * user_vector)
    item_step = LEARNING_RATE * (error * user_vector - REGULARIZATION * item_vector)
    user_vector += user_step
    item_vector += item_step


def test_recency_ranks_count_later_timestamps(rng):
    starts = np.array([0, 1, 1, 50, 700])
    timestamps = rng.integers(0, 30, 700)
    expected = [
        sum(timestamps[start:end] > timestamps[row])
        for start, end in pairwise(starts)
        for row in range(start, end)
    ]
    ranks = compute_recency_ranks(starts, timestamps)
    assert ranks.tolist() == expected
    order = argsort_oldest_first(starts, ranks)
    users = np.repeat(range(4), np.diff(starts))
    assert sorted(order) == list(range(700))
    sort_keys = list(zip(users[order], timestamps[order], strict=True))
    assert sort_keys == sorted(sort_keys)


def test_mf_steps_match_update_rule(rng):
    user_vectors = rng.random((6, 20)) / 3
    item_vectors = rng.random((7, 20)) / 3
    samples = (
        rng.integers(6, size=200),
        rng.integers(7, size=200, dtype=np.int32),
        rng.random(200, float32),
    )
    actual_vectors = (pad_matrix(user_vectors), pad_matrix(item_vectors))
    actual_loss = mf.run_sgd_steps(
        *actual_vectors, samples, float32(LEARNING_RATE), float32(REGULARIZATION)
    )
    expected_loss = 0
    for user, item, rating in zip(*samples, strict=True):
        user_vector = user_vectors[user]
        item_vector = item_vectors[item]
        error = rating - user_vector @ item_vector
        squared_norms = user_vector @ user_vector + item_vector @ item_vector
        expected_loss += error**2 + REGULARIZATION * squared_norms
        apply_reference_step(user_vector, item_vector, error)
    assert actual_loss == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(
        np.vstack(actual_vectors)[:, :20], np.vstack([user_vectors, item_vectors]), atol=1e-5
    )


@pytest.mark.parametrize("thread_count", [1, 2])
def test_rating_sampler_samples_user_then_rating(thread_count, rng):
    ratings = to_interactions(generate_ratings().sample(100, random_state=0))
    assert ratings.user_counts.min() == 1
    sampler = rating_sampler.RatingSampler(ratings, np.random.default_rng(0))
    batch_sizes = [501, 1, 300]
    with use_thread_pool(thread_count):
        batches = list(map_prefetched(sampler.draw_samples, batch_sizes))
    for batch_size, samples in zip(batch_sizes, batches, strict=True):
        users = rng.integers(ratings.n_users, size=batch_size)
        rows = ratings.starts[users] + rng.integers(ratings.user_counts[users])
        np.testing.assert_array_equal(samples, [users, ratings.items[rows], ratings.values[rows]])


def test_rating_sampler_rejects_biased_random_word():
    users = np.zeros(2, np.uint32)
    row_indices = np.zeros(2, np.int64)
    random_words = np.array([0, 2**31], np.uint32)
    assert rating_sampler._sample_rows(users, np.array([10, 13]), random_words, row_indices) == 1
    assert row_indices[0] == 11


def test_blocks_partition_ratings_with_disjoint_diagonals(rng):
    ratings = to_interactions(generate_ratings(400))
    item_positions, blocks = biased_mf.partition_ratings(ratings, 4, rng)
    matrix = np.full((ratings.n_users, ratings.n_items), np.nan)
    matrix[blocks.users, blocks.items] = blocks.values * ratings.spread + ratings.mean
    np.testing.assert_allclose(matrix[:, item_positions], to_dense_matrix(ratings), atol=1e-5)
    block_indices = np.repeat(np.arange(16), np.diff(blocks.starts))
    assert len(set(zip(blocks.users, block_indices // 4, strict=True))) == ratings.n_users
    assert len(set(zip(blocks.items, block_indices % 4, strict=True))) == ratings.n_items


def test_biased_mf_steps_match_update_rule(rng):
    ratings = to_interactions(generate_ratings())
    _, blocks = biased_mf.partition_ratings(ratings, 1, rng)
    user_vectors = rng.normal(0, 0.1, (ratings.n_users, 40))
    item_vectors = rng.normal(0, 0.1, (ratings.n_items, 40))
    user_bias = rng.random((ratings.n_users, 2))
    item_bias = rng.random((ratings.n_items, 2))
    parameters = (
        pad_matrix(user_vectors),
        pad_matrix(item_vectors),
        user_bias.astype(float32),
        item_bias.astype(float32),
    )
    biased_mf.run_sgd_block(
        parameters,
        tuple(blocks),
        create_unroll_tuple(parameters[0]),
        float32(LEARNING_RATE),
        float32(REGULARIZATION),
        0,
    )
    for user, item, rating in zip(*blocks[1:], strict=True):
        dot_product = user_vectors[user] @ item_vectors[item]
        error = rating - user_bias[user, 0] - item_bias[item, 0] - dot_product
        user_bias[user, 0] += LEARNING_RATE * (error - user_bias[user, 1] * user_bias[user, 0])
        item_bias[item, 0] += LEARNING_RATE * (error - item_bias[item, 1] * item_bias[item, 0])
        apply_reference_step(user_vectors[user], item_vectors[item], error)
    expected_parameters = (user_vectors, item_vectors, user_bias, item_bias)
    for actual, expected in zip(parameters, expected_parameters, strict=True):
        np.testing.assert_allclose(actual[:, : expected.shape[1]], expected, atol=1e-5)


def test_baseline_biases_are_damped_mean_residuals():
    ratings = to_interactions(generate_ratings())
    scorer = recsql.Baseline(regularization=7).fit(ratings)
    residuals = to_dense_matrix(ratings) - ratings.mean
    user_bias = np.nansum(residuals - scorer.item_bias, axis=1) / (ratings.user_counts + 7)
    item_bias = np.nansum(residuals - scorer.user_bias[:, None], axis=0) / (ratings.item_counts + 7)
    np.testing.assert_allclose(scorer.user_bias, user_bias, atol=1e-6)
    np.testing.assert_allclose(scorer.item_bias, item_bias, atol=1e-3)


def compute_reference_similarity(left, right, similarity, min_overlap, shrinkage):
    is_corated = ~np.isnan(left + right)
    overlap = is_corated.sum()
    if similarity == "cosine":
        left = np.nan_to_num(left - np.nanmean(left))
        right = np.nan_to_num(right - np.nanmean(right))
    else:
        left = left[is_corated]
        right = right[is_corated]
    if overlap < max(min_overlap, 1) or min(np.ptp(left), np.ptp(right)) < 1e-9:
        return 0
    # On full centered vectors, which sum to zero, Pearson's r equals the cosine.
    return round(stats.pearsonr(left, right).statistic * overlap / (overlap + shrinkage), 9)


@pytest.mark.parametrize("model_class", [recsql.UserKNN, recsql.ItemKNN])
@pytest.mark.parametrize(
    "option_values", [("cosine", 0, 0), ("cosine", 3, 4), ("pearson", 0, 0), ("pearson", 3, 9)]
)
def test_knn_scores_match_reference(model_class, option_values):
    frame = generate_ratings(25, 20, max_ratings=12)
    frame.loc[frame.user == 1, "rating"] = 3.7
    frame.loc[frame.user == 2, "rating"] = 0
    ratings = to_interactions(frame)
    options = dict(zip(("similarity", "min_overlap", "shrinkage"), option_values, strict=True))
    scorer = fit_model(model_class(neighbors=4, **options), ratings)
    matrix = to_dense_matrix(ratings).T if model_class.by_item else to_dense_matrix(ratings)
    means = np.nanmean(matrix, axis=1)
    expected = np.empty_like(matrix)
    isolated_users = []
    for row_index, row in enumerate(matrix):
        similarities = np.array(
            [compute_reference_similarity(row, other_row, *option_values) for other_row in matrix]
        )
        if not model_class.by_item and not np.delete(similarities, row_index).any():
            isolated_users.append(row_index)
        for column in range(matrix.shape[1]):
            candidates = np.setdiff1d(np.flatnonzero(~np.isnan(matrix[:, column])), [row_index])
            neighbors = candidates[np.argsort(-similarities[candidates], kind="stable")[:4]]
            weighted_sum = similarities[neighbors] @ (matrix[neighbors, column] - means[neighbors])
            weight_sum = abs(similarities[neighbors]).sum() + 1e-8
            expected[row_index, column] = means[row_index] + weighted_sum / weight_sum
    if model_class.by_item:
        expected = expected.T
    user_indices, items = np.indices(expected.shape).reshape(2, -1)
    users = Users.from_training(ratings)
    np.testing.assert_allclose(
        scorer.score_pairs(users, user_indices, items), expected.ravel(), atol=1e-6
    )
    expected[isolated_users] = -np.inf
    np.testing.assert_allclose(scorer.score(users, np.arange(ratings.n_items)), expected, atol=1e-5)


def test_pearson_similarity_is_zero_for_single_common_item():
    ratings = Interactions.from_rows(
        np.array([0, 0, 1, 1]), np.array([0, 1, 0, 2]), [5, 1, 5, 1], (2, 3)
    )
    scorer = fit_model(recsql.UserKNN(similarity="pearson", min_overlap=0, shrinkage=0), ratings)
    users = Users.from_training(ratings)
    assert scorer.compute_neighbor_similarities(users, np.array([0]))[0, 1] == 0


@pytest.mark.parametrize("factors", [0, 2])
@pytest.mark.parametrize("list_length", [1, 7, 500])
def test_top_k_orders_by_tier_score_and_index(list_length, factors, rng):
    ratings = to_interactions(generate_ratings(40, 150, max_ratings=100))
    user_vectors = rng.integers(-2, 3, (ratings.n_users, factors))
    item_vectors = rng.integers(-2, 3, (ratings.n_items, factors))
    item_bias = rng.integers(-2, 3, ratings.n_items)
    tiers = rng.integers(0, 3, ratings.n_items, np.int8)
    scores = user_vectors @ item_vectors.T + item_bias - 20
    scorer = FactorScorer(user_vectors, item_vectors, item_bias=item_bias, intercept=-20)
    request = TopKRequest(list_length, tiers, ratings)
    lists = scorer.select_top_k(Users.from_training(ratings), request)
    for user in range(ratings.n_users):
        candidates = set(np.flatnonzero(tiers)) - set(ratings.items[ratings.get_user_slice(user)])
        expected = sorted(candidates, key=lambda item: (-tiers[item], -scores[user, item], item))
        expected = expected[:list_length]
        assert lists.items[user].tolist() == expected + [-1] * (list_length - len(expected))
        assert lists.scores[user, : len(expected)].tolist() == scores[user, expected].tolist()


def test_asinh_kernel_matches_numpy(rng):
    values = rng.normal(size=(500, 3)) * 10.0 ** rng.integers(-6, 9, (500, 1))
    features = float32([*values, [0, 1, -1]])
    scales = float32([1, 0.5, 20])
    expected = np.arcsinh(features.astype(float) * scales)
    np.testing.assert_allclose(apply_asinh(features, scales), expected, rtol=1e-6, atol=3e-7)


def test_fill_lists_appends_allowed_unseen_items(rng):
    ratings = to_interactions(generate_ratings())
    lists = ScoredLists.create_empty(ratings.n_users, 12)
    order = rng.permutation(ratings.n_items).astype(np.int32)
    lists.items[::2, 0] = order[1]
    is_allowed = rng.random(ratings.n_items) < 0.5
    fill_lists(lists, ScoredLists(order[None], order[None].astype(float32)), is_allowed, ratings)
    for user in range(ratings.n_users):
        expected = [order[1]] if user % 2 == 0 else []
        excluded_items = {*expected, *ratings.items[ratings.get_user_slice(user)]}
        expected += [item for item in order if is_allowed[item] and item not in excluded_items]
        assert lists.items[user].tolist() == (expected + [-1] * 12)[:12]


def test_events_are_aggregated_by_pair(rng):
    columns = ["user", "item", "time"]
    events = pd.DataFrame(rng.integers(0, 9, (300, 3)), columns=columns).drop_duplicates()
    events = events[events.user != 4].assign(weight=lambda frame: rng.random(len(frame)))
    users, items, timestamps, weights = (events[name].to_numpy() for name in events)
    actual = Interactions.from_rows(
        users, items, np.ones(len(events)), (10, 9), timestamps, weights
    )
    pairs = events.groupby(["user", "item"]).agg(
        weight=("weight", "sum"), last_time=("time", "max"), event_count=("time", "size")
    )
    assert list(zip(actual.users, actual.items, strict=True)) == list(pairs.index)
    assert actual.weights == pytest.approx(pairs.weight.to_numpy())
    assert list(actual.occasions) == list(pairs.event_count)
    expected_ranks = pairs.last_time.groupby("user").rank("min", ascending=False) - 1
    assert list(actual.ages) == list(expected_ranks)


@pytest.mark.parametrize("n_users", [30, 400], ids=["dual", "primal"])
def test_ease_weights_match_closed_form(n_users):
    ratings = to_interactions(generate_ratings(n_users, 700, max_ratings=120))
    user_items = 1.0 * ~np.isnan(to_dense_matrix(ratings))
    transitions = np.zeros((ratings.n_items, ratings.n_items))
    for user in range(ratings.n_users):
        items = ratings.items[ratings.get_user_slice(user)]
        ranks = ratings.ages[ratings.get_user_slice(user)]
        rank_gaps = ranks[:, None] - ranks
        is_in_window = (rank_gaps > 0) & (rank_gaps <= 80)
        transitions[np.ix_(items, items)] += np.where(is_in_window, 0.5 ** (rank_gaps / 20), 0)
    gram = user_items.T @ user_items
    inverse = np.linalg.inv(gram + 20 * np.eye(len(gram)))
    unconstrained = inverse @ (gram + 1.5 * transitions)
    expected = unconstrained - inverse * (unconstrained.diagonal() / inverse.diagonal())
    scorer = fit_model(recsql.EASE(regularization=20, sequence=1.5, neighbors=10**4), ratings)
    np.testing.assert_allclose(scorer.weights.toarray(), expected, atol=2e-5)
    scorer = fit_model(recsql.EASE(regularization=20, sequence=1.5, neighbors=5), ratings)
    top_weights = scorer.weights.toarray()
    np.testing.assert_allclose(
        np.sort(abs(top_weights))[:, -5:], np.sort(abs(expected))[:, -5:], atol=2e-5
    )
    assert ((top_weights != 0).sum(axis=1) == 5).all()


def test_conjugate_gradient_converges_to_exact_solution(rng):
    ratings = to_interactions(generate_ratings())
    weights = (ratings.values - 2.2).astype(float32)
    item_vectors = rng.normal(0, 0.3, (ratings.n_items, 20))
    padded_vectors = pad_matrix(item_vectors)
    user_vectors = pad_matrix(np.zeros((ratings.n_users, 20)))
    gram = pad_matrix(padded_vectors.T @ padded_vectors + np.eye(32))
    csr_weights = (ratings.starts, ratings.items.view(np.uint32), weights)
    buffer = pad_matrix(np.zeros((4, 32)))
    implicit_als.run_conjugate_gradient(user_vectors, padded_vectors, gram, csr_weights, buffer, 25)
    signed_weights = ratings.matrix(weights).toarray()
    for user, confidence in enumerate(1 + abs(signed_weights)):
        system = item_vectors.T @ (confidence[:, None] * item_vectors) + np.eye(20)
        right_side = item_vectors.T @ (confidence * (signed_weights[user] > 0))
        expected = np.linalg.solve(system, right_side)
        np.testing.assert_allclose(user_vectors[user, :20], expected, atol=1e-4)


@pytest.mark.parametrize("dimension", [3, 8, 16, 21, 32])
def test_gibbs_vectors_match_conditional_distribution(dimension, rng):
    ratings = to_interactions(generate_ratings(30, 700, max_ratings=200))
    design_matrix = rng.normal(size=(ratings.n_items, dimension))
    precisions = 1 + rng.random(dimension, float32)
    prior_means, normal_samples = rng.standard_normal((2, ratings.n_users, dimension), float32)
    targets = rng.random(len(ratings), float32)
    bias_and_weight = rng.random((ratings.n_items, 2), float32)
    user_weights = rng.random(ratings.n_users, float32)
    vectors = pad_matrix(np.zeros_like(prior_means))
    conditional_means = np.zeros_like(prior_means)
    rows = (ratings.starts, ratings.items.view(np.uint32), targets, user_weights)
    item_factors = (pad_matrix(design_matrix), bias_and_weight)
    buffers = gibbs_kernels.allocate_buffers(dimension)
    prior = (prior_means, precisions)
    gibbs_kernels.sample_vectors(
        vectors, conditional_means, prior, rows, item_factors, normal_samples, buffers
    )
    errors, actual_weights = np.empty((2, len(ratings)), float32)
    gibbs_kernels.compute_errors(vectors, rows, item_factors, errors, actual_weights)
    targets = targets - bias_and_weight[ratings.items, 0]
    weights = user_weights[ratings.users] * bias_and_weight[ratings.items, 1]
    np.testing.assert_allclose(actual_weights, weights)
    for user in range(ratings.n_users):
        row_slice = ratings.get_user_slice(user)
        features = design_matrix[ratings.items[row_slice]]
        system = np.diag(precisions) + features.T @ (weights[row_slice, None] * features)
        right_side = precisions * prior_means[user] + features.T @ (weights * targets)[row_slice]
        mean = np.linalg.solve(system, right_side)
        expected = mean + np.linalg.solve(np.linalg.cholesky(system).T, normal_samples[user])
        np.testing.assert_allclose(vectors[user, :dimension], expected, atol=1e-4)
        np.testing.assert_allclose(conditional_means[user], mean, atol=1e-4)
        expected_errors = targets[row_slice] - features @ vectors[user, :dimension]
        np.testing.assert_allclose(errors[row_slice], expected_errors, atol=1e-4)


def test_gibbs_squared_error_sums_match_matrix_products(rng):
    ratings = to_interactions(generate_ratings())
    csr_errors = (ratings.starts, ratings.items.view(np.uint32), ratings.values.astype(float32))
    user_weights = rng.random(ratings.n_users, float32)
    item_weights = rng.random(ratings.n_items, float32)
    squared_errors = ratings.matrix().toarray() ** 2
    user_sums = gibbs_kernels.sum_squares_by_user(*csr_errors, item_weights)
    assert user_sums == pytest.approx(squared_errors @ item_weights)
    item_sums = gibbs_kernels.sum_squares_by_item(*csr_errors, user_weights, ratings.n_items)
    assert item_sums == pytest.approx(user_weights @ squared_errors)


def test_gibbs_effects_match_conditional_distribution(rng):
    features = to_interactions(generate_ratings(12, 9, max_ratings=8))
    feature_matrix = features.matrix().toarray()
    effects, normal_samples = rng.standard_normal((2, 12, 3), float32)
    vectors = rng.normal(size=(features.n_items, 3))
    vector_precisions, effect_precisions = 1 + rng.random((2, 3), float32)
    actual_effects = effects.copy()
    residuals = pad_matrix(vectors - feature_matrix.T @ effects)
    gibbs_kernels.sample_effects(
        actual_effects,
        (features.starts, features.items.view(np.uint32), features.values.astype(float32)),
        residuals,
        vector_precisions,
        effect_precisions,
        normal_samples,
        pad_matrix(np.zeros((1, 3))),
    )
    for feature, values in enumerate(feature_matrix):
        effects[feature] = 0
        precision = effect_precisions + vector_precisions * (values @ values)
        mean = vector_precisions * (values @ (vectors - feature_matrix.T @ effects)) / precision
        effects[feature] = mean + normal_samples[feature] / np.sqrt(precision)
    np.testing.assert_allclose(actual_effects, effects, atol=1e-3)
    np.testing.assert_allclose(residuals[:, :3], vectors - feature_matrix.T @ effects, atol=1e-3)


@pytest.mark.parametrize(
    "time_steps", [range(9), [0, 0, 1, 2, 2, 2, 3, 4, 4]], ids=["distinct", "tied"]
)
def test_gibbs_temporal_biases_match_conditional_distribution(time_steps, rng):
    observations = rng.standard_normal(9, float32)
    weights = 1 + rng.random(9, float32)
    normal_samples = rng.standard_normal(9, float32)
    biases = np.zeros(9, float32)
    errors = observations.copy()
    time_steps = np.array(time_steps)
    unique_steps = np.unique(time_steps)
    recency_ranks = (time_steps[:, None] < time_steps).sum(axis=1).astype(np.int32)
    squared_sum, innovation_count = gibbs_kernels.sample_temporal_biases(
        biases, errors, (np.array([0, 9]), recency_ranks, weights), 0.8, 0.3, normal_samples
    )
    correlation = 0.8 ** abs(unique_steps[:, None] - unique_steps)
    precision = np.linalg.inv(0.3 * correlation) + np.diag(np.bincount(time_steps, weights))
    mean = np.linalg.solve(precision, np.bincount(time_steps, weights * observations))
    step_samples = normal_samples[np.searchsorted(time_steps, unique_steps, side="right") - 1]
    expected = mean + np.linalg.solve(np.linalg.cholesky(precision).T, step_samples)
    np.testing.assert_allclose(biases, expected[time_steps], atol=1e-5)
    np.testing.assert_allclose(errors, observations - biases, atol=1e-6)
    assert squared_sum == pytest.approx(expected @ np.linalg.solve(correlation, expected), rel=1e-4)
    assert innovation_count == len(unique_steps)


def test_low_rank_sum_is_exact_within_rank_limit(rng):
    basis = rng.normal(size=(50, 6))
    expected = 0
    product_sum = LowRankSum(1 + rng.random(70), 1 + rng.random(50), 6)
    for _ in range(60):
        left = rng.normal(size=(70, 4))
        right = basis @ rng.normal(size=(6, 4))
        product_sum.add_product(left.astype(float32), right.astype(float32))
        expected += left @ right.T
    left, right = product_sum.compute_factors()
    assert np.linalg.norm(left @ right.T - expected) < 1e-3 * np.linalg.norm(expected)
