"""Computes the metrics of a training result, and stores it as a run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from recsql.common.notebook import render_html_table
from recsql.evaluation import diversity, metrics
from recsql.evaluation.metrics import ModelOutputs, RunMetrics
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import run_state, runs
from recsql.store.datasets import TEST_SET_QUERY, Dataset
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation
from recsql.store.event_log import EventLog
from recsql.store.runs import RunRecord
from recsql.store.splits import Split


@dataclass(frozen=True)
class DatasetSummary:
    """The properties of its training data that a run stores."""

    split: Split | None
    log: EventLog
    mean_rating: float
    min_rating: float
    max_rating: float


@dataclass(frozen=True)
class TrainingResult:
    """A fit and its outputs, before storage. External results have no `loaded_run` or `tasks`."""

    dataset: Dataset | DatasetSummary
    model_name: str
    started_at: datetime
    outputs: ModelOutputs
    # The list lengths to compute metrics at.
    cutoffs: Sequence[int]
    # The list length to store.
    top_n: int
    params: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    fit_seconds: float = 0.0
    epoch_log: Sequence[tuple[float, float]] = ()
    scorer_type: str = "none"
    loaded_run: LoadedRun | None = None
    tasks: Sequence[str] = ()
    # If True, SQL computes the test predictions from the stored factors.
    is_predicted_in_sql: bool = False

    @cached_property
    def dataset_summary(self) -> DatasetSummary:
        dataset = self.dataset
        if isinstance(dataset, DatasetSummary):
            return dataset
        ratings = dataset.training.values
        return DatasetSummary(
            dataset.split,
            dataset.log,
            dataset.training.mean,
            float(ratings.min()),
            float(ratings.max()),
        )


@dataclass(frozen=True)
class Run:
    """A stored run. With several folds or seeds, `metrics` holds the means over `folds`."""

    run_id: int
    model: str
    params: dict[str, Any]
    split: str | None
    fit_seconds: float
    metrics: dict[str, float]
    folds: tuple[Run, ...] = field(default=(), repr=False)

    def _repr_html_(self) -> str:
        title = f"Run {self.run_id}: {self.model} on {self.split or 'all data'}"
        rows = {"params": json.dumps(self.params), "fit_seconds": f"{self.fit_seconds:.2f}"}
        rows |= {name: f"{value:.5g}" for name, value in self.metrics.items()}
        return render_html_table(title, rows)


def compute_result_metrics(session: Session, result: TrainingResult) -> RunMetrics | None:
    """Return the metrics of `result` on its split, or None if it was fitted on all the data."""
    summary = result.dataset_summary
    if summary.split is None:
        return None
    return metrics.compute_metrics(
        session, summary.split, result.outputs, summary.mean_rating, result.cutoffs
    )


def store_runs(
    session: Session,
    results: Sequence[TrainingResult],
    origin: str,
    first_fold_run_id: int | None = None,
) -> Run:
    """Store one run per result, and return the first, with the mean metrics of all.

    Args:
        results: The folds or seeds of one model.
        origin: The command that produced them.
        first_fold_run_id: The first run of an existing group to add them to.
    """
    first_run = _store_run(session, results[0], origin, first_fold_run_id)
    if len(results) == 1:
        return first_run
    fold_runs = [first_run]
    fold_runs += [_store_run(session, result, origin, first_run.run_id) for result in results[1:]]
    mean_metrics = {
        name: fmean(run.metrics[name] for run in fold_runs)
        for name in first_run.metrics
        if all(name in run.metrics for run in fold_runs)
    }
    split = results[0].dataset.split
    family = split.family if split else None
    return replace(first_run, split=family, metrics=mean_metrics, folds=tuple(fold_runs))


def _store_run(
    session: Session, result: TrainingResult, origin: str, first_fold_run_id: int | None
) -> Run:
    summary = result.dataset_summary
    split = summary.split
    run_id = runs.allocate_run_id(session)
    state = result.loaded_run.to_state() if result.loaded_run else None
    run = RunRecord(
        run_id=run_id,
        model=result.model_name,
        params=json.dumps(result.params),
        options=json.dumps(result.options),
        origin=origin,
        split_id=split.split_id if split else None,
        first_fold_run_id=first_fold_run_id or run_id,
        batch=summary.log.batch,
        repeats=summary.log.repeats,
        seed=result.seed,
        started_at=result.started_at,
        fit_seconds=result.fit_seconds,
        shape=result.scorer_type,
        settings=json.dumps(state.scorer.settings if state else {}),
        answers=list(result.tasks),
        min_support=result.params.get("min_support", 0),
        mean_rating=summary.mean_rating,
        min_rating=summary.min_rating,
        max_rating=summary.max_rating,
        funnel=summary.log.funnel,
    )
    runs.insert_run(session, run)
    if state:
        run_state.save_state(session, run, state)
    if result.is_predicted_in_sql and split:
        predictions = _predict_in_sql(session, run)
        result = replace(result, outputs=replace(result.outputs, predictions=predictions))
    lists = result.outputs.lists
    run_metrics = compute_result_metrics(session, result)
    if run_metrics and split and lists is not None:
        run_metrics.values.update(diversity.compute_diversity(session, split.split_id, lists))
    if run_metrics:
        metrics.save_metrics(session, run_id, run_metrics)
    _insert_outputs(session, run_id, result)
    return Run(
        run_id,
        result.model_name,
        result.params,
        split.name if split else None,
        result.fit_seconds,
        run_metrics.values if run_metrics else {},
    )


def _predict_in_sql(session: Session, run: RunRecord) -> Relation:
    # With a known row count, DuckDB puts the test set on the probe side of the joins.
    test_set = session.create_temp_table(TEST_SET_QUERY, split_id=run.split_id)
    return session.create_temp_table(
        "training/factor_predictions",
        run_id=run.run_id,
        test_set=test_set,
        mean_rating=run.mean_rating,
        min_rating=run.min_rating,
        max_rating=run.max_rating,
    )


def _insert_outputs(session: Session, run_id: int, result: TrainingResult) -> None:
    """Insert the training log, the test predictions and the first `top_n` rows of each list."""
    if result.epoch_log:
        losses, seconds = np.array(result.epoch_log).T
        log_columns = {"epoch": np.arange(1, len(losses) + 1), "loss": losses, "seconds": seconds}
        run_state.insert_rows(session, "training_log", run_id, log_columns)
    outputs = result.outputs
    if outputs.predictions is not None:
        run_state.insert_rows(session, "predictions", run_id, outputs.predictions)
    if outputs.lists is not None:
        is_top_n = outputs.lists["rank"] <= result.top_n
        top_lists = {name: column[is_top_n] for name, column in outputs.lists.items()}
        run_state.insert_rows(session, "recommendations", run_id, top_lists)
