"""Reads statistics, runs and results as `Rows`, without importing pandas."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Literal

from recsql.common.rows import Rows
from recsql.evaluation import leaderboard
from recsql.production import experiment_results
from recsql.store import splits
from recsql.store.database_file import DatabaseFile
from recsql.store.engine import sandbox
from recsql.store.live_runs import LiveRun, load_live_runs

_FETCH_BATCH_SIZE = 10_000


class Overview:
    def __init__(self, file: DatabaseFile) -> None:
        self.file = file

    def load_stats(self) -> Rows:
        with self.file.read() as session:
            return session.run("workflows/queries/stats")

    def load_split_stats(self, name: str) -> Rows:
        with self.file.read() as session:
            names = [split.name for split in splits.find_splits(session, name)]
            return session.run("from split_stats where list_contains($names, split)", names=names)

    def load_leaderboard(
        self,
        run_ids: Sequence[int] | None = None,
        cutoffs: Sequence[int] = (),
        split: str | None = None,
        metrics: Sequence[str] = (),
    ) -> Rows:
        with self.file.read() as session:
            return leaderboard.load_leaderboard(session, run_ids, cutoffs, split, metrics)

    def compare_runs(self, first_run_id: int, second_run_id: int) -> Rows:
        with self.file.read() as session:
            return leaderboard.compare_runs(session, first_run_id, second_run_id)

    def is_implicit(self) -> bool:
        """Return whether the events are implicit feedback, such as purchases, not ratings."""
        with self.file.read() as session:
            return bool(session.fetch_record("store/event_log")["is_implicit"])

    def list_live_runs(self) -> Rows:
        with self.file.read() as session:
            return Rows(list(LiveRun._fields), list(load_live_runs(session).values()))

    def read_table(self, name: Literal["scenarios", "experiments"]) -> Rows:
        with self.file.read() as session:
            return session.run(f"from _store.{name} order by 1")

    def load_experiment_results(
        self, name: str | None = None
    ) -> experiment_results.ExperimentResults:
        with self.file.read() as session:
            return experiment_results.load_results(session, name)

    @contextmanager
    def stream_query(self, query: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
        """Run `query` in the sandbox, and yield its column names and an iterator over its rows."""
        with self.file.read() as session:
            result = sandbox.execute_query(session, query)
            columns = [column[0] for column in result.description]
            yield (
                columns,
                chain.from_iterable(iter(lambda: result.fetchmany(_FETCH_BATCH_SIZE), [])),
            )
