"""Scores a scenario's lists on a split, to measure the effect of its filters and rules."""

from dataclasses import replace
from functools import partial

from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.evaluation.metrics import ModelOutputs
from recsql.production import deployments, scenarios
from recsql.recommend import ranked_lists
from recsql.recommend.candidate_cache import CandidateCache
from recsql.recommend.item_catalog import ItemCatalog
from recsql.recommend.pipeline import run_pipeline
from recsql.search import item_similarity
from recsql.store import datasets, runs
from recsql.store.engine.sql_template import SqlQuery
from recsql.training import batch_scoring, model_config
from recsql.training.run_writer import Run, TrainingResult, store_runs
from recsql.training.trainer import Trainer


def evaluate_scenario(trainer: Trainer, name: str, split_name: str | None) -> Run:
    """Store a run with the lists of the scenario `name`.

    Its model is refitted on the split, since its run may have been trained on the test set.
    """
    split = trainer.find_fold(split_name)
    with trainer.file.read() as session:
        stored_scenarios = scenarios.load_scenarios(session)
        # Raises an error unless `name` is a scenario for this task.
        scenarios.get_scenario_request(stored_scenarios, name, "recommend")
        request = stored_scenarios[name].evaluate_conditions(session).request
        run = runs.resolve_run(session, "recommend", request.run)
    model, _ = model_config.deserialize_config(run)
    if model.backend != "local":
        raise OptionError(f"The scenario {name} uses {run}, which is not fitted in this process.")
    if request.exclude_query:
        log_warning("`exclude_query` is ignored, since its current rows may be in the test set.")
    fit = trainer.fit(model, trainer.load_dataset([model], split), request.n, run.seed)
    dataset = fit.dataset
    loaded_run = fit.loaded_run
    with trainer.file.read() as session:
        current_catalog = ItemCatalog.load(session, loaded_run.items)
    catalog = replace(
        batch_scoring.build_catalog(loaded_run, dataset),
        ids=current_catalog.ids[: len(loaded_run.items)],
        genres=current_catalog.genres,
    )
    log = dataset.log
    if request.repeats is not None:
        log = replace(log, repeats=request.repeats)
    batch, user_keys = batch_scoring.build_user_batch(loaded_run, replace(dataset, log=log), None)
    training_events = datasets.build_training_set_query(split.split_id, split.batch)
    pairs = SqlQuery("select distinct user_key, item_key from $events", events=training_events)
    load_vectors = partial(item_similarity.load_item_vectors, trainer.file, loaded_run.items, pairs)
    with trainer.limit_threads():
        lists = run_pipeline(batch, request, CandidateCache(catalog, loaded_run, load_vectors))
    result = TrainingResult(
        dataset,
        f"scenario {name}",
        fit.started_at,
        ModelOutputs(lists=ranked_lists.to_stored_columns(lists, catalog, user_keys)),
        trainer.cutoffs,
        request.n,
        params={"model": model.name},
        seed=run.seed,
        fit_seconds=fit.fit_seconds,
    )
    with deployments.open_run_transaction(trainer) as session:
        return store_runs(session, [result], "evaluate")
