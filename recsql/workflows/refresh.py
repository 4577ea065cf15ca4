"""Refits the runs in use on all the data, checks them for drift, and deploys them together."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import NamedTuple

from recsql.common.errors import RecsqlError, RefreshCheckError
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.evaluation.drift_checks import DriftCheck, DriftChecker
from recsql.production import deployments, scenarios
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import event_log, runs
from recsql.store.engine.session import Session
from recsql.store.live_runs import LiveRun, load_live_runs
from recsql.training import model_config
from recsql.training.run_writer import TrainingResult, store_runs
from recsql.training.trainer import Trainer, TrainingJob

_ORIGIN = "refresh"


class RunUsage(NamedTuple):
    """A task that a run serves: for `scenario` or, if that is None, as the live run."""

    task: str
    scenario: str | None
    old_run_id: int


def refresh_runs(trainer: Trainer, force: bool) -> None:
    """Refit, store and deploy the live runs and the runs that scenarios reference.

    Raises RefreshCheckError, with the new runs stored but not deployed, if a drift check fails
    and `force` is False.
    """
    with trainer.file.read() as session:
        live_runs = load_live_runs(session)
        usages = [RunUsage(task, None, live_run.run_id) for task, live_run in live_runs.items()]
        usages += [
            RunUsage(scenario.task, scenario.name, scenario.request.run)
            for scenario in scenarios.load_scenarios(session).values()
            if scenario.request.run
        ]
        old_runs = {usage.old_run_id: runs.get_run(session, usage.old_run_id) for usage in usages}
        jobs = {run_id: _build_refit_job(session, run) for run_id, run in old_runs.items()}
    if not live_runs:
        raise RecsqlError(
            "No model is live, so there is nothing to refresh. Fit one with "
            "`train(MODEL, all=True)`. Runs from `evaluate` store no model."
        )
    results = dict(zip(jobs, trainer.run_jobs(list(jobs.values())), strict=True))
    for task, _, run_id in usages:
        if task not in results[run_id].tasks:
            raise RecsqlError(
                f"The refit of {old_runs[run_id]} no longer supports {task}, so nothing was "
                "changed. Choose another run with `deploy(RUN)`."
            )
    checks: dict[RunUsage, DriftCheck] = {}
    for run_id, job in jobs.items():
        run_usages = [usage for usage in usages if usage.old_run_id == run_id]
        checks |= _check_refit(trainer, run_usages, job, results[run_id])
    failures = [(usage, check.reason) for usage, check in checks.items() if check.reason]
    should_deploy = force or not failures
    new_run_ids = _store_refits(trainer, live_runs, results, checks, should_deploy)
    for usage, check in checks.items():
        if check.hit_rate_at_10 is not None and usage.scenario is None:
            log_warning(
                f"Since {old_runs[usage.old_run_id]} was fitted, {check.hit_rate_at_10:.1%} of the "
                "active users had an event on an item in their top 10 "
                f"({check.popular_hit_rate_at_10:.1%} with popular)."
            )
    if not should_deploy:
        usage, reason = failures[0]
        raise RefreshCheckError(
            f"Run {new_run_ids[usage.old_run_id]} is held back, and the old runs stay live: for "
            f"{usage.task}, {reason}. Check the latest ingests, and revert a corrupt one with "
            "`drop(ingest=BATCH)`. If the change is real, use `refresh(force=True)`."
        )


def _build_refit_job(session: Session, run: runs.RunRecord) -> TrainingJob:
    model, validation_settings = model_config.deserialize_config(run)
    query = "select max(rank) from _store.recommendations where run_id = $run_id"
    top_n = session.fetch_value(query, run_id=run.run_id) or 0
    return TrainingJob(model, None, top_n, run.seed, validation_settings)


def _check_refit(
    trainer: Trainer, usages: list[RunUsage], job: TrainingJob, result: TrainingResult
) -> dict[RunUsage, DriftCheck]:
    """Compare `result` with the old run, once for each of that run's `usages`."""
    with track_progress("Checking the new run"):
        with trainer.file.read(no_timeout=True) as session, trainer.limit_threads():
            old_run = runs.get_run(session, usages[0].old_run_id)
            checker = DriftChecker(session, old_run, trainer.log)
        refit_old_events = cache(partial(_refit_old_events, trainer, job, old_run.batch))
        new_run = _get_loaded_run(result)
        with trainer.limit_threads():
            return {
                usage: checker.check_run(usage.task, new_run, refit_old_events) for usage in usages
            }


def _refit_old_events(trainer: Trainer, job: TrainingJob, batch: int, seed: int) -> LoadedRun:
    """Fit `job` with the current settings on the events up to `batch` that are still stored."""
    old_trainer = copy.copy(trainer)
    old_trainer.log = replace(trainer.log, batch=batch, excludes_dropped=True)
    [result] = old_trainer.run_jobs([job._replace(top_n=0, seed=seed)])
    return _get_loaded_run(result)


def _get_loaded_run(result: TrainingResult) -> LoadedRun:
    assert result.loaded_run is not None
    return result.loaded_run


def _store_refits(
    trainer: Trainer,
    live_runs: Mapping[str, LiveRun],
    results: Mapping[int, TrainingResult],
    checks: Mapping[RunUsage, DriftCheck],
    should_deploy: bool,
) -> dict[int, int]:
    """Store `results` and `checks`, and return the new run id for each old run id.

    Runs are stored even if `should_deploy` is False, so that they can be inspected.
    """
    with deployments.open_run_transaction(trainer, announce=should_deploy) as session:
        current_live_runs = load_live_runs(session)
        if _get_deployed_run_ids(current_live_runs) != _get_deployed_run_ids(live_runs):
            raise RecsqlError(
                "Another deployment was made while the models were fitting. It stays live, and "
                "nothing was stored. To refit it, call `refresh()` again."
            )
        # Record the runs that were live without a deployment, so that a rollback finds them.
        deployments.deploy_runs(
            session, {task: run.run_id for task, run in current_live_runs.items()}
        )
        new_run_ids = {
            old_run_id: store_runs(session, [result], _ORIGIN).run_id
            for old_run_id, result in results.items()
        }
        retained_run_ids = {*new_run_ids.keys(), *new_run_ids.values()}
        if should_deploy:
            deployments.deploy_runs(
                session, {task: new_run_ids[run.run_id] for task, run in live_runs.items()}
            )
            scenarios.replace_runs(session, new_run_ids)
        else:
            past_deployments = session.run("select run_id from _store.deployments")
            retained_run_ids.update(past_deployments.get_column("run_id"))
        _drop_old_refits(session, retained_run_ids | scenarios.list_referenced_runs(session))
        _insert_checks(session, checks, new_run_ids, should_deploy)
        has_newer_events = event_log.load_event_log(session).batch > trainer.log.batch
    if has_newer_events:
        log_warning(
            "More data was ingested during the fit. Recommendations reflect it, and the next "
            "`refresh()` trains on it."
        )
    return new_run_ids


def _insert_checks(
    session: Session,
    checks: Mapping[RunUsage, DriftCheck],
    new_run_ids: Mapping[int, int],
    is_deployed: bool,
) -> None:
    refreshed_at = datetime.now(UTC).replace(tzinfo=None)
    for usage, check in checks.items():
        row = {
            "refreshed_at": refreshed_at,
            "is_deployed": is_deployed,
            "question": usage.task,
            "scenario": usage.scenario,
            "old_run_id": usage.old_run_id,
            "new_run_id": new_run_ids[usage.old_run_id],
            **check._asdict(),
        }
        session.run("insert into _store.refreshes by name select unnest($row)", row=row)


def _get_deployed_run_ids(live_runs: Mapping[str, LiveRun]) -> dict[str, int]:
    return {task: run.run_id for task, run in live_runs.items() if run.is_deployed}


def _drop_old_refits(session: Session, retained_run_ids: set[int]) -> None:
    """Drop the runs that `refresh` created, except `retained_run_ids`."""
    refit_run_ids = {run.run_id for run in runs.list_runs(session) if run.origin == _ORIGIN}
    runs.drop_runs(session, sorted(refit_run_ids - retained_run_ids))
