"""An in-memory snapshot of the database, which serves requests without locking the file."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import duckdb

from recsql.common.errors import BrokenFilterError, OptionError, RecsqlError
from recsql.common.messages import log_warning
from recsql.ingest.live_events import EventValidator
from recsql.production import impressions
from recsql.production.scenario_resolver import ScenarioResolver
from recsql.production.scenarios import Scenario
from recsql.recommend.co_purchases import CoPurchases
from recsql.recommend.recommender import Recommender, load_recommender
from recsql.recommend.request import ListRequest, UserContext
from recsql.recommend.trending import Trending
from recsql.store import runs
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.erasures import Erasures
from recsql.store.live_runs import load_live_runs

_SMALL_DATABASE_MAX_EVENTS = 1_000_000


class Snapshot:
    """The live runs, all histories, the named filters and the scenarios.

    Args:
        filters: SQL conditions on the items, by name.
        previous: An earlier snapshot, whose unchanged runs and histories are reused.
        with_event_validator: Whether to load what is needed to validate posted events.
    """

    def __init__(
        self,
        file: DatabaseFile,
        session: Session,
        filters: Mapping[str, str],
        previous: Snapshot | None = None,
        with_event_validator: bool = False,
    ) -> None:
        self._file = file
        self.run_ids = {task: live_run.run_id for task, live_run in load_live_runs(session).items()}
        event_count = session.fetch_value("select count(*) from _store.events")
        self.is_small = event_count <= _SMALL_DATABASE_MAX_EVENTS

        # These are for a server that records events and impressions.
        self.watermarks = impressions.load_watermarks(session)
        self.erasures = Erasures.from_session(session)
        self.is_copy: bool = session.fetch_value("select is_copy from _store.settings")
        self.event_validator = EventValidator.load(session) if with_event_validator else None

        self.broken_filters: list[str] = []
        filter_scenarios = {
            name: Scenario(name, "", ListRequest(where=condition))
            for name, condition in filters.items()
        }
        self._filters = self._evaluate_scenarios(
            session, filter_scenarios, "filter", raise_errors=previous is None
        )
        resolver = ScenarioResolver.load(session)
        self.scenarios = self._evaluate_scenarios(session, resolver.scenarios, "scenario")
        broken_names = resolver.scenarios.keys() - self.scenarios.keys()
        self._resolver = ScenarioResolver(self.scenarios, resolver.experiments, broken_names)
        self.excludes_impressions = any(
            scenario.request.not_shown_for for scenario in self.scenarios.values()
        )
        self._recommenders = self._load_recommenders(session, previous)

    def _evaluate_scenarios(
        self,
        session: Session,
        scenarios: Mapping[str, Scenario],
        label: str,
        raise_errors: bool = False,
    ) -> dict[str, Scenario]:
        """Return the scenarios whose SQL runs, and add the others to `broken_filters`."""
        valid_scenarios = {}
        for name, scenario in scenarios.items():
            try:
                valid_scenarios[name] = scenario.evaluate_conditions(session)
            except (RecsqlError, duckdb.Error) as error:
                if raise_errors:
                    raise
                # One failure must not block the reload, which may carry an erasure.
                log_warning(
                    f"Requests for the {label} {name} are refused until it works again. {error}"
                )
                self.broken_filters.append(name)
        return valid_scenarios

    def _load_recommenders(
        self, session: Session, previous: Snapshot | None
    ) -> dict[int, Recommender]:
        """Load each run that is live or that a scenario references, by run id."""
        tasks_by_run_id: dict[int, set[str]] = {}
        for task, run_id in self.run_ids.items():
            tasks_by_run_id.setdefault(run_id, set()).add(task)
        for scenario in self.scenarios.values():
            if scenario.request.run:
                tasks_by_run_id.setdefault(scenario.request.run, set()).add(scenario.task)

        previous_recommenders = previous._recommenders.values() if previous else ()
        recommenders = {}
        for run_id, tasks in tasks_by_run_id.items():
            run = runs.get_run(session, run_id)
            recommender, predecessor = load_recommender(
                self._file, session, run, previous_recommenders
            )
            if tasks & {"recommend", "predict"}:
                previous_loader = predecessor.history_loader if predecessor else None
                recommender.history_loader.preload_histories(session, previous_loader)
            recommenders[run_id] = recommender
        return recommenders

    @cached_property
    def trending(self) -> Trending:
        return Trending(self._file)

    @cached_property
    def co_purchases(self) -> CoPurchases:
        return CoPurchases(self._file)

    def get_similarity_backend(self, request: ListRequest) -> CoPurchases | Recommender:
        if request.together:
            return self.co_purchases
        return self.get_recommender("similar", request.run)

    def get_recommender(self, task: str, run_id: int | None = None) -> Recommender:
        """Return the recommender of `run_id` or, by default, of the task's live run."""
        if run_id is None and task not in self.run_ids:
            raise RecsqlError(f"No run can answer {task}. Train a model that does.")
        return self._recommenders[run_id or self.run_ids[task]]

    def build_request(
        self,
        task: str,
        user_context: UserContext,
        filter: str | None = None,
        scenario: str | None = None,
        **options: Any,
    ) -> ListRequest:
        """Build a request from `options`, on top of the named `filter` or `scenario`, if any."""
        options["user_context"] = user_context
        if filter is None and scenario is None:
            return ListRequest(**options)
        if scenario:
            if filter:
                raise OptionError("Give a filter or a scenario, not both.")
            assignment = self._resolver.assign_user(scenario, user_context.user_id)
            return self._resolver.build_request(task, assignment, options)
        if filter in self._filters:
            return replace(self._filters[filter].request, **options)
        if filter in self.broken_filters:
            raise BrokenFilterError(f"The filter {filter} no longer works. See the server's log.")
        names = ", ".join(self._filters) or "none"
        raise OptionError(f"There is no filter {filter!r}. The filters are: {names}.")
