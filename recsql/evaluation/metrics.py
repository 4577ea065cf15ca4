"""Computes and stores a run's metrics. The formulas are in sql/evaluation/."""

from collections.abc import Sequence
from dataclasses import dataclass

from recsql.common.errors import RecsqlError
from recsql.data.index import Columns
from recsql.store import run_state, splits
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery
from recsql.store.splits import Split

# The leaderboard and its confidence intervals use this cutoff, so it is always computed.
DEFAULT_CUTOFF = 10
# The columns of sql/evaluation/precision_recall_ndcg.sql.
LIST_METRICS = (
    "precision",
    "recall",
    "recall_per_user",
    "ndcg",
    "ndcg_liked",
    "hit_rate",
    "mrr",
    "map",
    "precision_known",
    "recall_known",
    "ndcg_known",
    "coverage",
)
_EMPTY_USER_METRICS_QUERY = "select * exclude (run_id) from _store.user_metrics where false"


@dataclass(frozen=True)
class ModelOutputs:
    """The predictions and lists of a model or of an external tool."""

    # user_key, item_key, rating, prediction, is_fallback and optionally sd, per test rating.
    predictions: Columns | Relation | None = None
    # user_key, rank, item_key, score and is_fallback.
    lists: Columns | None = None


@dataclass(frozen=True)
class RunMetrics:
    values: dict[str, float]
    user_metrics_query: SqlQuery


def compute_metrics(
    session: Session,
    split: Split,
    outputs: ModelOutputs,
    mean_rating: float,
    cutoffs: Sequence[int],
) -> RunMetrics:
    """Compute the overall and per-user metrics of `outputs`, without writing to the database.

    Args:
        mean_rating: The training mean, which is the constant prediction behind `mae_of_mean`.
        cutoffs: The list lengths to evaluate, in addition to DEFAULT_CUTOFF.
    """
    if split.split_id not in {
        stored_split.split_id for stored_split in splits.list_splits(session)
    }:
        raise RecsqlError(f"The split {split.name!r} was dropped while the model was fitting.")
    values: dict[str, float | None] = {}
    user_errors: SqlQuery | Relation = SqlQuery(_EMPTY_USER_METRICS_QUERY)
    default_cutoff_hits: SqlQuery | Relation = SqlQuery(_EMPTY_USER_METRICS_QUERY)
    if (predictions := outputs.predictions) is not None:
        table = (
            predictions if isinstance(predictions, Relation) else run_state.to_frame(predictions)
        )
        user_errors = session.create_temp_table(
            "evaluation/user_errors", predictions=table, mean_rating=mean_rating
        )
        values |= session.fetch_record("evaluation/mae_rmse", user_errors=user_errors)
    if outputs.lists is not None:
        lists = run_state.to_frame(outputs.lists)
        test_pairs = session.create_temp_table(
            "evaluation/test_pair_ranks", lists=lists, split_id=split.split_id, batch=split.batch
        )
        for cutoff in sorted({DEFAULT_CUTOFF, *cutoffs}):
            user_hits = session.create_temp_table(
                "evaluation/user_hits", test_pairs=test_pairs, k=cutoff
            )
            rows = session.run(
                "evaluation/precision_recall_ndcg",
                user_hits=user_hits,
                lists=lists,
                split_id=split.split_id,
                k=cutoff,
            )
            for row in rows.to_records():
                values |= {f"{name}_at_{cutoff}": value for name, value in row.items()}
            if cutoff == DEFAULT_CUTOFF:
                default_cutoff_hits = user_hits
        values |= session.fetch_record(
            "evaluation/list_user_counts", user_hits=default_cutoff_hits, lists=lists
        )
    return RunMetrics(
        {name: value for name, value in sorted(values.items()) if value is not None},
        SqlQuery("evaluation/user_metrics", user_errors=user_errors, user_hits=default_cutoff_hits),
    )


def save_metrics(session: Session, run_id: int, run_metrics: RunMetrics) -> None:
    session.run(
        "insert into metrics select $run_id, unnest($names::text[]), unnest($scores::double[])",
        run_id=run_id,
        names=list(run_metrics.values.keys()),
        scores=list(run_metrics.values.values()),
    )
    run_state.insert_rows(session, "user_metrics", run_id, run_metrics.user_metrics_query)
