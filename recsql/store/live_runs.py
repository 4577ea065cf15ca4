"""Looks up the run that serves each task."""

from typing import NamedTuple

from recsql.store.engine.session import Session

TASKS = ("predict", "recommend", "similar")


class LiveRun(NamedTuple):
    """The run that serves a task. The field names are the public columns of `deploy`."""

    question: str
    run_id: int
    model: str
    # If False, the run is live because it is the newest one that supports the task.
    is_deployed: bool
    is_of_split: bool


def load_live_runs(session: Session) -> dict[str, LiveRun]:
    return {row[0]: LiveRun(*row) for row in session.run("store/runs/live_runs").values}
