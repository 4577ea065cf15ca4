"""Ranks a study's models for the refit. A difference within the sampling error is a tie."""

from collections.abc import Sequence

from recsql.common.messages import log_warning
from recsql.models.base import Model
from recsql.store.engine.session import Session
from recsql.training.run_writer import Run

ModelRun = tuple[Model, Run]

# These score best on most public data sets (docs/models.md), so they are preferred in a tie.
DEFAULT_LIST_MODEL = "blend"
DEFAULT_RATING_MODEL = "bayes"
_USER_COUNT_QUERY = (
    "select count(*) from _store.user_scores where run_id = $run_id and metric = $metric"
)


def rank_list_models(
    session: Session, model_runs: Sequence[ModelRun], is_implicit: bool
) -> list[Model]:
    # For ratings, a listed item counts as a hit only if the user liked it.
    has_liked_metric = not is_implicit and any(
        "ndcg_liked_at_10" in run.metrics for _, run in model_runs
    )
    metric = "ndcg_liked_at_10" if has_liked_metric else "ndcg_at_10"
    return _rank_models(session, model_runs, metric, default_model=DEFAULT_LIST_MODEL)


def rank_rating_models(session: Session, model_runs: Sequence[ModelRun]) -> list[Model]:
    return _rank_models(session, model_runs, "rmse", default_model=DEFAULT_RATING_MODEL)


def _rank_models(
    session: Session, model_runs: Sequence[ModelRun], metric: str, default_model: str
) -> list[Model]:
    """Return the models by `metric`, with `default_model` first if it ties with the top one."""
    sign = 1 if metric == "rmse" else -1
    ranked_runs = [(model, run) for model, run in model_runs if metric in run.metrics]
    ranked_runs.sort(key=lambda model_run: sign * model_run[1].metrics[metric])
    models = [model for model, _ in ranked_runs]
    if len(ranked_runs) < 2:
        return models
    top_model, top_run = ranked_runs[0]
    tied_models = [
        model for model, run in ranked_runs[1:] if _is_tie(session, top_run, run, metric)
    ]
    if not tied_models:
        return models
    tied_models.insert(0, top_model)
    selected_model = next(
        (model for model in tied_models if model.name == default_model), top_model
    )
    reason = "is the default in a tie" if selected_model.name == default_model else "scored best"
    user_count = session.fetch_value(_USER_COUNT_QUERY, run_id=top_run.run_id, metric=metric)
    tied_names = ", ".join(dict.fromkeys(model.name for model in tied_models))
    log_warning(
        f"On {user_count:,} test users, {metric} shows no winner: the differences among "
        f"{tied_names} may be chance. {selected_model.name} is the first choice for the refit, "
        f"since it {reason}."
    )
    return [selected_model, *(model for model in models if model is not selected_model)]


def _is_tie(session: Session, first_run: Run, second_run: Run, metric: str) -> bool:
    """Return whether the 95 % interval of the difference includes 0, or there is no interval."""
    rows = session.run(
        "evaluation/compare_runs",
        first_run_id=first_run.run_id,
        second_run_id=second_run.run_id,
        is_same_split=True,
    )
    [row] = [row for row in rows.to_records() if row["metric"] == metric]
    return bool(row["low"] is None or row["low"] <= 0 <= row["high"])
