"""Trains the network with AdamW, on the softmax cross-entropy over each user's candidates."""

import numpy as np

from recsql.common.scoring_constants import EDGE_TYPES, WEIGHTINGS
from recsql.kernels import Array
from recsql.kernels.threads import map_parallel
from recsql.models.blend.feature_names import N_SIGNALS
from recsql.models.blend.network import Network, apply_asinh
from recsql.models.blend.training_examples import TrainingExamples

_ENSEMBLE_SIZE = 2
_N_HIDDEN_UNITS = 32
_USER_BATCH_SIZE = 64
_N_EPOCHS = 10
_MIN_STEPS = 150
_MAX_STEPS = 1200
_LEARNING_RATE = 0.02
_WARMUP_STEPS = 20
_WEIGHT_DECAY = 0.15
# Adam's β₁ and β₂ are 1 minus these.
_FIRST_MOMENT_RATE = 0.1
_SECOND_MOMENT_RATE = 0.01
_ADAM_EPSILON = 1e-7
_STEPS_PER_LOGGED_LOSS = 10

# Features are standardized by the mean and std of a sample of about this many users.
_STANDARDIZATION_USERS = 1000
_CONSTANT_FEATURE_STD = 1e-4
_MIN_FEATURE_STD = 0.1

# The relative initial weights of the signals. An unlisted weighting or edge type has weight 1.
_INITIAL_SIGNAL_WEIGHTS = {"amount": 0.5, "alike": 0.3, "profile": 0.3}
_INITIAL_SIGNAL_TOTAL = 3
# The initial weights of the other features. An unlisted feature has weight 0.
_INITIAL_FEATURE_WEIGHTS = {
    "own.recent": 1.0,
    "own.longer": 1.0,
    "own.occasions": 1.0,
    "own.count_1": 3.0,
    "own.recency_1": 6.0,
    "item.popularity": 0.1,
    "item.short_trend": 0.1,
    "item.long_trend": 0.1,
    "item.conversion": 1.0,
}
_INITIAL_OUTPUT_STD = 0.02
_GAP_INPUT_SCALE = 10


def create_initial_weights(feature_names: list[str], signal_rms: Array) -> tuple[Array, Network]:
    """Return the signals' retrieval weights, and the linear network from which training starts."""
    signal_weights = np.array(
        [
            _INITIAL_SIGNAL_WEIGHTS.get(weighting, 1) * _INITIAL_SIGNAL_WEIGHTS.get(edge_type, 1)
            for weighting in WEIGHTINGS
            for edge_type in EDGE_TYPES
        ]
    )
    input_scales = np.array(
        [_GAP_INPUT_SCALE if name.startswith("gap.") else 1 for name in feature_names], np.float32
    )
    input_scales[:N_SIGNALS] = 1 / signal_rms
    linear_weights = np.array(
        [_INITIAL_FEATURE_WEIGHTS.get(name, 0) for name in feature_names], np.float32
    )
    linear_weights[:N_SIGNALS] = _INITIAL_SIGNAL_TOTAL * signal_weights / signal_weights.sum()
    network = Network(
        feature_names,
        input_scales,
        linear_weights,
        hidden_weights=np.zeros((1, len(feature_names)), np.float32),
        hidden_biases=np.zeros(1, np.float32),
        output_weights=np.zeros(1, np.float32),
    )
    return (signal_weights / signal_rms).astype(np.float32), network


def train_network(
    examples: TrainingExamples, initial_network: Network, rng: np.random.Generator
) -> tuple[Network, list[float]]:
    """Train an ensemble in parallel, and return its average as one network, and the losses.

    `examples.features` is overwritten.
    """
    inputs = apply_asinh(examples.features, initial_network.input_scales)
    stride = 1 + len(inputs) // _STANDARDIZATION_USERS
    sample = inputs[::stride][np.isfinite(examples.offsets[::stride])]
    mean = sample.mean(axis=0)
    std = sample.std(axis=0)
    # An infinite std disables a constant feature.
    std = np.where(std > _CONSTANT_FEATURE_STD, np.maximum(std, _MIN_FEATURE_STD), np.inf)
    std = std.astype(np.float32)
    inputs -= mean
    inputs /= std
    initial_weights = initial_network.linear_weights * np.where(np.isfinite(std), std, 0)
    members = map_parallel(
        lambda member_rng: _train_ensemble_member(examples, initial_weights, member_rng),
        rng.spawn(_ENSEMBLE_SIZE),
    )
    linear_weights, hidden_weights, hidden_biases, output_weights, losses = zip(
        *members, strict=True
    )
    # Fold the standardization into the weights.
    merged_hidden_weights = np.hstack(hidden_weights).T / std
    network = Network(
        initial_network.feature_names,
        initial_network.input_scales,
        linear_weights=np.mean(linear_weights, axis=0) / std,
        hidden_weights=merged_hidden_weights,
        hidden_biases=np.concatenate(hidden_biases) - merged_hidden_weights @ mean,
        output_weights=np.concatenate(output_weights) / len(members),
    )
    return network, np.mean(losses, axis=0).tolist()


def _train_ensemble_member(
    examples: TrainingExamples, linear_weights: Array, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Return the four parameter arrays of one trained network, followed by its losses."""
    n_users, _, n_features = examples.features.shape
    batch_size = min(_USER_BATCH_SIZE, n_users)
    n_steps = int(np.clip(_N_EPOCHS * n_users / batch_size, _MIN_STEPS, _MAX_STEPS))
    parameters = [
        linear_weights.copy(),
        rng.normal(0, n_features**-0.5, (n_features, _N_HIDDEN_UNITS)).astype(np.float32),
        np.zeros(_N_HIDDEN_UNITS, np.float32),
        rng.normal(0, _INITIAL_OUTPUT_STD, _N_HIDDEN_UNITS).astype(np.float32),
    ]
    first_moments = [np.zeros_like(parameter) for parameter in parameters]
    second_moments = [np.zeros_like(parameter) for parameter in parameters]
    losses = np.empty(n_steps)
    for step in range(1, n_steps + 1):
        users = rng.choice(n_users, batch_size, replace=False)
        losses[step - 1], gradients = compute_loss_and_gradients(parameters, examples[users])
        learning_rate = _LEARNING_RATE * min(step / _WARMUP_STEPS, 1 - step / (n_steps + 1))
        first_correction = 1 - (1 - _FIRST_MOMENT_RATE) ** step
        second_correction = 1 - (1 - _SECOND_MOMENT_RATE) ** step
        for parameter, first_moment, second_moment, gradient in zip(
            parameters, first_moments, second_moments, gradients, strict=True
        ):
            first_moment += _FIRST_MOMENT_RATE * (gradient - first_moment)
            second_moment += _SECOND_MOMENT_RATE * (gradient**2 - second_moment)
            gradient_rms = np.sqrt(second_moment / second_correction) + _ADAM_EPSILON
            update = first_moment / first_correction / gradient_rms
            parameter -= learning_rate * (update + _WEIGHT_DECAY * parameter)
    loss_groups = losses[n_steps % _STEPS_PER_LOGGED_LOSS :].reshape(-1, _STEPS_PER_LOGGED_LOSS)
    return *parameters, loss_groups.mean(axis=1)


def compute_loss_and_gradients(
    parameters: list[Array], batch: TrainingExamples
) -> tuple[float, list[Array]]:
    """Return the cross-entropy of `batch`, and its gradient for each array in `parameters`."""
    linear_weights, hidden_weights, hidden_biases, output_weights = parameters
    inputs = batch.features.reshape(-1, len(linear_weights))
    activations = inputs @ hidden_weights
    activations += hidden_biases
    np.maximum(activations, 0, out=activations)
    scores = (inputs @ linear_weights + activations @ output_weights).reshape(batch.targets.shape)
    scores = scores + batch.offsets
    scores -= scores.max(axis=1, keepdims=True)
    probabilities = np.exp(scores)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    is_hit = batch.targets > 0
    total_weight = batch.targets.sum()
    loss = -float(batch.targets[is_hit] @ np.log(probabilities[is_hit] + 1e-30) / total_weight)

    user_weights = batch.targets.sum(axis=1, keepdims=True)
    score_gradients = ((probabilities * user_weights - batch.targets) / total_weight).ravel()
    output_gradient = score_gradients @ activations
    unit_gradients = np.multiply(activations > 0, score_gradients[:, None], out=activations)
    return loss, [
        score_gradients @ inputs,
        inputs.T @ unit_gradients * output_weights,
        unit_gradients.sum(axis=0) * output_weights,
        output_gradient,
    ]
