"""Selects and caches the backend of a request: the macros, a loaded run, or event counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from recsql.recommend import sql_conditions
from recsql.recommend.request import ListRequest, UserContext
from recsql.recommend.sql_backend import SqlBackend
from recsql.search import item_lookup
from recsql.store import runs
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.file_signature import get_file_signature
from recsql.store.engine.session import Session
from recsql.store.runs import RunRecord
from recsql.workflows.flush_spool import flush_spool_if_unlocked
from recsql.workflows.queries import list_warnings
lazy from recsql.models.scorers.base import has_scorer
lazy from recsql.recommend.co_purchases import CoPurchases
lazy from recsql.recommend.recommender import Recommender, load_recommender
lazy from recsql.recommend.trending import Trending

type Backend = Recommender | SqlBackend


class _CacheEntry(NamedTuple):
    file_signature: object
    # The request's `run` option, which is None for the live run.
    requested_run_id: int | None
    # Quoted, since `NamedTuple` evaluates annotations, which would import numba.
    recommender: "Recommender"  # noqa: UP037


class BackendCache:
    """Provides the backend of each request.

    Args:
        cache_runs: Whether each task's run stays in memory until the file changes. Otherwise the
            macros serve the requests that they support, which is faster than loading the run.
    """

    def __init__(self, file: DatabaseFile, cache_runs: bool) -> None:
        self.file = file
        self._cache_runs = cache_runs
        self._entries_by_task: dict[str, _CacheEntry] = {}
        # By class: a file signature and an instance.
        self._count_backends: dict[type, tuple[object, object]] = {}

    @contextmanager
    def open_backend(
        self, task: str, request: ListRequest, allow_macros: bool = True
    ) -> Iterator[tuple[Backend, ListRequest]]:
        """Yield the backend for `request`, and `request` with its SQL options evaluated."""
        if request.not_shown_for:
            flush_spool_if_unlocked(self.file)
        recommender = self._get_cached_recommender(task, request)
        if recommender is None:
            with self.file.read() as session:
                run = runs.resolve_run(session, task, request.run)
                request = _evaluate_request(session, request)
                sql_backend = SqlBackend(session, run)
                if allow_macros and self._should_use_macros(sql_backend, task, request):
                    _check_request(sql_backend, request)
                    yield sql_backend, request
                    return
                recommender = self._load_recommender(session, task, request.run, run)
        if self._cache_runs and (request.user_context.user_id or task == "predict"):
            recommender.history_loader.preload_if_small()
        _check_request(recommender, request)
        yield recommender, request

    def get_recommender(self, task: str, request: ListRequest) -> tuple[Recommender, ListRequest]:
        """Return a loaded recommender, and `request` with its SQL options evaluated."""
        with self.open_backend(task, request, allow_macros=False) as (backend, request):
            assert not isinstance(backend, SqlBackend)
            return backend, request

    def get_count_backend[CountBackend: (Trending, CoPurchases)](
        self, backend_class: type[CountBackend], request: ListRequest
    ) -> tuple[CountBackend, ListRequest]:
        """Return an instance of `backend_class`, and `request` with its SQL options evaluated."""
        signature = get_file_signature(self.file.path)
        cached_signature, backend = self._count_backends.get(backend_class, (None, None))
        if not isinstance(backend, backend_class) or cached_signature != signature:
            backend = backend_class(self.file)
        if self._cache_runs:
            self._count_backends[backend_class] = signature, backend
        if request.genre:
            item_lookup.require_genres(backend.catalog.genres.keys(), request.genre)
        if request.has_sql_options:
            with self.file.read() as session:
                request = _evaluate_request(session, request)
        return backend, request

    def _get_cached_recommender(self, task: str, request: ListRequest) -> Recommender | None:
        """Return the task's recommender if it can serve `request` without opening the file."""
        entry = self._entries_by_task.get(task)
        if entry is None or request.has_sql_options or entry.requested_run_id != request.run:
            return None
        is_current = entry.file_signature == get_file_signature(self.file.path)
        return entry.recommender if is_current else None

    def _should_use_macros(self, sql_backend: SqlBackend, task: str, request: ListRequest) -> bool:
        if not self._cache_runs and sql_backend.can_serve(task, request):
            return True
        # If a custom scorer's code is unavailable, the macros can still read its stored lists.
        context = request.user_context
        return (
            task == "recommend"
            and context == UserContext(context.user_id)
            and not request.has_rules
            and not has_scorer(sql_backend.run.shape)
        )

    def _load_recommender(
        self, session: Session, task: str, requested_run_id: int | None, run: RunRecord
    ) -> Recommender:
        signature = get_file_signature(self.file.path)
        entries = list(self._entries_by_task.values())
        for entry in entries:
            if entry.file_signature == signature and entry.recommender.run == run:
                recommender = entry.recommender
                break
        else:
            cached_recommenders = [entry.recommender for entry in entries]
            recommender, _ = load_recommender(self.file, session, run, cached_recommenders)
        if self._cache_runs:
            self._entries_by_task[task] = _CacheEntry(signature, requested_run_id, recommender)
        return recommender


def _evaluate_request(session: Session, request: ListRequest) -> ListRequest:
    return replace(request, conditions=sql_conditions.evaluate_conditions(session, request))


def _check_request(backend: Backend, request: ListRequest) -> None:
    """Validate the requested genres, and warn if the default run was trained on a split."""
    if request.genre:
        item_lookup.require_genres(backend.genres, request.genre)
    if request.run is None:
        list_warnings.warn_if_trained_on_split(backend.run)
