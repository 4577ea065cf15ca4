"""A neural network with one hidden layer that computes a candidate's score from its features.

    x = asinh(features × input_scales)
    score = linear_weights · x + output_weights · max(0, hidden_weights × x + hidden_biases)

SQL equivalent: sql/store/views/models/blend/network.sql.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from recsql.kernels import Array
from recsql.kernels.compiler import compile_inline, compile_kernel
from recsql.kernels.threads import split_range
from recsql.models.blend.feature_names import reindex_by_name

# A batch of this many rows fits in the CPU cache.
_ROW_BATCH_SIZE = 1024
_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
_MANTISSA_BITS = 23
# The name in `_store.run_arrays` of each array field of `Network`.
_ARRAY_NAMES = {
    "input_scales": "scales",
    "linear_weights": "linear",
    "hidden_weights": "hidden",
    "hidden_biases": "biases",
    "output_weights": "outputs",
}


@dataclass(frozen=True)
class Network:
    """The parameters of the formula in the module docstring."""

    # In column order.
    feature_names: list[str]
    input_scales: Array
    linear_weights: Array
    # One row per hidden unit.
    hidden_weights: Array
    hidden_biases: Array
    output_weights: Array

    @classmethod
    def from_arrays(cls, feature_names: list[str], arrays: dict[str, Array]) -> Self:
        return cls(feature_names, **{field: arrays[name] for field, name in _ARRAY_NAMES.items()})

    def to_arrays(self) -> dict[str, Array]:
        return {name: getattr(self, field) for field, name in _ARRAY_NAMES.items()}

    def reindex_features(self, feature_names: list[str]) -> Network:
        """Return this network for the columns `feature_names`. Unknown features get weight 0."""
        return replace(
            self,
            feature_names=feature_names,
            input_scales=reindex_by_name(self.input_scales, self.feature_names, feature_names),
            linear_weights=reindex_by_name(self.linear_weights, self.feature_names, feature_names),
            hidden_weights=reindex_by_name(self.hidden_weights, self.feature_names, feature_names),
        )

    def compute_scores(self, features: Array) -> Array:
        """Return the score of each row of `features`, which is overwritten with x."""
        rows = features.reshape(-1, features.shape[-1])
        scores = np.empty(len(rows), np.float32)
        weights = self.linear_weights, self.hidden_biases, self.output_weights
        for batch_slice in split_range(len(rows), _ROW_BATCH_SIZE):
            x = apply_asinh(rows[batch_slice], self.input_scales)
            _fill_scores(scores[batch_slice], x, x @ self.hidden_weights.T, weights)
        return scores.reshape(features.shape[:-1])

    def compute_slopes(self, features: Array) -> Array:
        """Return each feature's term of the score, which is locally linear in x, over its value."""
        x = apply_asinh(features.copy(), self.input_scales)
        is_active = self.hidden_weights @ x + self.hidden_biases > 0
        terms = x * (self.linear_weights + (self.output_weights * is_active) @ self.hidden_weights)
        slopes: Array = np.divide(terms, features, out=np.zeros_like(x), where=features != 0)
        return slopes


def apply_asinh(features: Array, scales: Array) -> Array:
    """Overwrite `features` with asinh(features × scales), and return it."""
    _apply_asinh_to_rows(features.reshape(-1, len(scales)), scales)
    return features


@compile_kernel
def _apply_asinh_to_rows(rows: Array, scales: Array) -> None:
    # Without AVX-512, NumPy's asinh takes longer than all the rest of the scoring.
    for row in range(len(rows)):
        for column in range(len(scales)):
            rows[row, column] *= scales[column]
    values = rows.reshape(-1)
    for index in range(len(values)):
        magnitude = abs(values[index])
        log_argument = magnitude + np.sqrt(magnitude * magnitude + np.float32(1))
        values[index] = np.copysign(_compute_log(log_argument), values[index])


@compile_inline
def _compute_log(value: Any) -> Any:
    """Return the natural logarithm of a float32, by operations that the compiler can vectorize."""
    # value = 2^exponent × mantissa, with the mantissa between √½ and √2.
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - np.int32(exponent << _MANTISSA_BITS)).view(np.float32)
    # ln(mantissa) = 2 artanh(z), as a power series.
    z = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = np.float32(1 / 5) + z * z * (np.float32(1 / 7) + z * z * np.float32(1 / 9))
    series = np.float32(1) + z * z * (np.float32(1 / 3) + z * z * series)
    return np.float32(exponent) * np.float32(np.log(2)) + (z + z) * series


@compile_kernel
def _fill_scores(
    scores: Array, x: Array, hidden_inputs: Array, weights: tuple[Array, Array, Array]
) -> None:
    linear_weights, hidden_biases, output_weights = weights
    for row in range(len(scores)):
        score = np.float32(0)
        for column in range(len(linear_weights)):
            score += linear_weights[column] * x[row, column]
        for unit in range(len(output_weights)):
            activation = hidden_inputs[row, unit] + hidden_biases[unit]
            score += output_weights[unit] * (activation if activation > 0 else np.float32(0))
        scores[row] = score
