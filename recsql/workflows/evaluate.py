"""Scores an external tool's predictions or lists on a split, and stores a run with no model."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from recsql.common.errors import InputError, OptionError
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.data.index import Columns
from recsql.evaluation import leaderboard
from recsql.evaluation.metrics import DEFAULT_CUTOFF, ModelOutputs
from recsql.ingest import prediction_files
from recsql.ingest.prediction_files import PredictionFile
from recsql.ingest.prediction_options import PredictionFileOptions
from recsql.kernels import Array
from recsql.models import TRAINABLE_MODELS, Baseline, Popular
from recsql.production import deployments
from recsql.store import run_state
from recsql.store.datasets import Dataset
from recsql.store.engine.session import Session
from recsql.training import batch_scoring
from recsql.training.run_writer import Run, TrainingResult, store_runs
from recsql.training.trainer import Trainer


def evaluate_external_output(
    trainer: Trainer,
    source: Any,
    name: str,
    params: Mapping[str, Any],
    split_name: str | None,
    options: PredictionFileOptions,
) -> Run:
    """Score the predictions or lists in `source`, and store them as a run.

    Args:
        name: The tool's name on the leaderboard.
        params: The tool's options. Runs with equal `name` and `params` are grouped as folds.
    """
    if not isinstance(name, str) or not name.strip():
        raise OptionError("`name` must be a non-empty string, for the leaderboard.")
    if name.strip() in TRAINABLE_MODELS:
        raise OptionError(f"{name!r} is one of recsql's own models. Choose another `name`.")
    split = trainer.find_fold(split_name)
    params = _normalize_params(params)
    started_at = datetime.now(UTC).replace(tzinfo=None)
    dataset = trainer.load_dataset([], split)
    with trainer.file.write() as session, track_progress("Reading the file"):
        prediction_file = prediction_files.read_prediction_file(session, source, options)
        overlap = session.fetch_record(
            "workflows/evaluate/test_overlap",
            file_rows=prediction_file.rows,
            split_id=split.split_id,
        )
        has_predictions = _has_rating_predictions(prediction_file, options, dataset, overlap)
        if not overlap["n_test_pairs" if has_predictions else "n_test_users"]:
            unit = "pair" if has_predictions else "user"
            raise InputError(
                f"{prediction_file.name} has no {unit} from the test set "
                f"of the split {split.name!r}. If it is for another split, set `split`."
            )
        if has_predictions:
            columns = _load_test_predictions(session, prediction_file, dataset, overlap)
        else:
            columns = _load_lists(session, prediction_file, dataset)
    list_length = max([DEFAULT_CUTOFF, *trainer.cutoffs])
    if has_predictions:
        outputs = ModelOutputs(_fill_missing_predictions(trainer, dataset, columns))
        coverage = _compute_pair_coverage(dataset, columns)
    else:
        outputs = ModelOutputs(lists=_add_cold_user_lists(trainer, dataset, columns, list_length))
        coverage = _compute_user_coverage(dataset, columns)
    result = TrainingResult(
        dataset,
        name.strip(),
        started_at,
        outputs,
        trainer.cutoffs,
        list_length,
        params | {"file": prediction_file.name},
    )
    with deployments.open_run_transaction(trainer) as session:
        first_fold_run_id = session.fetch_value(
            "workflows/evaluate/first_fold_run",
            model=result.model_name,
            params=json.dumps(params),
            family=split.family,
            split_id=split.split_id,
        )
        run = store_runs(session, [result], "evaluate", first_fold_run_id)
        run_state.insert_rows(
            session, "test_coverage", run.run_id, {"fraction": np.array([coverage])}
        )
        leaderboard.warn_if_partial(session, run.run_id)
    return run


def _compute_pair_coverage(dataset: Dataset, predictions: Columns) -> float:
    """Return the fraction of the test pairs of training users and items that have a prediction."""
    is_known = np.isin(dataset.test["user_key"], dataset.users.keys)
    is_known &= np.isin(dataset.test["item_key"], dataset.items.keys)
    is_covered = np.zeros(len(is_known), bool)
    is_covered[predictions["position"]] = True
    return _compute_coverage(is_covered, is_known)


def _compute_user_coverage(dataset: Dataset, lists: Columns) -> float:
    """Return the fraction of the test users with training data who have a list."""
    user_keys = np.unique(dataset.test["user_key"])
    is_covered = np.isin(user_keys, lists["user_key"])
    return _compute_coverage(is_covered, np.isin(user_keys, dataset.users.keys))


def _compute_coverage(is_covered: Array, is_known: Array) -> float:
    """Return the covered fraction of the known rows, or of all rows if none is known.

    Cold-start rows are excluded because every run gives them a fallback.
    """
    return float(np.mean(is_covered[is_known] if is_known.any() else is_covered))


def _normalize_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return `params` sorted by name, with JSON-serializable values."""
    if not isinstance(params, Mapping):
        raise OptionError(f"`params` takes a dict, such as {{'factors': 50}}, not {params!r}.")
    return dict(json.loads(json.dumps(dict(sorted(params.items())), default=str)))


def _has_rating_predictions(
    prediction_file: PredictionFile,
    options: PredictionFileOptions,
    dataset: Dataset,
    overlap: dict[str, Any],
) -> bool:
    """Return whether the file has predictions, not lists. Raise InputError if ambiguous."""
    if dataset.log.is_implicit:
        if options.value_role == "prediction":
            raise OptionError("On events, only lists are scored. Use `score_column`.")
        return False
    if prediction_file.value_role == "score" and options.value_role is None:
        ratings = dataset.training.values
        matches_test_pairs = 2 * overlap["n_test_pairs"] > min(
            overlap["n_rows"], len(dataset.test["rating"])
        )
        if matches_test_pairs and ratings.min() <= overlap["median_value"] <= ratings.max():
            raise InputError(
                f"In {prediction_file.name}, {prediction_file.column!r} could be predicted "
                "ratings or ranking scores. Specify which, with "
                f"`prediction_column={prediction_file.column!r}` or "
                f"`score_column={prediction_file.column!r}`."
            )
    return prediction_file.value_role == "prediction"


def _load_test_predictions(
    session: Session, prediction_file: PredictionFile, dataset: Dataset, overlap: dict[str, Any]
) -> Columns:
    positions = np.arange(len(dataset.test["rating"]))
    if n_extra_pairs := overlap["n_rows"] - overlap["n_test_pairs"]:
        log_warning(
            f"{n_extra_pairs:,} predictions are for pairs outside the test set, and are ignored."
        )
    if n_missing := len(positions) - overlap["n_test_pairs"]:
        log_warning(
            f"{n_missing:,} test pairs are missing, and get the baseline prediction, as a fallback."
        )
    test_set = run_state.to_frame({**dataset.test, "position": positions})
    query = (
        "select position, value, is_fallback from $file_rows "
        "join $test_set using (user_key, item_key)"
    )
    return session.fetch_arrays(query, file_rows=prediction_file.rows, test_set=test_set)


def _fill_missing_predictions(
    trainer: Trainer, dataset: Dataset, tool_predictions: Columns
) -> Columns:
    """Return a prediction per test pair: the tool's, clipped, or the baseline's as a fallback."""
    baseline = trainer.fit(Baseline(), dataset).loaded_run
    columns = batch_scoring.compute_predictions(baseline, dataset)
    columns["is_fallback"][:] = True
    columns["is_fallback"][tool_predictions["position"]] = tool_predictions["is_fallback"]
    columns["prediction"][tool_predictions["position"]] = np.clip(
        tool_predictions["value"], *baseline.scale
    )
    return columns


def _load_lists(session: Session, prediction_file: PredictionFile, dataset: Dataset) -> Columns:
    lists = session.fetch_arrays(
        "workflows/evaluate/external_lists",
        file_rows=prediction_file.rows,
        is_rank=prediction_file.value_role == "rank",
        split_id=dataset.split_id,
        batch=dataset.log.batch,
        repeats=dataset.log.repeats,
        funnel=dataset.log.funnel,
        unrated_pairs=run_state.to_frame(dataset.unrated_pairs),
    )
    is_eligible = lists["rank"] > 0
    if n_seen_items := np.count_nonzero(~is_eligible):
        log_warning(
            f"{n_seen_items:,} listed items are not new to their user, and are removed. "
            "The items below them move up."
        )
    return {name: column[is_eligible] for name, column in lists.items()}


def _add_cold_user_lists(
    trainer: Trainer, dataset: Dataset, lists: Columns, list_length: int
) -> Columns:
    """Add the popular list for test users with no training events and no list, as `train` does."""
    users_without_list = np.setdiff1d(dataset.test["user_key"], lists["user_key"])
    cold_users = np.setdiff1d(
        users_without_list, dataset.users.keys[dataset.training.user_counts > 0]
    )
    if n_missing := len(users_without_list) - len(cold_users):
        log_warning(
            f"{n_missing:,} test users with training data have no list, and count as misses."
        )
    if not len(cold_users):
        return lists
    log_warning(f"{len(cold_users):,} cold-start test users get the popular list, as a fallback.")
    with trainer.limit_threads():
        popular_lists = batch_scoring.compute_lists(
            trainer.fit(Popular(), dataset).loaded_run, dataset, list_length, cold_users
        )
    return {name: np.concatenate([column, popular_lists[name]]) for name, column in lists.items()}
