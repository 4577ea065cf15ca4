"""Runs a study: compares models on one split, then refits and deploys the best."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from html import escape

from recsql.common.errors import DivergedError, OptionError, RecsqlError, TooLargeError
from recsql.common.messages import log_warning
from recsql.common.progress import Advance, track_progress
from recsql.common.rows import Rows
from recsql.evaluation import leaderboard
from recsql.ingest.summary import IngestSummary
from recsql.kernels.threads import run_jobs_concurrently
from recsql.models import MODELS, ItemKNN, UserKNN, require_local_backend, to_model
from recsql.models.base import Model, TextbookModel
from recsql.models.mf import MF
from recsql.production import deployments
from recsql.splitting import sampling
from recsql.store.datasets import Dataset
from recsql.store.event_log import EventLog
from recsql.store.live_runs import TASKS
from recsql.store.splits import Split
from recsql.training import model_selection
from recsql.training.fitting import estimate_total_bytes
from recsql.training.model_selection import ModelRun
from recsql.training.run_writer import Run, TrainingResult, store_runs
from recsql.training.time_limits import (
    DEFAULT_TIME_LIMITS,
    EXPLICIT_MODEL_TIME_LIMITS,
    FULL_DATA_TIME_LIMITS,
    TimeLimits,
)
from recsql.training.trainer import Trainer
from recsql.workflows import train

_DEFAULT_MF_FACTORS = (5, 25, 50, 100)
_MAX_CONCURRENT_FIT_SECONDS = 20

ModelSelection = Sequence[Model | type[Model] | str] | Model | type[Model] | str


@dataclass(frozen=True)
class Study:
    """The result of `Database.run`."""

    ingest: IngestSummary
    stats: Rows
    # The errors of `mf` by number of factors.
    by_factors: Rows
    leaderboard: Rows
    # The refits on all the data, per task. With implicit events, `for_ratings` is None.
    for_ratings: Run | None
    for_lists: Run | None
    for_similar: Run | None
    # The id of the user for the example list.
    first_user: str

    def _repr_html_(self) -> str:
        rows = self.leaderboard.select_columns("run_id", "model", "mae", "rmse", "ndcg_at_10")
        return f"<b>Study of {escape(self.ingest.source)}</b>{rows.to_frame().to_html(index=False)}"


def resolve_models(
    selection: ModelSelection | None,
    factors: Sequence[int] | int | None,
    neighbors: Sequence[int] | int | None = None,
    plain: bool = False,
) -> list[Model]:
    """Return the distinct models to compare.

    Args:
        selection: Names, classes or instances. None selects every model in MODELS.
        factors: The values to try for `mf`. They override those of an instance.
        neighbors: The values to try for the k-NN models. They override those of an instance.
        plain: Whether to set `plain` on the models that have that option.
    """
    if selection is None:
        selection = list(MODELS)
    elif isinstance(selection, str):
        selection = selection.split(",")
    model_specs = list(selection) if isinstance(selection, Iterable) else [selection]
    if not model_specs:
        raise OptionError("`models` needs at least one model.")
    models: list[Model] = []
    for model_spec in model_specs:
        model = to_model(model_spec.strip() if isinstance(model_spec, str) else model_spec)
        options: dict[str, Sequence[int] | int] = {}
        # 0 is passed on, so that validation rejects it.
        if isinstance(model, MF) and (factors or factors == 0):
            options["factors"] = factors
        elif isinstance(model, MF) and model is not model_spec:
            options["factors"] = _DEFAULT_MF_FACTORS
        elif isinstance(model, ItemKNN | UserKNN) and (neighbors or neighbors == 0):
            options["neighbors"] = neighbors
        if plain and isinstance(model, TextbookModel):
            model = replace(model, plain=True)
        models += train.expand_option_grid(model, options)
    require_local_backend(models)
    return list(dict.fromkeys(models))


def run_study(
    trainer: Trainer,
    ingest_summary: IngestSummary,
    models: list[Model],
    has_explicit_models: bool,
    whole: bool,
) -> Study:
    """Compare `models` on the current split, then refit and deploy the best for each task.

    Args:
        has_explicit_models: Whether the caller listed `models`. If so, no fit is skipped as slow.
        whole: Whether to compare on all users, even if the data is large.
    """
    with trainer.file.read() as session:
        stats = session.run("workflows/queries/stats")
    if has_explicit_models:
        time_limits = EXPLICIT_MODEL_TIME_LIMITS
    else:
        time_limits = FULL_DATA_TIME_LIMITS if whole else DEFAULT_TIME_LIMITS
        models = [model for model in models if _is_applicable(model, trainer.log)]
    [split] = trainer.find_splits(None)
    if time_limits.allows_sampling and (sample_plan := sampling.plan_sample(stats.to_records()[0])):
        with trainer.file.write(no_timeout=True) as session, session.transaction():
            split = sampling.create_sample_split(session, split, sample_plan, trainer.seed)
    with track_progress("Comparing models", len(models)) as advance_progress:
        model_runs = _compare_models(trainer, split, models, time_limits, advance_progress)
    refit_by_task = _refit_and_deploy(trainer, split, model_runs, time_limits)
    run_ids = [run.run_id for _, run in model_runs]
    with trainer.file.read() as session:
        return Study(
            ingest_summary,
            stats,
            session.run("workflows/run/mae_by_factors", run_ids=run_ids),
            leaderboard.load_leaderboard(session, run_ids, trainer.cutoffs),
            refit_by_task.get("predict"),
            refit_by_task.get("recommend"),
            refit_by_task.get("similar"),
            session.fetch_value("workflows/run/first_user"),
        )


def _is_applicable(model: Model, log: EventLog) -> bool:
    if model.predicts_ratings and log.is_implicit:
        return False
    if model.needs_repeats and not log.repeats:
        return False
    return bool(log.funnel) or not model.needs_goal


def _compare_models(
    trainer: Trainer,
    split: Split,
    models: list[Model],
    time_limits: TimeLimits,
    advance_progress: Advance,
) -> list[ModelRun]:
    """Train and store each model that is within `time_limits` on `split`."""
    dataset = trainer.load_dataset(models, split)
    sample = split.options.get("sample")
    test_user_fraction = min(1, sample["n_tested"] / sample["n_trained"]) if sample else 1
    allowed_models = [model for model in models if time_limits.can_fit(model, dataset.training)]
    advance_progress(len(models) - len(allowed_models))

    def try_training(model: Model) -> TrainingResult | None:
        has_lists = time_limits.can_rank(model, dataset.training, test_user_fraction)
        result = None
        with _skip_on_failure(model.name):
            result = trainer.train_model(model, dataset, trainer.top_n if has_lists else 0)
        advance_progress(1)
        if result and sample:
            # A model of a sample is never deployed, and its state would enlarge the file.
            return replace(result, loaded_run=None, scorer_type="none", tasks=())
        return result

    if _can_fit_concurrently(trainer, allowed_models, dataset, is_sample=bool(sample)):
        batches = [allowed_models]
    else:
        batches = [[model] for model in allowed_models]
    model_runs: list[ModelRun] = []
    for batch in batches:
        with trainer.limit_threads():
            results = run_jobs_concurrently(try_training, batch)
        with deployments.open_run_transaction(trainer) as session:
            model_runs += [
                (model, store_runs(session, [result], "run"))
                for model, result in zip(batch, results, strict=True)
                if result
            ]
    if not model_runs:
        raise RecsqlError("None of the models could be trained.")
    return model_runs


def _can_fit_concurrently(
    trainer: Trainer, models: list[Model], dataset: Dataset, is_sample: bool
) -> bool:
    """Return whether the fits are too small to use all cores, and fit in memory together."""
    are_fast = all(
        model.estimate_fit_seconds(dataset.training) <= _MAX_CONCURRENT_FIT_SECONDS
        for model in models
    )
    required_bytes = sum(estimate_total_bytes(model, dataset, trainer.top_n) for model in models)
    return (are_fast or is_sample) and required_bytes < trainer.memory_bytes


@contextmanager
def _skip_on_failure(step_name: str) -> Iterator[None]:
    try:
        yield
    except (DivergedError, TooLargeError) as error:
        log_warning(f"Leaving out {step_name}: {error}")


def _rank_models_by_task(trainer: Trainer, model_runs: list[ModelRun]) -> dict[str, list[Model]]:
    """Return the candidate models for each task, best first."""
    with trainer.file.read(no_timeout=True) as session:
        list_models = model_selection.rank_list_models(session, model_runs, trainer.log.is_implicit)
        rating_models = model_selection.rank_rating_models(session, model_runs)
    if not list_models and not rating_models:
        last_model, _ = model_runs[-1]
        list_models = [last_model]
    similarity_models = [model for model, _ in model_runs if model.has_reliable_similarities]
    # Rating models come first, since ratings indicate preference better than item choices do.
    similarity_models.sort(key=lambda model: not model.predicts_ratings)
    return {"predict": rating_models, "recommend": list_models, "similar": similarity_models}


def _refit_and_deploy(
    trainer: Trainer, split: Split, model_runs: list[ModelRun], time_limits: TimeLimits
) -> dict[str, Run]:
    """Refit each task's best model on all the data, or the next best on failure, and deploy them.

    A task with no candidate model gets the last refit that supports it.
    """
    models_by_task = _rank_models_by_task(trainer, model_runs)
    dataset = trainer.load_dataset([model for model, _ in model_runs], None)
    results: dict[Model, TrainingResult] = {}

    @cache
    def try_refit(model: Model) -> bool:
        is_best_list_model = model in models_by_task["recommend"][:1]
        if time_limits.can_refit(model, dataset.training, is_best_list_model):
            with _skip_on_failure(f"the refit of {model.name}"):
                fit = trainer.fit(model, dataset, validation_settings=split.validation_settings)
                # A scorer that SQL can't rank with recommends only from stored lists.
                needs_lists = is_best_list_model and not fit.loaded_run.scorer.is_ranked_in_sql
                has_lists = needs_lists or time_limits.can_rank(model, dataset.training)
                results[model] = trainer.compute_outputs(fit, trainer.top_n if has_lists else 0)
        return model in results

    top_models = list(dict.fromkeys(models[0] for models in models_by_task.values() if models))
    if _can_fit_concurrently(trainer, top_models, dataset, is_sample=False):
        with trainer.limit_threads():
            run_jobs_concurrently(try_refit, top_models)
    best_model_by_task = {
        task: best_model
        for task, models in models_by_task.items()
        if (best_model := next(filter(try_refit, models), None))
    }
    with deployments.open_run_transaction(trainer) as session:
        run_by_model = {
            model: store_runs(session, [results[model]], "run")
            for model in dict.fromkeys(best_model_by_task.values())
        }
        model_by_task = {task: model for model in run_by_model for task in results[model].tasks}
        model_by_task |= best_model_by_task
        run_id_by_task = {
            task: run_by_model[model_by_task[task]].run_id
            for task in TASKS
            if task in model_by_task
        }
        deployments.deploy_runs(session, run_id_by_task)
    return {task: run_by_model[model] for task, model in best_model_by_task.items()}
