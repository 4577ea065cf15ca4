"""Lists, inserts and drops stored runs."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from recsql.common.errors import RecsqlError
from recsql.common.options import RUN
from recsql.store.engine.session import Session
from recsql.store.event_log import Funnel
from recsql.store.tables import find_tables_with_column


@dataclass(frozen=True)
class RunRecord:
    """A row of `_store.runs`."""

    run_id: int
    model: str
    # JSON: every option, including the values that were derived from the data.
    params: str
    # JSON: the options as the user passed them, and the validation settings.
    options: str
    # The command that created the run.
    origin: str
    split_id: int | None
    first_fold_run_id: int
    batch: int
    repeats: bool
    seed: int
    started_at: datetime
    fit_seconds: float
    # The scorer type.
    shape: str
    # JSON: the scalar settings of the scorer.
    settings: str
    # The tasks that the run supports.
    answers: list[str]
    min_support: int
    mean_rating: float
    min_rating: float
    max_rating: float
    funnel: Funnel = field(hash=False)

    def __str__(self) -> str:
        return f"run {self.run_id} ({self.model})"


def list_runs(session: Session) -> list[RunRecord]:
    rows = session.run("from _store.runs order by run_id")
    return [RunRecord(**record) for record in rows.to_records()]


def get_run(session: Session, run_id: int) -> RunRecord:
    run_id = RUN.validate(run_id)
    if matches := [run for run in list_runs(session) if run.run_id == run_id]:
        return matches[0]
    raise RecsqlError(f"There is no run {run_id}. `runs()` lists the runs.")


def resolve_run(session: Session, task: str, run_id: int | None = None) -> RunRecord:
    """Return run `run_id`, or the live run if it is None. Raise unless the run supports `task`."""
    query = "from _store.answering_run($run_id, $task)"
    return RunRecord(**session.fetch_record(query, run_id=RUN.validate(run_id), task=task))


def allocate_run_id(session: Session) -> int:
    return int(session.fetch_value("select nextval('_store.run_ids')"))


def insert_run(session: Session, run: RunRecord) -> None:
    session.run("insert into _store.runs by name select unnest($run)", run=asdict(run))


def insert_trials(session: Session, trials: list[dict[str, Any]]) -> None:
    session.run("store/runs/insert_trials", trials=trials)


def drop_runs(session: Session, run_ids: list[int]) -> None:
    """Delete all rows of the runs `run_ids`. Their trials and deployment history are retained."""
    set_clauses = {"_store.trials": "run_id = null", "_store.deployments": "is_standing = false"}
    for table in find_tables_with_column(session, "run_id"):
        if table in set_clauses:
            statement = f"update {table} set {set_clauses[table]}"
        else:
            statement = f"delete from {table}"
        session.run(f"{statement} where list_contains($ids::integer[], run_id)", ids=run_ids)
