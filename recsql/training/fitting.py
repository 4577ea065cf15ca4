"""Fits a model to a dataset in memory, without database access."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from recsql.common.errors import RecsqlError, TooLargeError
from recsql.common.resource_limits import format_size
from recsql.data.attributes import select_attribute_rows
from recsql.data.state import State
from recsql.kernels import Array
from recsql.models.base import FitContext, Model
from recsql.models.baseline import Baseline
from recsql.models.scorers import Scorer
from recsql.recommend.loaded_run import LoadedRun
from recsql.splitting.methods import SplitSettings
from recsql.splitting.validation import ValidationSplitter
from recsql.store.datasets import Dataset

BYTES_PER_LIST_ENTRY = 60
# Products of parameters below this magnitude do not overflow.
_MAX_PARAMETER_MAGNITUDE = 1e15


@dataclass(frozen=True)
class Fit:
    dataset: Dataset
    requested_model: Model
    # `requested_model` with its data-dependent options resolved.
    model: Model
    validation_settings: SplitSettings
    seed: int
    started_at: datetime
    fit_seconds: float
    # (loss, seconds) per epoch.
    epoch_log: list[tuple[float, float]]
    loaded_run: LoadedRun


def fit_model(
    requested_model: Model,
    dataset: Dataset,
    splitter: ValidationSplitter,
    memory_bytes: int,
    list_length: int,
) -> Fit:
    """Fit `requested_model` and the fallback baseline, and validate the fitted state.

    Args:
        splitter: Provides the seed, and validation data for models that need it.
        memory_bytes: The limit for the fit, including lists of `list_length` for all users.
    """
    training = dataset.training
    # Read before the fit, since `splitter.hold_out` replaces the settings.
    validation_settings = splitter.settings
    model = requested_model.resolve_options(training, memory_bytes)
    require_memory(model, dataset, list_length, memory_bytes)
    context = FitContext(
        model,
        np.random.default_rng(splitter.seed),
        splitter.hold_out,
        dataset.log.repeats,
        training.user_ids,
        training.item_ids,
        attributes=select_attribute_rows(dataset.attributes, dataset.users.keys),
    )
    baseline = Baseline().fit(training)
    started_at = datetime.now(UTC).replace(tzinfo=None)
    start_time = time.perf_counter()
    scorer = model.fit(training, context)
    fit_seconds = time.perf_counter() - start_time
    if not isinstance(scorer, Scorer):
        raise RecsqlError(f"The fit of {model.name} must return a scorer, such as FactorScorer.")
    _validate_state(model, scorer.state(), dataset)
    loaded_run = LoadedRun(
        scorer.finalize_fit(training, model.predicts_ratings),
        baseline,
        dataset.users,
        dataset.items,
        training.item_counts,
        model.min_support,
        (float(training.values.min()), float(training.values.max())),
        dataset.log.repeats,
        is_clipped=not getattr(model, "plain", False),
    )
    return Fit(
        dataset,
        requested_model,
        model,
        validation_settings,
        splitter.seed,
        started_at,
        fit_seconds,
        context.epoch_log,
        loaded_run,
    )


def estimate_total_bytes(model: Model, dataset: Dataset, list_length: int) -> float:
    """Estimate the memory for the training set, the fit and every user's list."""
    list_bytes = BYTES_PER_LIST_ENTRY * len(dataset.users) * min(list_length, len(dataset.items))
    return dataset.training.n_bytes + model.estimate_fit_bytes(dataset.training) + list_bytes


def require_memory(model: Model, dataset: Dataset, list_length: int, memory_bytes: int) -> None:
    """Raise TooLargeError if the estimated memory exceeds `memory_bytes`."""
    required_bytes = estimate_total_bytes(model, dataset, list_length)
    if required_bytes > memory_bytes:
        size_options = [f"`{name}`" for name in ("factors", "max_items") if hasattr(model, name)]
        raise TooLargeError(
            f"{model.name} would need about {format_size(required_bytes)} of memory, and the limit "
            f"is {format_size(memory_bytes)}. Lower {' or '.join([*size_options, '`top_n`'])}, "
            "or raise `memory_limit`. For data that exceeds this machine's memory, use "
            "`train('spark-als')`."
        )


def _validate_state(model: Model, state: State, dataset: Dataset) -> None:
    """Raise an error if an array of `state` has the wrong shape, or if the fit diverged."""
    parameters: list[Array | float] = list(state.arrays.values())
    if state.weights is not None:
        parameters.append(state.weights.data)
    parameters += [value for value in state.settings.values() if isinstance(value, float)]
    vector_lengths = set()
    for side, row_count in ((state.users, len(dataset.users)), (state.items, len(dataset.items))):
        for array, expected_ndim in ((side.bias, 1), (side.vectors, 2)):
            if array is None:
                continue
            if array.ndim != expected_ndim or len(array) != row_count:
                raise RecsqlError(f"The fit of {model.name} must give a row to each user and item.")
            parameters.append(array)
        if side.vectors is not None:
            vector_lengths.add(side.vectors.shape[1])
    if len(vector_lengths) > 1:
        raise RecsqlError(f"The fit of {model.name} must give all its vectors one length.")
    if not all(np.abs(values).max(initial=0) < _MAX_PARAMETER_MAGNITUDE for values in parameters):
        raise model.create_divergence_error()
