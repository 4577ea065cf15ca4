"""Writes a training set as Parquet for Spark, and reads back its pairs and the fitted factors."""

import glob
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recsql.common.errors import RecsqlError
from recsql.data.index import Columns, Index
from recsql.data.interactions import Interactions
from recsql.kernels import Array
from recsql.store import datasets, run_state
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery
from recsql.store.event_log import EventLog

_TEST_USERS_QUERY = "select distinct user_key from _store.test_set($split_id)"


@dataclass(frozen=True)
class PairStats:
    """Statistics of the ratings or, for implicit events, of each pair's summed weight."""

    n_pairs: int
    mean: float
    std: float
    geometric_mean: float
    min_value: float
    max_value: float


@dataclass(frozen=True)
class StagedEntities:
    """The users or the items, each with a pair count and a baseline bias."""

    index: Index
    pair_counts: Array
    bias: Array


@dataclass(frozen=True)
class SparkInput:
    directory: Path
    stats: PairStats
    users: StagedEntities
    items: StagedEntities
    test_user_keys: Array

    def read_pairs(
        self, session: Session, user_slice: slice, sampling_interval: int = 1
    ) -> Interactions:
        """Read about one in `sampling_interval` of the pairs of the users in `user_slice`."""
        columns = session.fetch_arrays(
            "training/spark/read_pairs",
            path=self._build_glob("pairs.parquet"),
            start_user=user_slice.start,
            stop_user=user_slice.stop,
            sampling_interval=sampling_interval,
        )
        shape = (user_slice.stop - user_slice.start, len(self.items.index))
        return Interactions.from_rows(
            columns["user"] - user_slice.start, columns["item"], columns["rating"], shape
        )

    def read_vectors(self, session: Session, n_factors: int) -> list[Array]:
        """Read the user vectors and the item vectors. Vectors that Spark omitted are NaN."""
        matrices = []
        for subdirectory, entities in (("users", self.users), ("items", self.items)):
            path = self._build_glob(f"{subdirectory}/*.parquet")
            columns = session.fetch_arrays("training/spark/read_factors", path=path)
            matrix = np.full((len(entities.index), n_factors), np.nan, np.float32)
            matrix[columns["row_index"], columns["factor_index"]] = columns["value"]
            matrices.append(matrix)
        return matrices

    def _build_glob(self, relative_pattern: str) -> str:
        return f"{glob.escape(str(self.directory))}/{relative_pattern}"


def stage_training_set(
    session: Session,
    directory: Path,
    split_id: int | None,
    log: EventLog,
    *,
    damping: float,
    sweep_count: int,
    weight_power: float,
) -> SparkInput:
    """Write Spark's training targets to pairs.parquet in `directory`.

    Args:
        damping: The regularization of the baseline biases, for ratings.
        sweep_count: The number of alternating item and user bias updates, for ratings.
        weight_power: The exponent of the log-scaled weights, for implicit events.
    """
    if log.excludes_dropped:
        events = datasets.build_retained_events_query(log.batch)
    else:
        events = datasets.build_training_set_query(split_id, log.batch)
    pairs = session.create_temp_table(
        "training/spark/pairs", events=events, is_implicit=log.is_implicit
    )
    stats = PairStats(**session.fetch_record("training/spark/pair_stats", pairs=pairs))
    if not stats.n_pairs:
        raise RecsqlError(
            "There is nothing to learn from: the split was dropped, or its users were erased."
        )
    users = _index_entities(session, pairs, "user")
    items = _index_entities(session, pairs, "item")

    def update_biases(entities: Relation, other_entities: Relation) -> None:
        session.run(
            "training/spark/update_biases",
            pairs=pairs,
            mean=stats.mean,
            entities=entities,
            other_entities=other_entities,
            damping=damping,
        )

    if not log.is_implicit:
        update_biases(users, items)
        for _ in range(sweep_count):
            update_biases(items, users)
            update_biases(users, items)
    targets = SqlQuery(
        "training/spark/targets",
        pairs=pairs,
        users=users,
        items=items,
        is_implicit=log.is_implicit,
        mean=stats.mean,
        std=stats.std,
        geometric_mean=stats.geometric_mean,
        power=weight_power,
    )
    path = str(directory / "pairs.parquet")
    session.run("copy (from $targets) to $path (format parquet)", targets=targets, path=path)
    return SparkInput(
        directory,
        stats,
        _fetch_entities(session, users, "user_key"),
        _fetch_entities(session, items, "item_key"),
        session.fetch_arrays(_TEST_USERS_QUERY, split_id=split_id)["user_key"],
    )


def _index_entities(session: Session, pairs: Relation, entity: str) -> Relation:
    """Create a table that gives each `entity` ("user" or "item") in `pairs` a row index."""
    ids = SqlQuery(f"select {entity}_key, id_number, {entity}_id as id from _store.{entity}s")
    return session.create_temp_table("training/spark/index_entities", pairs=pairs, ids=ids)


def _fetch_entities(session: Session, table: Relation, key_column: str) -> StagedEntities:
    columns = session.fetch_arrays("from $entities order by row_index", entities=table)
    return StagedEntities(Index(columns[key_column]), columns["n_pairs"], columns["bias"])


def load_unrated_pairs(
    session: Session, split_id: int | None, batch: int, user_keys: Array
) -> Columns:
    return session.fetch_arrays(
        "from $unrated_pairs semi join $users using (user_key)",
        unrated_pairs=SqlQuery("store/datasets/unrated_pairs", split_id=split_id, batch=batch),
        users=run_state.to_frame({"user_key": user_keys}),
    )
