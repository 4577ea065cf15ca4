"""Trains a model once for each combination of the values of its numeric options."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from recsql.common.errors import OptionError
from recsql.common.options import get_options
from recsql.kernels.threads import split_range
from recsql.models.base import Model
from recsql.production import deployments
from recsql.store.live_runs import TASKS
from recsql.store.splits import Split
from recsql.training.run_writer import Run, store_runs
from recsql.training.trainer import Trainer, TrainingJob


def get_list_valued_options(model: Model, options: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the validated values of each numeric option that is a sequence in `options`."""
    values_by_option = {
        option.name: option.parse_values(options[option.name])
        for option in get_options(type(model))
        if option.value_type in (int, float)
        and isinstance(options.get(option.name), list | tuple | range)
    }
    for name, values in values_by_option.items():
        if not values:
            raise OptionError(f"`{name}` needs at least one value.")
    return values_by_option


def expand_option_grid(model: Model, options: dict[str, Any]) -> list[Model]:
    """Return a copy of `model` for each combination of the values in `options`."""
    values_by_option = get_list_valued_options(model, options)
    return [
        replace(model, **options | dict(zip(values_by_option, values, strict=True)))
        for values in product(*values_by_option.values())
    ]


def train_models(
    trainer: Trainer,
    models: list[Model],
    folds: Sequence[Split | None],
    seeds: Sequence[int],
    deploy: bool,
) -> list[Run]:
    """Store a run for each model, fold and seed in one transaction. Return one Run per model.

    Args:
        folds: The splits to train on. None trains on all the data.
        deploy: Whether to deploy the run for every task that it supports.
    """
    if deploy and len(models) * len(seeds) > 1:
        raise OptionError("Only one run can be deployed. Give one value, or add `no_deploy=True`.")
    jobs = [
        TrainingJob(model, fold, trainer.top_n, seed)
        for model, fold, seed in product(models, folds, seeds)
    ]
    results = trainer.run_jobs(jobs)
    with deployments.open_run_transaction(trainer, announce=deploy) as session:
        model_slices = split_range(len(jobs), len(folds) * len(seeds))
        runs = [store_runs(session, results[model_slice], "train") for model_slice in model_slices]
        if deploy:
            tasks = [task for task in TASKS if task in results[0].tasks]
            deployments.deploy_runs(session, dict.fromkeys(tasks, runs[0].run_id))
    return runs
