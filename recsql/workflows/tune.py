"""Searches a model's options on a validation split. Only the best trial is scored on test data."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

lazy import optuna

from recsql.common.errors import DivergedError, OptionError, RecsqlError
from recsql.common.messages import log_warning
from recsql.common.options import CUTOFFS, Option, get_options
from recsql.evaluation.metrics import LIST_METRICS
from recsql.models import require_local_backend
from recsql.models.base import Model
from recsql.production import deployments
from recsql.splitting import split_writer
from recsql.store import runs
from recsql.store.datasets import Dataset
from recsql.training.run_writer import Run, compute_result_metrics, store_runs
from recsql.training.trainer import Trainer

_RATING_METRICS = ("rmse", "mae", "rmse_per_user", "mae_per_user")


def tune_model(
    trainer: Trainer,
    model_class: type[Model],
    fixed_options: dict[str, Any],
    split_name: str | None,
    n_trials: int,
    metric: str | None,
) -> Run:
    """Run `n_trials` trials, then refit the best on the split's training set and store it.

    Args:
        fixed_options: Option values that are excluded from the search.
        metric: The objective. None selects RMSE for rating models, and otherwise NDCG.
    """
    initial_model = model_class(**fixed_options)
    require_local_backend([initial_model])
    searched_options = [
        option
        for option in get_options(model_class)
        if option.search and option.name not in fixed_options
    ]
    metric = metric or _get_default_metric(model_class, trainer.log.is_implicit)
    cutoff = _parse_cutoff(metric, model_class)
    # The search minimizes, so list metrics are negated.
    sign = -1 if cutoff else 1
    if cutoff:
        trainer.cutoffs = [*trainer.cutoffs, cutoff]
    if not searched_options:
        raise OptionError(f"{model_class.name} has no option left to search.")
    optuna_study = _create_optuna_study(trainer.seed)
    split, *other_folds = trainer.find_splits(split_name)
    if other_folds:
        raise RecsqlError(
            "A fold's training set contains the other folds' test ratings, so `tune` needs a "
            f"single fold, such as `split={split.name!r}`."
        )
    dataset = trainer.load_dataset([initial_model], split)
    with trainer.file.write() as session, session.transaction():
        validation_split = split_writer.get_or_create_validation_split(session, split)
    validation_dataset = trainer.load_dataset([initial_model], validation_split)
    run_trial = partial(_run_trial, trainer, validation_dataset, metric, cutoff)

    # The first trial uses the defaults, so the result is never worse on validation data.
    models = [initial_model]
    trials = [run_trial(initial_model)]
    for trial_number in range(2, n_trials + 1):
        optuna_trial = optuna_study.ask()
        options = {option.name: _suggest_value(optuna_trial, option) for option in searched_options}
        models.append(replace(initial_model, **options))
        trials.append(run_trial(models[-1]))
        value = trials[-1]["value"]
        optuna_study.tell(optuna_trial, float("inf") if value is None else sign * value)
        status = "diverged" if value is None else f"{metric} {value:.4f}"
        log_warning(f"Trial {trial_number} of {n_trials}: {status}")
    scored_indices = [index for index, trial in enumerate(trials) if trial["value"] is not None]
    if not scored_indices:
        raise initial_model.create_divergence_error()
    best_index = min(scored_indices, key=lambda index: sign * trials[index]["value"])
    best_value = trials[best_index]["value"]
    log_warning(
        f"Trial {best_index + 1} is best on validation data, with {metric} {best_value:.4f}."
    )
    result = trainer.train_model(models[best_index], dataset)
    with deployments.open_run_transaction(trainer) as session:
        run = store_runs(session, [result], "tune")
        for index, trial in enumerate(trials):
            trial.update(
                model=model_class.name,
                split_id=validation_split.split_id,
                metric=metric,
                trial=index + 1,
                run_id=run.run_id if index == best_index else None,
            )
        runs.insert_trials(session, trials)
    return run


def _run_trial(
    trainer: Trainer, dataset: Dataset, metric: str, cutoff: int, model: Model
) -> dict[str, Any]:
    """Return the trial's `params`, `seconds` and `value`, which is None if the fit diverged."""
    start_time = time.perf_counter()
    value = None
    with suppress(DivergedError):
        result = trainer.train_model(model, dataset, top_n=1 if cutoff else 0)
        with trainer.file.read(no_timeout=True) as session:
            run_metrics = compute_result_metrics(session, result)
        value = run_metrics.values.get(metric) if run_metrics else None
    params = json.dumps(asdict(model.resolve_options(dataset.training, trainer.memory_bytes)))
    return {"params": params, "value": value, "seconds": time.perf_counter() - start_time}


def _get_default_metric(model_class: type[Model], is_implicit: bool) -> str:
    if model_class.predicts_ratings:
        return "rmse"
    return "ndcg_at_10" if is_implicit else "ndcg_liked_at_10"


def _parse_cutoff(metric: str, model_class: type[Model]) -> int:
    """Return the cutoff of a list metric, or 0 for a rating metric. Reject any other `metric`."""
    name, _, cutoff = metric.rpartition("_at_")
    if name in LIST_METRICS and cutoff.isdecimal():
        return int(CUTOFFS.validate(int(cutoff)))
    rating_metrics = _RATING_METRICS if model_class.predicts_ratings else ()
    if metric in rating_metrics:
        return 0
    valid_metrics = [*rating_metrics, *(f"{list_metric}_at_10" for list_metric in LIST_METRICS)]
    raise OptionError(
        f"`metric` for {model_class.name} must be one of {', '.join(valid_metrics)}, not "
        f"{metric!r}. A list metric can have any cutoff."
    )


def _create_optuna_study(seed: int) -> Any:
    if not find_spec("optuna"):
        raise RecsqlError('tune needs Optuna. In the recsql directory, run: pip install ".[tune]"')
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))


def _suggest_value(optuna_trial: Any, option: Option) -> Any:
    """Sample a value from `option.search`. A float is rounded to 3 significant digits."""
    assert option.search is not None
    min_value, max_value = option.search
    is_log_scale = min_value > 0
    if option.value_type is int:
        return int(optuna_trial.suggest_int(option.name, min_value, max_value, log=is_log_scale))
    value = optuna_trial.suggest_float(option.name, min_value, max_value, log=is_log_scale)
    return float(f"{value:.3g}")
