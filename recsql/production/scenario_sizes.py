"""Counts the items that each stored scenario may list, before and after a pending change."""

from contextlib import closing
from dataclasses import dataclass

from recsql.common.errors import OptionError
from recsql.production import scenarios
from recsql.recommend import sql_conditions
from recsql.recommend.request import ListRequest
from recsql.store.engine.session import Session


@dataclass(frozen=True)
class ScenarioSize:
    name: str
    committed_count: int
    pending_count: int


def compare_sizes(session: Session) -> list[ScenarioSize]:
    """Compare the session's open transaction with the last commit.

    A scenario's SQL disables access to other files, so it cannot run before the sources are read.
    A second cursor still sees the committed state afterwards.
    """
    sizes = []
    with closing(session.connection.cursor()) as cursor:
        committed_session = Session(cursor, session.working_bytes)
        for name, scenario in scenarios.load_scenarios(session).items():
            try:
                committed_count = _count_candidates(committed_session, scenario.request)
            except OptionError:
                # The pending change repairs a condition that did not run.
                continue
            pending_count = _count_candidates(session, scenario.request)
            sizes.append(ScenarioSize(name, committed_count, pending_count))
    return sizes


def _count_candidates(session: Session, request: ListRequest) -> int:
    conditions = sql_conditions.evaluate_conditions(session, ListRequest(where=request.where))
    count = session.fetch_value(
        "production/count_candidates",
        matching_ids=conditions.matching_ids,
        among=None if request.among is None else list(request.among),
        genres=[genre.lower() for genre in request.genre or ()],
    )
    return int(count)
