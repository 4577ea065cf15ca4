"""Loads datasets, fits models and scores them. The database file is closed during a fit."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import cache, partial
from typing import NamedTuple

from recsql.common.errors import OptionError, RecsqlError
from recsql.common.progress import track_progress
from recsql.data.users import Users
from recsql.evaluation.metrics import DEFAULT_CUTOFF, ModelOutputs
from recsql.kernels.threads import use_thread_pool
from recsql.models import is_built_in, require_ranking_models
from recsql.models.base import Model
from recsql.recommend import scoring
from recsql.splitting.methods import SplitSettings
from recsql.splitting.validation import ValidationSplitter
from recsql.store import datasets, event_log, splits
from recsql.store.database_file import DatabaseFile
from recsql.store.datasets import Dataset, LoadOptions
from recsql.store.splits import Split
from recsql.training import batch_scoring, model_config
from recsql.training.fitting import Fit, fit_model, require_memory
from recsql.training.run_writer import TrainingResult
from recsql.training.spark.backend import SparkTrainer


class TrainingJob(NamedTuple):
    """One model to fit and score. If `split` is None, it is fitted on all the data."""

    model: Model
    split: Split | None
    top_n: int
    seed: int
    # Used only if `split` is None. None selects the default method for the data.
    validation_settings: SplitSettings | None = None


class Trainer:
    """Trains on the events and splits that `file` has when the trainer is created."""

    def __init__(
        self, file: DatabaseFile, seed: int, top_n: int, cutoffs: Sequence[int] = ()
    ) -> None:
        self.file = file
        self.seed = seed
        self.top_n = top_n
        self.cutoffs = cutoffs
        with file.read_before_writing() as session:
            self.log = event_log.load_event_log(session)
            self.memory_bytes = session.working_bytes
            self.event_counts = event_log.load_log_counts(session, self.log.batch)
            self.splits = splits.list_splits(session)

    def find_splits(self, split_name: str | None) -> list[Split]:
        return splits.select_splits(self.splits, split_name)

    def find_fold(self, split_name: str | None) -> Split:
        """Return the split `split_name`. Raise OptionError if it has several folds."""
        fold, *other_folds = self.find_splits(split_name)
        if other_folds:
            raise OptionError(f"This is scored on one fold. Name it, as in `split={fold.name!r}`.")
        return fold

    def run_jobs(self, jobs: Sequence[TrainingJob]) -> list[TrainingResult]:
        """Run each job on its model's backend. Local jobs on the same split share one dataset."""
        local_models = [job.model for job in jobs if job.model.backend == "local"]
        load_dataset = cache(partial(self.load_dataset, local_models))

        def run_locally(job: TrainingJob) -> TrainingResult:
            dataset = load_dataset(job.split)
            fit = self.fit(job.model, dataset, job.top_n, job.seed, job.validation_settings)
            return self.compute_outputs(fit, job.top_n)

        runner_by_backend = {"local": run_locally, "spark": self._run_on_spark}
        return [runner_by_backend[job.model.backend](job) for job in jobs]

    def _run_on_spark(self, job: TrainingJob) -> TrainingResult:
        spark_trainer = SparkTrainer(self.file, job.split, self.log, job.seed, self.memory_bytes)
        with self.limit_threads():
            return spark_trainer.train_model(job.model, job.top_n, self.cutoffs)

    def load_dataset(self, models: Sequence[Model], split: Split | None) -> Dataset:
        """Load the training and test sets of `split`, with the optional data that `models` need."""
        if self.log.is_implicit:
            require_ranking_models(models)
        options = LoadOptions(
            with_recency_ranks=any(model.needs_ages for model in models),
            with_event_log=any(model.needs_log for model in models),
            with_new_items=any(model.scores_new_items for model in models),
            with_ids=not all(map(is_built_in, models)),
        )
        with self.file.read() as session, track_progress("Loading the data"), self.limit_threads():
            dataset = datasets.load_dataset(session, split, self.log, options)
        if not len(dataset.training):
            cause = "the split was dropped, or its users were" if split else "every user was"
            raise RecsqlError(f"There is nothing to learn from: {cause} erased.")
        return dataset

    def fit(
        self,
        model: Model,
        dataset: Dataset,
        top_n: int = 0,
        seed: int | None = None,
        validation_settings: SplitSettings | None = None,
    ) -> Fit:
        """Fit `model` to `dataset`.

        Args:
            top_n: The list length to reserve memory for.
            seed: Overrides the trainer's seed.
            validation_settings: Used only if `dataset` has no split, which has its own.
        """
        if dataset.split:
            validation_settings = dataset.split.validation_settings
        if seed is None:
            seed = self.seed
        splitter = ValidationSplitter(self.file, validation_settings or {}, seed)
        if model.scores_new_items and dataset.with_new_items:
            dataset = dataset.with_new_items
        with self.limit_threads():
            return fit_model(model, dataset, splitter, self.memory_bytes, top_n)

    def train_model(
        self, model: Model, dataset: Dataset, top_n: int | None = None
    ) -> TrainingResult:
        """Fit `model` and compute its outputs. `top_n` defaults to the trainer's."""
        if top_n is None:
            top_n = self.top_n
        return self.compute_outputs(self.fit(model, dataset, top_n), top_n)

    def compute_outputs(self, fit: Fit, top_n: int) -> TrainingResult:
        """Compute the test predictions of `fit` and, unless `top_n` is 0, its lists."""
        dataset = fit.dataset
        loaded_run = fit.loaded_run
        model = fit.model
        scorer = loaded_run.scorer
        require_memory(model, dataset, top_n, self.memory_bytes)
        list_length = max(top_n, DEFAULT_CUTOFF, *self.cutoffs) if dataset.split else top_n
        predictions = None
        lists = None
        with self.limit_threads():
            if dataset.split and model.predicts_ratings:
                predictions = batch_scoring.compute_predictions(loaded_run, dataset)
            if top_n and not scorer.is_ranked_in_sql:
                users = Users.from_training(dataset.training)
                shortlists = scoring.get_shortlists(loaded_run, users, list_length)
                loaded_run = replace(loaded_run, shortlists=shortlists)
            if top_n:
                lists = batch_scoring.compute_lists(loaded_run, dataset, list_length)
        tasks = []
        if model.predicts_ratings:
            tasks.append("predict")
        if scorer.is_ranked_in_sql or top_n:
            tasks.append("recommend")
        return TrainingResult(
            dataset,
            model.name,
            fit.started_at,
            ModelOutputs(predictions, lists),
            self.cutoffs,
            top_n,
            params=asdict(model),
            options=model_config.serialize_config(fit.requested_model, fit.validation_settings),
            seed=fit.seed,
            fit_seconds=fit.fit_seconds,
            epoch_log=fit.epoch_log,
            scorer_type=scorer.shape,
            loaded_run=loaded_run,
            tasks=[*tasks, *scorer.capabilities],
        )

    def limit_threads(self) -> AbstractContextManager[None]:
        return use_thread_pool(self.file.limits.thread_count)
