"""A/B experiments, which assign each user to one of several scenarios."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from recsql.common.errors import OptionError, RecsqlError
from recsql.production import scenarios
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session


@dataclass(frozen=True)
class Experiment:
    name: str
    arms: list[str]
    started_at: datetime
    stopped_at: datetime | None

    def assign_arm(self, user_id: str | None) -> tuple[str, str | None]:
        """Return the user's scenario, and the experiment's name if the user is enrolled.

        Without a user id, or after the experiment has stopped, the first arm serves the request,
        so that clients that name the experiment keep working.
        """
        if user_id is None or self.stopped_at:
            return self.arms[0], None
        digest = hashlib.sha256(f"{self.name}:{user_id}".encode()).digest()
        return self.arms[int.from_bytes(digest[:8]) % len(self.arms)], self.name


def load_experiments(session: Session) -> dict[str, Experiment]:
    return {row[0]: Experiment(*row) for row in session.run("from _store.experiments").values}


def start_experiment(file: DatabaseFile, name: str, arms: list[str]) -> None:
    """Start an experiment on the scenarios `arms`. Repeating the call changes nothing."""
    scenarios.validate_name(name)
    if len(arms) < 2 or len(set(arms)) < len(arms):
        raise OptionError("An experiment needs two scenarios or more, each as a separate `arm`.")
    with file.write() as session, session.transaction():
        if existing_experiment := load_experiments(session).get(name):
            _require_running_with_arms(existing_experiment, arms)
            return
        scenarios_by_name = scenarios.load_scenarios(session)
        if name in scenarios_by_name:
            raise OptionError(f"{name} is the name of a scenario. Choose another.")
        tasks = {scenarios.get_scenario(scenarios_by_name, arm).task for arm in arms}
        if len(tasks) > 1:
            raise OptionError(
                "The arms of an experiment must all have the same task, not "
                f"{' and '.join(sorted(tasks))}."
            )
        session.run(
            "insert into _store.experiments values ($name, $arms, now() at time zone 'UTC', null)",
            name=name,
            arms=arms,
        )


def _require_running_with_arms(experiment: Experiment, arms: Sequence[str]) -> None:
    if experiment.stopped_at or experiment.arms != arms:
        status = "has stopped" if experiment.stopped_at else "is running with other arms"
        raise RecsqlError(
            f"The experiment {experiment.name} {status}. Start one under a new name, so that their "
            "results stay separate."
        )


def stop_experiment(file: DatabaseFile, name: str) -> None:
    with file.write() as session, session.transaction():
        experiments_by_name = load_experiments(session)
        if name not in experiments_by_name:
            names = ", ".join(experiments_by_name) or "none"
            raise OptionError(f"There is no experiment {name!r}. The experiments are: {names}.")
        session.run(
            "update _store.experiments set stopped_at = now() at time zone 'UTC' "
            "where experiment = $name and stopped_at is null",
            name=name,
        )
