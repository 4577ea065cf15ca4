"""Resolves the name of a scenario or experiment to a request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from recsql.common.errors import BrokenFilterError
from recsql.production import experiments, scenarios
from recsql.production.experiments import Experiment
from recsql.production.scenarios import Scenario
from recsql.recommend.request import ListRequest
from recsql.store.engine.session import Session


class Assignment(NamedTuple):
    """The scenario that serves a user, and the experiment that chose it, if any."""

    scenario: str | None
    experiment: str | None


@dataclass(frozen=True)
class ScenarioResolver:
    scenarios: Mapping[str, Scenario]
    experiments: Mapping[str, Experiment]
    # Stored scenarios whose SQL fails, and which are therefore missing from `scenarios`.
    broken_names: Collection[str] = ()

    @classmethod
    def load(cls, session: Session) -> ScenarioResolver:
        return cls(scenarios.load_scenarios(session), experiments.load_experiments(session))

    def assign_user(self, name: str | None, user_id: str | None) -> Assignment:
        """Choose the user's arm if `name` is an experiment. Otherwise `name` is the scenario."""
        if name is not None and name in self.experiments:
            return Assignment(*self.experiments[name].assign_arm(user_id))
        return Assignment(name, None)

    def build_request(
        self, task: str, assignment: Assignment, overrides: Mapping[str, Any]
    ) -> ListRequest:
        """Apply `overrides` to the assigned scenario's options, or to the defaults."""
        name = assignment.scenario
        if name is None:
            return ListRequest().merge_options(**overrides)
        if name in self.broken_names:
            raise BrokenFilterError(f"The scenario {name} no longer works. See the server's log.")
        request = scenarios.get_scenario_request(self.scenarios, name, task)
        return request.merge_options(**overrides, experiment=assignment.experiment)
