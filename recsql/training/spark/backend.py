"""Fits spark-als. This process holds the factors and lists, and the pairs of one user block."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

import numpy as np

from recsql.common.errors import TooLargeError
from recsql.common.progress import track_progress
from recsql.common.resource_limits import format_size
from recsql.data.index import Columns, Index
from recsql.evaluation.metrics import DEFAULT_CUTOFF, ModelOutputs
from recsql.kernels import Array
from recsql.kernels.threads import split_csr_rows
from recsql.models.base import Model
from recsql.models.baseline import SWEEP_COUNT, Baseline
from recsql.models.scorers import FactorScorer
from recsql.models.scorers.fold_in import FoldIn
from recsql.models.scorers.history_weights import WEIGHT_POWER, HistoryWeights
from recsql.models.spark_als import SparkALS
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import datasets
from recsql.store.database_file import DatabaseFile
from recsql.store.datasets import Dataset
from recsql.store.event_log import EventLog
from recsql.store.splits import Split
from recsql.training import batch_scoring, model_config
from recsql.training.fitting import BYTES_PER_LIST_ENTRY
from recsql.training.run_writer import DatasetSummary, TrainingResult
from recsql.training.spark import staging
from recsql.training.spark.cluster import Cluster
from recsql.training.spark.staging import SparkInput

_PAIRS_PER_RANKING_BLOCK = 1_000_000
_PAIRS_PER_SPARK_BLOCK = 2_000_000
# The approximate number of pairs from which the residual variance is estimated.
_NOISE_SAMPLE_SIZE = 100_000
_BYTES_PER_FACTOR = 24


@dataclass(frozen=True)
class SparkTrainer:
    file: DatabaseFile
    split: Split | None
    current_log: EventLog
    seed: int
    memory_bytes: int

    @property
    def log(self) -> EventLog:
        return datasets.get_split_log(self.split, self.current_log)

    @property
    def split_id(self) -> int | None:
        return self.split.split_id if self.split else None

    def train_model(
        self, requested_model: Model, top_n: int, cutoffs: Sequence[int]
    ) -> TrainingResult:
        """Stage the training set, fit it on Spark, and compute the lists in this process."""
        assert isinstance(requested_model, SparkALS)
        cluster = Cluster.from_options(
            requested_model.master or f"local[{self.file.limits.thread_count}]",
            requested_model.staging,
            self.file.path.parent,
            requested_model.driver_memory,
        )
        list_length = max(top_n, DEFAULT_CUTOFF, *cutoffs) if self.split and top_n else top_n
        started_at = datetime.now(UTC).replace(tzinfo=None)
        start_time = time.perf_counter()
        is_implicit = self.log.is_implicit
        with cluster.create_job_directory() as directory:
            with self.file.read() as session, track_progress("Staging the data"):
                spark_input = staging.stage_training_set(
                    session,
                    directory,
                    self.split_id,
                    self.log,
                    damping=Baseline.regularization,
                    sweep_count=SWEEP_COUNT,
                    weight_power=WEIGHT_POWER,
                )
            users = spark_input.users
            items = spark_input.items
            pairs_per_vector = spark_input.stats.n_pairs / (len(users.index) + len(items.index))
            model = requested_model.resolve_defaults(pairs_per_vector, is_implicit)
            self._require_memory(model, spark_input, list_length)
            with track_progress(f"Fitting {model.name}"):
                cluster.run_job(directory, self._build_als_arguments(model, spark_input))
            fit_seconds = time.perf_counter() - start_time
            summary = self._summarize_dataset(spark_input)
            scorer = self._load_scorer(model, spark_input)
            loaded_run = LoadedRun(
                scorer,
                Baseline().build_scorer(users.bias, items.bias, summary.mean_rating),
                users.index,
                items.index,
                items.pair_counts,
                model.min_support or 0,
                (summary.min_rating, summary.max_rating),
                self.log.repeats,
            )
            lists = None
            if list_length:
                lists = self._compute_lists(loaded_run, scorer, spark_input, list_length)
        params = {
            name: value
            for name, value in asdict(model).items()
            if name not in model.cluster_options
        }
        tasks = ["recommend"] if is_implicit else ["predict", "recommend"]
        return TrainingResult(
            summary,
            model.name,
            started_at,
            ModelOutputs(lists=lists),
            cutoffs,
            top_n,
            params=params,
            options=model_config.serialize_config(requested_model, {}),
            seed=self.seed,
            fit_seconds=fit_seconds,
            scorer_type=scorer.shape,
            loaded_run=loaded_run,
            tasks=[*tasks, *scorer.capabilities],
            is_predicted_in_sql=not is_implicit,
        )

    def _summarize_dataset(self, spark_input: SparkInput) -> DatasetSummary:
        if self.log.is_implicit:
            return DatasetSummary(self.split, self.log, 1.0, 1.0, 1.0)
        stats = spark_input.stats
        return DatasetSummary(self.split, self.log, stats.mean, stats.min_value, stats.max_value)

    def _require_memory(self, model: SparkALS, spark_input: SparkInput, list_length: int) -> None:
        n_users = len(spark_input.users.index)
        n_items = len(spark_input.items.index)
        required_bytes = _BYTES_PER_FACTOR * (n_users + n_items) * (model.factors or 0)
        required_bytes += BYTES_PER_LIST_ENTRY * n_users * min(list_length, n_items)
        if required_bytes > self.memory_bytes:
            raise TooLargeError(
                f"The vectors and lists of {model.name} would need about "
                f"{format_size(required_bytes)} of memory, and the limit is "
                f"{format_size(self.memory_bytes)}. Lower `factors` or `top_n`, or raise "
                "`memory_limit`."
            )

    def _build_als_arguments(self, model: SparkALS, spark_input: SparkInput) -> dict[str, object]:
        # Each block initializes its vectors separately, so the count must depend only on the data.
        n_blocks = 2 * (1 + spark_input.stats.n_pairs // (2 * _PAIRS_PER_SPARK_BLOCK))
        return {
            "rank": model.factors,
            "maxIter": model.epochs,
            "regParam": model.regularization,
            "implicitPrefs": self.log.is_implicit,
            "alpha": model.confidence,
            "numUserBlocks": n_blocks,
            "numItemBlocks": n_blocks,
            "seed": self.seed,
        }

    def _load_scorer(self, model: SparkALS, spark_input: SparkInput) -> FactorScorer:
        """Build a scorer from the factors that Spark wrote."""
        stats = spark_input.stats
        all_users = slice(0, len(spark_input.users.index))
        sampling_interval = 1 + stats.n_pairs // _NOISE_SAMPLE_SIZE
        with self.file.read(no_timeout=True) as session:
            user_vectors, item_vectors = spark_input.read_vectors(session, model.factors or 0)
            sample = spark_input.read_pairs(session, all_users, sampling_interval)
        if not (np.isfinite(user_vectors).all() and np.isfinite(item_vectors).all()):
            raise model.create_divergence_error()
        if self.log.is_implicit:
            fold_in = _build_implicit_fold_in(model, spark_input, item_vectors)
            return FactorScorer(user_vectors, item_vectors, fold_in=fold_in)
        # Spark fitted standardized residuals, so convert back to the rating scale.
        scale = stats.std**0.5
        user_bias = spark_input.users.bias
        item_bias = spark_input.items.bias
        baseline = stats.mean + user_bias[sample.users] + item_bias[sample.items]
        ratings = sample.replace_values(baseline + stats.std * sample.values)
        scorer = FactorScorer(
            scale * user_vectors, scale * item_vectors, user_bias, item_bias, stats.mean
        )
        return scorer.finalize_fit(ratings, predicts_ratings=True)

    def _compute_lists(
        self, loaded_run: LoadedRun, scorer: FactorScorer, spark_input: SparkInput, list_length: int
    ) -> Columns:
        """Compute the lists for one block of users at a time, to bound the pairs in memory."""
        block_lists: list[Columns] = []
        # Users who are only in the test set are assigned to the first block.
        test_user_indices = loaded_run.users.get_indices(spark_input.test_user_keys).clip(0)
        row_offsets = np.append(0, np.cumsum(spark_input.users.pair_counts))
        for user_slice in split_csr_rows(row_offsets, _PAIRS_PER_RANKING_BLOCK):
            in_block = (user_slice.start <= test_user_indices) & (
                test_user_indices < user_slice.stop
            )
            test_user_keys = spark_input.test_user_keys[in_block]
            dataset = self._load_block(loaded_run, spark_input, user_slice, test_user_keys)
            block_scorer = FactorScorer(
                scorer.user_vectors[user_slice],
                scorer.item_vectors,
                scorer.user_bias[user_slice],
                scorer.item_bias,
                scorer.intercept,
                fold_in=scorer.fold_in,
            )
            block_run = replace(loaded_run, scorer=block_scorer, users=dataset.users)
            block_lists.append(batch_scoring.compute_lists(block_run, dataset, list_length))
        return {
            name: np.concatenate([lists[name] for lists in block_lists]) for name in block_lists[0]
        }

    def _load_block(
        self,
        loaded_run: LoadedRun,
        spark_input: SparkInput,
        user_slice: slice,
        test_user_keys: Array,
    ) -> Dataset:
        """Load a dataset that has only the training users in `user_slice` and `test_user_keys`."""
        users = Index(loaded_run.users.keys[user_slice])
        with self.file.read(no_timeout=True) as session:
            if self.log.funnel:
                # The staged pairs do not record which have a goal event.
                pairs = datasets.load_user_interactions(
                    session, self.split, self.log, users, loaded_run.items
                )
            else:
                pairs = spark_input.read_pairs(session, user_slice)
            unrated_pairs = staging.load_unrated_pairs(
                session, self.split_id, self.log.batch, np.append(users.keys, test_user_keys)
            )
            unlisted_item_keys = () if self.split else datasets.load_unlisted_item_keys(session)
        return Dataset(
            self.split,
            self.log,
            pairs,
            users,
            loaded_run.items,
            {"user_key": test_user_keys},
            unrated_pairs,
            unlisted_item_keys,
        )


def _build_implicit_fold_in(
    model: SparkALS, spark_input: SparkInput, item_vectors: Array
) -> FoldIn:
    """Build the fold-in for new users, with the regularization that Spark gives a median user."""
    n_factors = item_vectors.shape[1]
    penalty = (model.regularization or 0) * float(np.median(spark_input.users.pair_counts))
    covariance = np.zeros((n_factors + 1, n_factors + 1))
    covariance[:n_factors, :n_factors] = np.linalg.inv(
        item_vectors.T @ item_vectors + penalty * np.eye(n_factors)
    )
    weights = HistoryWeights(
        1.0, 1.0, 0.0, 1 / model.confidence, spark_input.stats.geometric_mean, WEIGHT_POWER
    )
    return FoldIn(np.zeros(n_factors + 1), covariance, weights)
