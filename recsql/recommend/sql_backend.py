"""Serves requests through the SQL macros, without loading the run or importing numba."""

from collections.abc import Sequence
from functools import cached_property

from recsql.common.rows import Rows
from recsql.recommend.request import ListRequest, UserContext
from recsql.search import item_lookup
from recsql.store import event_log
from recsql.store.engine.session import Session
from recsql.store.live_runs import load_live_runs
from recsql.store.runs import RunRecord

# The scorer types that the macros score from a history alone, with no stored user state.
_STATELESS_SCORER_TYPES = ("item_weights", "links")
# The scorer types for which the macros can fold in a basket, and can predict a rating.
_BASKET_SCORER_TYPES = (*_STATELESS_SCORER_TYPES, "factors")
_PREDICTION_SCORER_TYPES = ("factors", "neighbors")


class SqlBackend:
    """Implements the single-request methods of `Recommender` on an open session."""

    def __init__(self, session: Session, run: RunRecord) -> None:
        self.run = run
        self._session = session
        self._event_log = event_log.load_event_log(session)
        self.is_implicit = self._event_log.is_implicit

    def can_serve(self, task: str, request: ListRequest) -> bool:
        """Return whether the macros would return the same rows as a `Recommender`."""
        scorer_type = self.run.shape
        context = request.user_context
        if request.has_rules:
            return False
        if task == "similar":
            return not (request.genre or request.exclude)
        if request.offset or context.attributes or context.ratings:
            return False
        if context.basket and scorer_type not in _BASKET_SCORER_TYPES:
            return False
        if task == "predict" and scorer_type not in _PREDICTION_SCORER_TYPES:
            return False
        if scorer_type in _STATELESS_SCORER_TYPES or self.run.batch == self._event_log.batch:
            return True
        # An append folds users into the live runs only.
        return any(
            live_run.run_id == self.run.run_id and live_task != "similar"
            for live_task, live_run in load_live_runs(self._session).items()
        )

    def recommend_items(self, requests: Sequence[ListRequest]) -> list[Rows]:
        return [self._call_recommend_macro(request) for request in requests]

    def _call_recommend_macro(self, request: ListRequest) -> Rows:
        context = request.user_context
        excluded_ids = list(request.exclude or ())
        excluded_keys = request.conditions.excluded_keys.get(context.user_id)
        if excluded_keys is not None:
            excluded_ids += self._session.run(
                "select item_id from _store.items where item_key in (from unnest($item_keys))",
                item_keys=excluded_keys.tolist(),
            ).get_column("item_id")
        rows = self._session.run(
            "from recommend($user, $n, $run, $genres, $among, $repeats, $items, $exclude)",
            user=context.user_id,
            items=list(context.basket) or None,
            n=request.offset + request.n,
            run=self.run.run_id,
            genres=list(request.genre or ()) or None,
            among=_get_allowed_ids(request),
            exclude=excluded_ids or None,
            repeats=request.repeats,
        )
        return Rows(rows.columns, rows.values[request.offset :])

    def list_similar_items(self, item_id: str, request: ListRequest) -> Rows:
        rows = self._session.run(
            "from similar_items($item, n := $n, run := $run, among := $among)",
            item=item_id,
            n=request.offset + request.n,
            run=self.run.run_id,
            among=_get_allowed_ids(request),
        )
        return Rows(rows.columns, rows.values[request.offset :])

    def predict_ratings(self, contexts: Sequence[UserContext], item_ids: Sequence[str]) -> Rows:
        """Predict exactly one pair."""
        [context] = contexts
        [item_id] = item_ids
        query = "from predict($user, $item, run := $run)"
        return self._session.run(query, user=context.user_id, item=item_id, run=self.run.run_id)

    def find_top_contributors(
        self, request: ListRequest, item_ids: Sequence[str]
    ) -> dict[str, tuple[str, float]]:
        rows = self._session.run(
            "from _store.explanations($user, $item_ids, $run, $basket) "
            "where rank = 1 and contribution > 0",
            user=request.user_context.user_id,
            basket=list(request.user_context.basket) or None,
            item_ids=item_ids,
            run=self.run.run_id,
        )
        return {
            target_id: (title or source_id, rating)
            for target_id, source_id, title, rating, *_ in rows.values
        }

    def load_history_items(self, context: UserContext) -> dict[str, bool]:
        rows = self._session.run(
            "select item_id, bool_or(_store.marks_seen(kind, rating)) from _store.named_events "
            "where user_id = $user_id group by all",
            user_id=context.user_id,
        )
        return dict(rows.values)

    def find_unknown_items(self, item_ids: Sequence[str]) -> list[str]:
        rows = self._session.run("recommend/known_items", item_ids=item_ids, run_id=self.run.run_id)
        known_ids = set(rows.get_column("item_id"))
        return [item_id for item_id in item_ids if item_id not in known_ids]

    @cached_property
    def titles(self) -> dict[str, str | None]:
        return dict(self._session.run("select item_id, title from _store.items").values)

    @cached_property
    def genres(self) -> list[str]:
        return item_lookup.load_genres(self._session)


def _get_allowed_ids(request: ListRequest) -> list[str] | None:
    """Return the item ids that pass both `among` and `where`, or None if neither is set."""
    matching_ids = request.conditions.matching_ids
    if request.among is None:
        return matching_ids
    if matching_ids is None:
        return list(request.among)
    return list(request.among.intersection(matching_ids))
