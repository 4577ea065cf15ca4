"""Updates the per-user state that the macros read, after an append or an erasure."""

from dataclasses import replace

import numpy as np

from recsql.common.messages import log_warning
from recsql.data.index import Index
from recsql.data.interactions import Interactions
from recsql.data.users import Users
from recsql.models.scorers.base import UnknownScorerTypeError, get_scorer_class
from recsql.recommend import scoring, stored_events
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import datasets, event_log, run_state
from recsql.store.engine.session import Session
from recsql.store.runs import RunRecord


def fold_in_changed_users(session: Session, run: RunRecord) -> None:
    """Compute and store the state of each user whose history changed after `run` was fitted."""
    try:
        if not get_scorer_class(run.shape).needs_user_state:
            return
    except UnknownScorerTypeError:
        log_warning(f"Without the code of its scorer, {run} can't score users with new events.")
        return
    changed_users = session.fetch_arrays(
        "recommend/changed_users", run_id=run.run_id, batch=run.batch
    )
    is_stale = ~changed_users["is_folded_in"]
    if not is_stale.any():
        return
    stale_users = {
        "user_key": changed_users["user_key"][is_stale],
        "batch": changed_users["last_batch"][is_stale],
    }
    loaded_run = LoadedRun.load(session, run)
    user_index = Index(stale_users["user_key"])
    columns, training_indices, is_unchanged = stored_events.load_histories(
        session, run, loaded_run, user_index
    )
    histories = Interactions.from_columns(columns, user_index, loaded_run.items, keep_log=True)
    users = Users(histories, training_indices, is_unchanged)
    has_shortlists = "recommend" in run.answers and not loaded_run.scorer.is_ranked_in_sql
    shortlists = scoring.get_shortlists(loaded_run, users) if has_shortlists else None
    baseline_bias = loaded_run.baseline.compute_user_state(users).bias
    assert baseline_bias is not None
    session.run(
        "store/run_state/delete_fold_in_rows",
        run_id=run.run_id,
        batch=run.batch,
        folded=run_state.to_frame(stale_users),
    )
    user_state = loaded_run.scorer.compute_user_state(users)
    run_state.save_users(
        session, run.run_id, stale_users, user_state, baseline_bias, shortlists, loaded_run.items
    )


def recompute_shortlists(session: Session, run: RunRecord) -> None:
    """Recompute, after an erasure, the shortlists of a run that scores from its training set."""
    loaded_run = LoadedRun.load(session, run)
    depth = loaded_run.shortlists.items.shape[1] if loaded_run.shortlists else 0
    events = datasets.build_training_set_query(run.split_id, run.batch)
    is_implicit = event_log.load_event_log(session).is_implicit
    columns = datasets.fetch_event_columns(session, events, is_implicit, True)
    histories = Interactions.from_columns(columns, loaded_run.users, loaded_run.items)
    users = Users.from_training(histories)
    lists = scoring.get_shortlists(replace(loaded_run, shortlists=None), users, depth)
    entry_indices = lists.get_entry_indices()
    user_indices = entry_indices[0]
    rows = {
        "user_key": loaded_run.users.keys[user_indices],
        "batch": np.full(len(user_indices), run.batch, np.int32),
        "item_key": loaded_run.items.keys[lists.items[entry_indices]],
        "score": lists.scores[entry_indices],
    }
    fold_in_count = session.fetch_value("erasure/shortlists", run_id=run.run_id, batch=run.batch)
    run_state.insert_rows(session, "shortlists", run.run_id, rows)
    if fold_in_count:
        fold_in_changed_users(session, run)
