"""Records which run serves each task. Every deployment and rollback is a row."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.store import event_log, runs, views
from recsql.store.engine.session import Session
from recsql.store.live_runs import TASKS, LiveRun, load_live_runs
lazy from recsql.kernels.threads import use_thread_pool
lazy from recsql.production import fold_in
lazy from recsql.training.trainer import Trainer


def deploy_runs(session: Session, run_ids: Mapping[str, int]) -> None:
    """Deploy `run_ids`, which maps tasks to runs, as a single step of the rollback history."""
    deployed_ids = {
        task: live_run.run_id
        for task, live_run in load_live_runs(session).items()
        if live_run.is_deployed
    }
    new_ids = {task: run_id for task, run_id in run_ids.items() if deployed_ids.get(task) != run_id}
    _insert_deployments(session, new_ids, is_rollback=False)


def roll_back_deployment(session: Session, tasks: Sequence[str]) -> None:
    """Withdraw the latest deployment step of `tasks`, and record which runs are live again."""
    previous_runs = load_live_runs(session)
    if not session.fetch_value("production/deployments/withdraw", tasks=list(tasks)):
        raise RecsqlError(
            "There is no earlier deployment to roll back to. Choose a run with `deploy(RUN)`."
        )
    restored_ids = {
        task: live_run.run_id
        for task, live_run in load_live_runs(session).items()
        if live_run != previous_runs[task]
    }
    _insert_deployments(session, restored_ids, is_rollback=True)


def _insert_deployments(session: Session, run_ids: Mapping[str, int], is_rollback: bool) -> None:
    session.run(
        "production/deployments/insert",
        tasks=list(run_ids),
        run_ids=list(run_ids.values()),
        is_rollback=is_rollback,
    )


@contextmanager
def open_deployment_transaction(
    session: Session, thread_count: int, *, announce: bool = True
) -> Iterator[None]:
    """Open a transaction that may change the live runs, and update those before it commits.

    Args:
        thread_count: The threads for folding changed users into the live runs.
        announce: Whether to log the tasks whose live run changed.
    """
    with session.transaction():
        previous_runs = load_live_runs(session)
        yield
        views.sync_runs(session)
        session.run("store/delete_dropped_events")
        current_runs = load_live_runs(session)
        _record_implicit_rollbacks(session, previous_runs, current_runs)
        update_live_runs(session, thread_count)
    changed_tasks = [task for task in TASKS if previous_runs.get(task) != current_runs.get(task)]
    if changed_tasks and announce:
        log_warning(_describe_live_runs(changed_tasks, current_runs))


@contextmanager
def open_run_transaction(trainer: Trainer, *, announce: bool = False) -> Iterator[Session]:
    """Open the transaction that stores finished fits. It waits for the lock with no timeout."""
    with (
        trainer.file.write(no_timeout=True) as session,
        track_progress("Storing the run"),
        open_deployment_transaction(session, trainer.file.limits.thread_count, announce=announce),
    ):
        event_log.require_unchanged(session, trainer.event_counts)
        yield session


def _record_implicit_rollbacks(
    session: Session, previous_runs: Mapping[str, LiveRun], current_runs: Mapping[str, LiveRun]
) -> None:
    """Record a rollback for each task whose live run was dropped for an earlier deployment."""
    changed_tasks = [
        task
        for task, live_run in current_runs.items()
        if task in previous_runs and live_run.is_deployed and live_run != previous_runs[task]
    ]
    if not changed_tasks:
        return
    existing_ids = {run.run_id for run in runs.list_runs(session)}
    restored_ids = {
        task: current_runs[task].run_id
        for task in changed_tasks
        if previous_runs[task].run_id not in existing_ids
    }
    if restored_ids:
        _insert_deployments(session, restored_ids, is_rollback=True)


def update_live_runs(session: Session, thread_count: int) -> None:
    """Fold changed users into the live runs. Other runs fold them in at request time."""
    run_ids = {
        live_run.run_id for task, live_run in load_live_runs(session).items() if task != "similar"
    }
    for run_id in sorted(run_ids):
        run = runs.get_run(session, run_id)
        if run.batch < event_log.load_event_log(session).batch:
            with use_thread_pool(thread_count):
                fold_in.fold_in_changed_users(session, run)


def _describe_live_runs(tasks: Sequence[str], live_runs: Mapping[str, LiveRun]) -> str:
    tasks_by_label: dict[str, list[str]] = {}
    for task in tasks:
        label = "No run"
        if live_run := live_runs.get(task):
            label = f"Run {live_run.run_id} ({live_run.model})"
            if live_run.is_of_split:
                label += ", which saw only a split,"
        tasks_by_label.setdefault(label, []).append(task)
    return " ".join(
        f"{label} now answers {' and '.join(run_tasks)}."
        for label, run_tasks in tasks_by_label.items()
    )
