"""Scenarios: the options of a list request, stored under a name."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from recsql.common.errors import OptionError, RecsqlError
from recsql.common.options import require_known_options
from recsql.recommend import sql_conditions
from recsql.recommend.request import ListRequest, list_task_options
from recsql.search import item_lookup
from recsql.store import runs
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session

SCENARIO_TASKS = ("recommend", "similar", "trending")


@dataclass(frozen=True)
class Scenario:
    name: str
    task: str
    request: ListRequest

    def evaluate_conditions(self, session: Session) -> Scenario:
        """Return a copy whose SQL conditions are evaluated against the current database."""
        conditions = sql_conditions.evaluate_conditions(session, self.request)
        return replace(self, request=replace(self.request, conditions=conditions))


def load_scenarios(session: Session) -> dict[str, Scenario]:
    rows = session.run("select scenario, question, options from _store.scenarios order by 1").values
    return {
        name: Scenario(name, task, ListRequest(scenario=name, **json.loads(options_json)))
        for name, task, options_json in rows
    }


def get_scenario_request(scenarios: Mapping[str, Scenario], name: str, task: str) -> ListRequest:
    """Return the request of the scenario `name`, which must be for `task`."""
    scenario = get_scenario(scenarios, name)
    if scenario.task != task:
        raise OptionError(f"The scenario {name} is for {scenario.task}, not for {task}.")
    return scenario.request


def get_scenario(scenarios: Mapping[str, Scenario], name: str) -> Scenario:
    if name not in scenarios:
        names = ", ".join(scenarios) or "none"
        raise OptionError(f"There is no scenario {name!r}. The scenarios are: {names}.")
    return scenarios[name]


def validate_name(name: str) -> None:
    """Require the name of a scenario or experiment to be an identifier, with hyphens allowed."""
    if not str(name).replace("-", "_").isidentifier():
        raise OptionError(f"A name is one word, such as home or new-in, not {name!r}.")


def save_scenario(file: DatabaseFile, name: str, task: str, options: dict[str, Any]) -> None:
    """Validate `options` against the database, and create or replace the scenario `name`."""
    validate_name(name)
    if task not in SCENARIO_TASKS:
        raise OptionError(f"`for_` must be one of {', '.join(SCENARIO_TASKS)}, not {task!r}.")
    option_names = [option.name for option in list_task_options(task) if option.name != "scenario"]
    require_known_options(options, option_names, f"A scenario for {task}")
    request = ListRequest(scenario=name).merge_options(**options)
    scenario = Scenario(name, task, request)
    stored_options = {key: getattr(request, key) for key in options if options[key] is not None}
    with file.write() as session, session.transaction():
        if session.run("from _store.experiments where experiment = $name", name=name):
            raise OptionError(f"{name} is the name of an experiment. Choose another.")
        if load_scenarios(session).get(name) != scenario:
            _require_no_running_experiment(session, name)
        session.run("delete from _store.scenarios where scenario = $name", name=name)
        session.run(
            "insert into _store.scenarios values ($name, $task, $options)",
            name=name,
            task=task,
            options=json.dumps(stored_options, default=sorted),
        )
        _validate_scenario(session, scenario)


def drop_scenario(file: DatabaseFile, name: str) -> None:
    with file.write() as session, session.transaction():
        get_scenario(load_scenarios(session), name)
        _require_no_running_experiment(session, name)
        session.run("delete from _store.scenarios where scenario = $name", name=name)


def _require_no_running_experiment(session: Session, name: str) -> None:
    query = "from _store.experiments where stopped_at is null and list_contains(arms, $name)"
    experiment_names = session.run(query, name=name).get_column("experiment")
    if experiment_names:
        experiment = experiment_names[0]
        raise RecsqlError(
            f"The scenario {name} is an arm of the experiment {experiment}, whose results a change "
            f"would invalidate. First stop that with `experiment({experiment!r}, stop=True)`."
        )


def _validate_scenario(session: Session, scenario: Scenario) -> None:
    request = scenario.evaluate_conditions(session).request
    if request.run is not None:
        runs.resolve_run(session, scenario.task, request.run)
    if request.genre:
        item_lookup.require_genres(item_lookup.load_genres(session), request.genre)


def validate_scenarios(session: Session) -> None:
    """Raise if the pending change breaks a scenario.

    This enables the sandbox, after which the session can read no other file.
    """
    for scenario in load_scenarios(session).values():
        try:
            _validate_scenario(session, scenario)
        except OptionError as error:
            raise RecsqlError(
                f"This would break the scenario {scenario.name}, so nothing was changed. {error} "
                "Change the file, or first change or drop the scenario."
            ) from error


def list_referenced_runs(session: Session) -> set[int]:
    """Return the ids in the scenarios' `run` options."""
    return {
        scenario.request.run
        for scenario in load_scenarios(session).values()
        if scenario.request.run is not None
    }


def require_unreferenced_runs(session: Session, run_ids: Collection[int]) -> None:
    for scenario in load_scenarios(session).values():
        if scenario.request.run in run_ids:
            raise RecsqlError(
                f"The scenario {scenario.name} uses run {scenario.request.run}. Change or drop the "
                "scenario first."
            )


def replace_runs(session: Session, new_run_ids: Mapping[int, int]) -> None:
    """Update each scenario whose `run` option is a key of `new_run_ids` to that key's value."""
    for scenario in load_scenarios(session).values():
        if new_run_id := new_run_ids.get(scenario.request.run or 0):
            session.run(
                "update _store.scenarios set options = json_merge_patch(options, $patch) "
                "where scenario = $name",
                patch=json.dumps({"run": new_run_id}),
                name=scenario.name,
            )
