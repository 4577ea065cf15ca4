"""Benchmark baselines: the kernels that use `simd.py`, as plain loops with the same arguments."""

from typing import Any

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_inline, compile_kernel
from recsql.models.scorers.top_k import insert_item


@compile_inline
def _compute_dot(left: Array, left_row: int, right: Array, right_row: int) -> Any:
    total = np.float32(0)
    for column in range(left.shape[1]):
        total += left[left_row, column] * right[right_row, column]
    return total


@compile_inline
def _add_scaled_row(target: Array, row: int, scale: Any, source: Array, source_row: int) -> None:
    for column in range(target.shape[1]):
        target[row, column] += scale * source[source_row, column]


@compile_kernel
def run_sgd_steps(
    user_vectors: Array, item_vectors: Array, samples: Any, learning_rate: Any, regularization: Any
) -> float:
    decay = np.float32(1 - learning_rate * regularization)
    loss = 0.0
    for entry in range(len(samples[0])):
        user = samples[0][entry]
        item = samples[1][entry]
        error = samples[2][entry] - _compute_dot(user_vectors, user, item_vectors, item)
        squares = np.float32(0)
        for column in range(user_vectors.shape[1]):
            user_factor = user_vectors[user, column]
            item_factor = item_vectors[item, column]
            squares += user_factor * user_factor + item_factor * item_factor
            user_vectors[user, column] = decay * user_factor + learning_rate * error * item_factor
            item_vectors[item, column] = decay * item_factor + learning_rate * error * user_factor
        loss += error * error + regularization * squares
    return loss


@compile_kernel
def run_sgd_block(
    parameters: Any,
    blocks: Any,
    unroll_tuple: Any,
    learning_rate: Any,
    regularization: Any,
    block: int,
) -> float:
    user_vectors, item_vectors, user_bias, item_bias = parameters
    starts, users, items, values = blocks
    decay = np.float32(1 - learning_rate * regularization)
    loss = 0.0
    for entry in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
        user = users[entry]
        item = items[entry]
        old_user_bias = user_bias[user, 0]
        old_item_bias = item_bias[item, 0]
        error = (
            values[entry]
            - old_user_bias
            - old_item_bias
            - _compute_dot(user_vectors, user, item_vectors, item)
        )
        for column in range(user_vectors.shape[1]):
            user_factor = user_vectors[user, column]
            item_factor = item_vectors[item, column]
            user_vectors[user, column] = decay * user_factor + learning_rate * error * item_factor
            item_vectors[item, column] = decay * item_factor + learning_rate * error * user_factor
        user_bias[user, 0] = old_user_bias + learning_rate * (
            error - user_bias[user, 1] * old_user_bias
        )
        item_bias[item, 0] = old_item_bias + learning_rate * (
            error - item_bias[item, 1] * old_item_bias
        )
        loss += error * error
    return loss


@compile_kernel
def run_conjugate_gradient(
    vectors: Array, fixed_vectors: Array, gram: Array, rows: Any, buffer: Array, n_steps: int
) -> None:
    starts, indices, weights = rows
    width = vectors.shape[1]
    # The rows of `buffer`.
    residual, direction, product = range(3)
    for row in range(len(vectors)):
        for column in range(width):
            buffer[direction, column] = vectors[row, column]
        squared_residual = np.float32(0)
        for step in range(n_steps + 1):
            for column in range(width):
                buffer[product, column] = _compute_dot(gram, column, buffer, direction)
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                coefficient = abs(weights[entry]) * _compute_dot(
                    fixed_vectors, indices[entry], buffer, direction
                )
                if step == 0 and weights[entry] > 0:
                    coefficient -= np.float32(1) + weights[entry]
                _add_scaled_row(buffer, product, coefficient, fixed_vectors, indices[entry])
            if step == 0:
                for column in range(width):
                    buffer[residual, column] = -buffer[product, column]
            else:
                length = squared_residual / _compute_dot(buffer, direction, buffer, product)
                _add_scaled_row(vectors, row, length, buffer, direction)
                _add_scaled_row(buffer, residual, -length, buffer, product)
            old_squared_residual = squared_residual
            squared_residual = _compute_dot(buffer, residual, buffer, residual)
            if squared_residual < 1e-20:
                break
            momentum = squared_residual / old_squared_residual if step else np.float32(0)
            for column in range(width):
                buffer[direction, column] = (
                    buffer[residual, column] + momentum * buffer[direction, column]
                )


@compile_kernel
def sample_vectors(
    vectors: Array,
    conditional_means: Array,
    prior: Any,
    rows: Any,
    fixed_factors: Any,
    normal_samples: Array,
    buffer: Any,
) -> None:
    """Sample the vectors, with the outer products summed by BLAS."""
    prior_means, precisions = prior
    design_matrix, bias_and_weight = fixed_factors
    starts, neighbors, targets, weights = rows
    dimension = len(precisions)
    for row in range(len(vectors)):
        features = np.empty((starts[row + 1] - starts[row], dimension), np.float32)
        right_side = precisions * prior_means[row]
        for position in range(len(features)):
            entry = starts[row] + position
            neighbor = neighbors[entry]
            sqrt_weight = np.sqrt(weights[row] * bias_and_weight[neighbor, 1])
            target = sqrt_weight * (targets[entry] - bias_and_weight[neighbor, 0])
            for column in range(dimension):
                value = sqrt_weight * design_matrix[neighbor, column]
                features[position, column] = value
                right_side[column] += target * value
        cholesky_factor = np.linalg.cholesky(features.T @ features + np.diag(precisions))
        for pivot in range(dimension):
            for column in range(pivot):
                right_side[pivot] -= cholesky_factor[pivot, column] * right_side[column]
            right_side[pivot] /= cholesky_factor[pivot, pivot]
        for pivot in range(dimension - 1, -1, -1):
            mean = right_side[pivot]
            value = right_side[pivot] + normal_samples[row, pivot]
            for column in range(pivot + 1, dimension):
                mean -= cholesky_factor[column, pivot] * conditional_means[row, column]
                value -= cholesky_factor[column, pivot] * vectors[row, column]
            conditional_means[row, pivot] = mean / cholesky_factor[pivot, pivot]
            vectors[row, pivot] = value / cholesky_factor[pivot, pivot]


@compile_kernel
def merge_scores(
    lists: Any, block: Array, first_item: int, exclusions: Any, tiers: Array, max_tier: int
) -> None:
    items, scores, lengths = lists
    excluded_starts, excluded_items = exclusions
    max_length = items.shape[1]
    for user in range(len(block)):
        length = lengths[user]
        threshold = np.finfo(np.float32).min
        excluded_index = excluded_starts[user]
        excluded_end = excluded_starts[user + 1]
        for entry in range(block.shape[1]):
            item = first_item + entry
            score = block[user, entry]
            if not (score >= threshold and tiers[item]):
                continue
            while excluded_index < excluded_end and excluded_items[excluded_index] < item:
                excluded_index += 1
            if excluded_index == excluded_end or excluded_items[excluded_index] != item:
                length = insert_item(items, scores, user, length, item, score, tiers)
                if length == max_length and tiers[items[user, max_length - 1]] == max_tier:
                    threshold = scores[user, max_length - 1]
