"""The kernels of `gibbs.py`. Each samples one group of parameters, conditional on all others.

The vector z of a user or item has the conditional distribution N(A⁻¹ b, A⁻¹), with

    A = Λ + Σ w x xᵀ        b = Λ μ + Σ w t x

The sums run over its ratings. x is the opposite side's row of the design matrix, t is the target
minus the opposite side's bias, and w is the product of both noise weights. The prior has the mean μ
and the diagonal precision Λ. i, j and k index the elements of these vectors and matrices.

Random numbers are passed in as arrays of standard normals, so threads cannot change the result.
"""

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_inline, compile_kernel
from recsql.kernels.simd import (
    LANES,
    broadcast_scalar,
    compute_dot,
    compute_rsqrt,
    load_lanes,
    pad_matrix,
    prefetch_lanes,
    select_max,
    store_lanes,
)

# The number of rows x that are gathered into the L1 cache at a time.
_BATCH_SIZE = 64
# The number of matrix rows that `_add_outer_products` accumulates in registers.
_REGISTER_ROWS = 8
_PREFETCH_DISTANCE = np.uint64(12)


def allocate_buffers(dimension: int) -> tuple[Array, ...]:
    """Return the temporary arrays of `sample_vectors`, for vectors of length `dimension`."""
    shapes = [
        (dimension + LANES, dimension),  # system
        (_BATCH_SIZE, dimension),  # x_batch
        (_BATCH_SIZE, dimension),  # weighted_batch
        ((dimension + 1) * (dimension + 2) // 2, LANES),  # triangles
        (2 * dimension, LANES),  # solutions
    ]
    return tuple(pad_matrix(np.zeros(shape, np.float32)) for shape in shapes)


@compile_inline
def _add_outer_products(
    system: Array, j: int, k: int, x_batch: Array, weighted_batch: Array, batch_size: int
) -> None:
    """Add Σ w x xᵀ to `system[j : j + 8, k : k + LANES]`, accumulating in eight registers."""
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = broadcast_scalar(0)
    x = x_batch[:, j:]
    for index in range(batch_size):
        weighted_x = load_lanes(weighted_batch, index, k)
        sum0 = sum0 + broadcast_scalar(x[index, 0]) * weighted_x
        sum1 = sum1 + broadcast_scalar(x[index, 1]) * weighted_x
        sum2 = sum2 + broadcast_scalar(x[index, 2]) * weighted_x
        sum3 = sum3 + broadcast_scalar(x[index, 3]) * weighted_x
        sum4 = sum4 + broadcast_scalar(x[index, 4]) * weighted_x
        sum5 = sum5 + broadcast_scalar(x[index, 5]) * weighted_x
        sum6 = sum6 + broadcast_scalar(x[index, 6]) * weighted_x
        sum7 = sum7 + broadcast_scalar(x[index, 7]) * weighted_x
    for offset, row_sum in enumerate((sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7)):
        store_lanes(system, j + offset, k, load_lanes(system, j + offset, k) + row_sum)


@compile_inline
def _get_row_offset(row: int) -> int:
    """Return the offset of `row` in a packed, row-major lower triangle."""
    return row * (row + 1) // 2


@compile_inline
def _solve_systems(triangles: Array, solutions: Array, precisions: Array) -> None:
    """Solve 16 systems by Cholesky factorization A = L Lᵀ, one in each SIMD lane.

    `triangles` holds the packed A − Λ, followed by b as one more row. The first half of `solutions`
    receives A⁻¹ b. The second half holds normal samples n, and receives A⁻¹ b + L⁻ᵀ n.
    """
    dimension = len(precisions)
    for j in range(dimension):
        pivot_offset = _get_row_offset(j)
        prior_precision = broadcast_scalar(precisions[j])
        inverse_pivot = broadcast_scalar(0)
        for i in range(j, dimension + 1):
            row_offset = _get_row_offset(i)
            remainder = load_lanes(triangles, row_offset + j, 0)
            for k in range(j):
                row_element = load_lanes(triangles, row_offset + k, 0)
                remainder = remainder - row_element * load_lanes(triangles, pivot_offset + k, 0)
            if i == j:
                # Only rounding can make the remainder negative. The diagonal stores its inverse.
                clipped_remainder = select_max(remainder, broadcast_scalar(0))
                inverse_pivot = compute_rsqrt(prior_precision + clipped_remainder)
            store_lanes(
                triangles, row_offset + j, 0, inverse_pivot if i == j else remainder * inverse_pivot
            )
    for j in range(dimension - 1, -1, -1):
        mean = load_lanes(triangles, _get_row_offset(dimension) + j, 0)
        sample = mean + load_lanes(solutions, dimension + j, 0)
        for i in range(dimension - 1, j, -1):
            coefficient = load_lanes(triangles, _get_row_offset(i) + j, 0)
            mean = mean - coefficient * load_lanes(solutions, i, 0)
            sample = sample - coefficient * load_lanes(solutions, dimension + i, 0)
        inverse_pivot = load_lanes(triangles, _get_row_offset(j) + j, 0)
        store_lanes(solutions, j, 0, mean * inverse_pivot)
        store_lanes(solutions, dimension + j, 0, sample * inverse_pivot)


@compile_kernel
def sample_vectors(
    vectors: Array,
    conditional_means: Array,
    prior: tuple[Array, Array],
    rows: tuple[Array, Array, Array, Array],
    fixed_factors: tuple[Array, Array],
    normal_samples: Array,
    buffers: tuple[Array, ...],
) -> None:
    """Sample each row of `vectors` from N(A⁻¹ b, A⁻¹), and write A⁻¹ b to `conditional_means`."""
    prior_means, precisions = prior
    starts, columns, targets, row_weights = rows
    design_matrix, bias_and_weight = fixed_factors
    system, x_batch, weighted_batch, triangles, solutions = buffers
    dimension = len(precisions)
    width = design_matrix.shape[1]
    # The upper triangle of Σ w x xᵀ fills the first rows of `system`, and Σ w t x is its last row.
    last_row = len(system) - 1
    last_entry = np.uint64(len(columns) - 1)
    for row in range(len(vectors)):
        for k in range(0, width, LANES):
            for j in range(min(dimension + _REGISTER_ROWS - 1, k + LANES)):
                store_lanes(system, j, k, broadcast_scalar(0))
            store_lanes(system, last_row, k, broadcast_scalar(0))
        for batch_start in range(starts[row], starts[row + 1], _BATCH_SIZE):
            batch_size = min(_BATCH_SIZE, starts[row + 1] - batch_start)
            row_weight = row_weights[row]
            for k in range(0, width, LANES):
                sums = load_lanes(system, last_row, k)
                for index in range(batch_size):
                    entry = np.uint64(batch_start + index)
                    column = columns[entry]
                    prefetch_column = columns[min(entry + _PREFETCH_DISTANCE, last_entry)]
                    prefetch_lanes(design_matrix, prefetch_column, k)
                    prefetch_lanes(bias_and_weight, prefetch_column, 0)
                    x = load_lanes(design_matrix, column, k)
                    weighted_x = broadcast_scalar(row_weight * bias_and_weight[column, 1]) * x
                    target = broadcast_scalar(targets[entry] - bias_and_weight[column, 0])
                    sums = sums + target * weighted_x
                    store_lanes(x_batch, index, k, x)
                    store_lanes(weighted_batch, index, k, weighted_x)
                store_lanes(system, last_row, k, sums)
                for j in range(0, min(k + LANES, dimension), _REGISTER_ROWS):
                    _add_outer_products(system, j, k, x_batch, weighted_batch, batch_size)
        # Copy this row's system into one lane, and solve when all lanes are full.
        lane = np.uint64(row % LANES)
        n_unknowns = np.uint64(dimension)
        for i in range(n_unknowns):
            row_offset = np.uint64(_get_row_offset(int(np.int64(i))))
            for j in range(i + np.uint64(1)):
                triangles[row_offset + j, lane] = system[j, i]
            right_side = system[np.uint64(last_row), i] + precisions[i] * prior_means[row, i]
            triangles[np.uint64(_get_row_offset(dimension)) + i, lane] = right_side
            solutions[n_unknowns + i, lane] = normal_samples[row, i]
        if lane == LANES - 1 or row == len(vectors) - 1:
            _solve_systems(triangles, solutions, precisions)
            for solved_lane in range(lane + np.uint64(1)):
                solved_row = np.uint64(row) - lane + solved_lane
                for i in range(n_unknowns):
                    conditional_means[solved_row, i] = solutions[i, solved_lane]
                    vectors[solved_row, i] = solutions[n_unknowns + i, solved_lane]


@compile_kernel
def sample_effects(
    effects: Array,
    csr_features: tuple[Array, Array, Array],
    residuals: Array,
    vector_precisions: Array,
    effect_precisions: Array,
    normal_samples: Array,
    buffer: Array,
) -> None:
    """Sample each feature's effect on the prior mean of the rows that have the feature.

    `residuals` holds each vector minus its prior mean, and is updated in place.
    """
    starts, rows, values = csr_features
    last_entry = np.uint64(len(rows) - 1)
    for feature in range(len(effects)):
        start = np.uint64(starts[feature])
        end = np.uint64(starts[feature + 1])
        for k in range(0, buffer.shape[1], LANES):
            sums = broadcast_scalar(0)
            squared_norm = np.float32(0)
            for entry in range(start, end):
                prefetch_lanes(residuals, rows[min(entry + _PREFETCH_DISTANCE, last_entry)], k)
                feature_value = broadcast_scalar(values[entry])
                sums = sums + feature_value * load_lanes(residuals, rows[entry], k)
                squared_norm += values[entry] * values[entry]
            store_lanes(buffer, 0, k, sums)
        for j in range(len(vector_precisions)):
            old_effect = effects[feature, j]
            precision = vector_precisions[j] * squared_norm + effect_precisions[j]
            mean = vector_precisions[j] * (buffer[0, j] + squared_norm * old_effect) / precision
            effects[feature, j] = mean + normal_samples[feature, j] / np.sqrt(precision)
            buffer[0, j] = old_effect - effects[feature, j]
        for k in range(0, buffer.shape[1], LANES):
            effect_delta = load_lanes(buffer, 0, k)
            for entry in range(start, end):
                residual = load_lanes(residuals, rows[entry], k)
                residual = residual + broadcast_scalar(values[entry]) * effect_delta
                store_lanes(residuals, rows[entry], k, residual)


@compile_kernel
def compute_errors(
    vectors: Array,
    rows: tuple[Array, Array, Array, Array],
    fixed_factors: tuple[Array, Array],
    errors: Array,
    weights: Array,
) -> None:
    """Write each rating's t − z · x to `errors`, and its w to `weights`."""
    starts, columns, targets, row_weights = rows
    design_matrix, bias_and_weight = fixed_factors
    for row in range(len(vectors)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = columns[entry]
            dot_product = compute_dot(vectors, row, design_matrix, column)
            errors[entry] = targets[entry] - bias_and_weight[column, 0] - dot_product
            weights[entry] = row_weights[row] * bias_and_weight[column, 1]


@compile_kernel
def sum_squares_by_user(starts: Array, items: Array, errors: Array, item_weights: Array) -> Array:
    sums = np.empty(len(starts) - 1)
    for user in range(len(sums)):
        user_sum = 0.0
        for entry in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            user_sum += item_weights[items[entry]] * errors[entry] * errors[entry]
        sums[user] = user_sum
    return sums


@compile_kernel
def sum_squares_by_item(
    starts: Array, items: Array, errors: Array, user_weights: Array, n_items: int
) -> Array:
    sums = np.zeros(n_items)
    for user, user_weight in enumerate(user_weights):
        for entry in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            sums[items[entry]] += user_weight * errors[entry] * errors[entry]
    return sums


@compile_kernel
def sample_temporal_biases(
    biases: Array,
    errors: Array,
    histories: tuple[Array, Array, Array],
    autocorrelation: float,
    prior_variance: float,
    normal_samples: Array,
) -> tuple[float, int]:
    """Sample each user's temporal bias, an AR(1) process over timestamps, observed in `errors`.

    Uses a forward Kalman filter and backward sampling, and updates `errors` in place. Ratings must
    be in time order. A user with one timestamp is skipped, because the user bias covers that case.

    Return the sum of the squared innovations, scaled to `prior_variance`, and their count.
    """
    starts, recency_ranks, weights = histories
    innovation_fraction = 1 - autocorrelation**2
    filtered_means = np.empty(len(biases))
    filtered_variances = np.empty(len(biases))
    squared_sum = 0.0
    innovation_count = 0
    for user in range(len(starts) - 1):
        start = starts[user]
        end = starts[user + 1]
        if recency_ranks[start] == 0:
            continue
        mean = 0.0
        variance = prior_variance
        for entry in range(np.uint64(start), np.uint64(end)):
            if entry > start and recency_ranks[entry] != recency_ranks[entry - np.uint64(1)]:
                mean = autocorrelation * mean
                variance = autocorrelation**2 * variance + innovation_fraction * prior_variance
            errors[entry] += biases[entry]
            variance /= 1 + variance * weights[entry]
            mean += variance * weights[entry] * (errors[entry] - mean)
            filtered_means[entry] = mean
            filtered_variances[entry] = variance
        next_bias = 0.0
        for entry in range(end - 1, start - 1, -1):
            mean = filtered_means[entry]
            variance = filtered_variances[entry]
            if entry + 1 == end:
                next_bias = mean + np.sqrt(variance) * normal_samples[entry]
            elif recency_ranks[entry] != recency_ranks[entry + 1]:
                covariance = autocorrelation * variance
                next_variance = autocorrelation**2 * variance + innovation_fraction * prior_variance
                gain = covariance / next_variance
                bias = mean + gain * (next_bias - autocorrelation * mean)
                bias += np.sqrt(variance * (1 - gain * autocorrelation)) * normal_samples[entry]
                squared_sum += (next_bias - autocorrelation * bias) ** 2 / innovation_fraction
                innovation_count += 1
                next_bias = bias
            biases[entry] = next_bias
            errors[entry] -= next_bias
        squared_sum += next_bias**2
        innovation_count += 1
    return squared_sum, innovation_count
