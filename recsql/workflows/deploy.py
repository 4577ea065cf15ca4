"""The `deploy` command: deploys a run, or rolls back the latest deployment."""

from recsql.common.errors import OptionError, RecsqlError
from recsql.production import deployments, scenarios
from recsql.store import runs
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.live_runs import TASKS, load_live_runs


def deploy_run(file: DatabaseFile, run_id: int | None, task: str | None, rollback: bool) -> None:
    """Deploy `run_id`, or roll back. If `task` is None, this applies to every possible task."""
    if (run_id is not None) == rollback:
        raise OptionError("Give either a run or `rollback=True`.")
    if task not in (None, *TASKS):
        raise OptionError(f"`for_` must be one of {', '.join(TASKS)}, not {task!r}.")
    with (
        file.write() as session,
        deployments.open_deployment_transaction(session, file.limits.thread_count),
    ):
        if run_id is None:
            _roll_back_with_scenarios(session, task)
        else:
            _deploy_for_tasks(session, run_id, task)


def _deploy_for_tasks(session: Session, run_id: int, task: str | None) -> None:
    if task:
        run = runs.resolve_run(session, task, run_id)
        tasks = [task]
    else:
        run = runs.get_run(session, run_id)
        tasks = [supported_task for supported_task in TASKS if supported_task in run.answers]
    if not tasks:
        raise RecsqlError(f"Run {run.run_id} ({run.model}) stores no model, so it can't answer.")
    deployments.deploy_runs(session, dict.fromkeys(tasks, run.run_id))


def _roll_back_with_scenarios(session: Session, task: str | None) -> None:
    """Roll back, and revert the scenarios that the withdrawn run's `refresh` updated."""
    previous_runs = load_live_runs(session)
    deployments.roll_back_deployment(session, [task] if task else TASKS)
    current_runs = load_live_runs(session)
    withdrawn_run_ids = [
        live_run.run_id
        for live_task, live_run in previous_runs.items()
        if live_run != current_runs[live_task]
    ]
    replacements = session.run("production/scenario_runs", withdrawn_run_ids=withdrawn_run_ids)
    scenarios.replace_runs(session, dict(replacements.values))
