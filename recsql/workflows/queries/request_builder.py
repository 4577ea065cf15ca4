"""Builds requests from a command's options, on top of those of its scenario."""

from collections.abc import Mapping
from typing import Any

from recsql.common.options import require_known_options
from recsql.production.scenario_resolver import Assignment, ScenarioResolver
from recsql.recommend.request import ListRequest, list_task_options
from recsql.store.database_file import DatabaseFile


class RequestBuilder:
    def __init__(self, file: DatabaseFile, task: str, options: Mapping[str, Any]) -> None:
        """Validate the names in `options`. An option whose value is None is treated as unset."""
        require_known_options(options, [option.name for option in list_task_options(task)], task)
        self._task = task
        self._overrides = dict(options)
        self._scenario = self._overrides.pop("scenario", None)
        self._resolver = ScenarioResolver({}, {})
        if self._scenario is not None:
            with file.read() as session:
                self._resolver = ScenarioResolver.load(session)
        self._requests: dict[Assignment, ListRequest] = {}

    def build_request(self, user_id: str | None = None) -> ListRequest:
        """Return the user's request. In an experiment, it depends on the user's arm."""
        assignment = self._resolver.assign_user(self._scenario, user_id)
        if assignment not in self._requests:
            request = self._resolver.build_request(self._task, assignment, self._overrides)
            self._requests[assignment] = request
        return self._requests[assignment]
