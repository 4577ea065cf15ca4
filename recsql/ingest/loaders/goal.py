"""Updates the database's goal kinds, kind weights and funnel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from recsql.common.errors import OptionError
from recsql.common.messages import log_warning
from recsql.ingest import event_kinds
from recsql.ingest.event_kinds import EventKinds
from recsql.ingest.loaders import load_warnings
from recsql.ingest.options import ReadOptions
from recsql.ingest.source_profiles import ProfileHistory
from recsql.ingest.summary import IngestSummary
from recsql.store import event_log
from recsql.store.engine.session import Session

# Represents the events with no kind, if all weights in `kind_weights` are below 1.
_DEFAULT_GOAL_WEIGHTS = {"purchase": 1.0}
# The number of funnel stages after the goal.
_MAX_AUXILIARY_STAGES = 2


def update_settings(
    session: Session,
    options: ReadOptions,
    summary: IngestSummary,
    is_new_file: bool,
    has_sources: bool,
) -> IngestSummary:
    """Store the `kind_weights` and `goal` options, and return `summary` with the goal."""
    requested_goal = options.goal
    if options.kind_weights and has_sources:
        _override_weights_setting(session, options.weights_by_kind)
    elif options.kind_weights:
        if not summary.is_implicit:
            raise OptionError("`kind_weights` is for a file of events, read with `implicit=True`.")
        requested_goal = _set_weights(session, options.weights_by_kind, options.goal)
    return _update_goal(session, requested_goal, summary, is_new_file)


def _update_goal(
    session: Session,
    requested_goal: str | Sequence[str] | None,
    summary: IngestSummary,
    is_new_file: bool,
) -> IngestSummary:
    """Store `requested_goal` or the default goal, and return `summary` with it."""
    if not summary.is_implicit and requested_goal not in (None, "all"):
        raise OptionError("`goal` is for a file of events, which are read with `implicit=True`.")
    if not summary.is_implicit or (requested_goal is None and not summary.n_loaded):
        return summary
    stored_weights = event_kinds.load_stored_weights(session)
    weights = _load_positive_weights(session, stored_weights)
    previous_goal = _get_goal(session)
    if requested_goal is not None:
        goal = _parse_goal(requested_goal, list(weights))
        load_warnings.record_topic(session, "goal")
    else:
        goal = previous_goal or _choose_default_goal(session, stored_weights, weights, is_new_file)
    # A configured kind with no events yet also gets a stage, since its events may be posted later.
    ordered_kinds = weights if event_kinds.load_weights_setting(session) else stored_weights
    auxiliary_stages = [[kind] for kind in ordered_kinds if kind not in goal]
    funnel = [sorted(goal), *auxiliary_stages[:_MAX_AUXILIARY_STAGES]] if goal else None
    session.run("update _store.settings set funnel = $funnel::varchar[][]", funnel=funnel)
    if not is_new_file and (requested_goal is not None or goal != previous_goal):
        log_warning(
            f"The goal is {', '.join(goal) or 'all'}. Stored splits and runs are unchanged."
        )
    return replace(summary, goal=tuple(sorted(goal)))


def _get_goal(session: Session) -> list[str]:
    funnel = event_log.load_event_log(session).funnel
    return funnel[0] if funnel else []


def _load_positive_weights(
    session: Session, stored_weights: Mapping[str, float]
) -> dict[str, float]:
    """Return the positive weights of stored and configured kinds, in descending order."""
    weights = {**stored_weights, **ProfileHistory.load(session).configured_weights}
    ordered_kinds = sorted(weights, key=lambda kind: -weights[kind])
    return {kind: weights[kind] for kind in ordered_kinds if weights[kind] > 0}


def _choose_default_goal(
    session: Session,
    stored_weights: Mapping[str, float],
    weights: Mapping[str, float],
    is_new_file: bool,
) -> list[str]:
    max_weight_kinds = _find_max_weight_kinds(stored_weights)
    if is_new_file:
        return max_weight_kinds
    if _find_max_weight_kinds(weights) and _is_goal_undecided(session):
        return _find_max_weight_kinds(weights)
    if max_weight_kinds:
        load_warnings.warn_once(
            session,
            "goal",
            "The database has several event kinds, and all are goal events. To predict only the "
            f"kind with the highest weight, use `ingest(goal={','.join(max_weight_kinds)!r})`.",
        )
    return []


def _is_goal_undecided(session: Session) -> bool:
    """Return whether the database has no goal only because its events had no kinds."""
    if load_warnings.has_topic(session, "goal"):
        return False
    return EventKinds.load(session, {}).has_kindless_events


def _find_max_weight_kinds(weights: Mapping[str, float]) -> list[str]:
    """Return the kinds with the maximum weight, or an empty list if all weights are equal."""
    kinds = [kind for kind, weight in weights.items() if weight == max(weights.values())]
    return kinds if len(kinds) < len(weights) else []


def _set_weights(
    session: Session, weights: dict[str, float], requested_goal: str | Sequence[str] | None
) -> str | Sequence[str]:
    """Merge `weights` into the stored setting, and return the goal to set with them."""
    kinds = EventKinds.load(session, ProfileHistory.load(session).configured_weights)
    if kinds.is_kindless and max(weights.values()) < 1:
        weights = _DEFAULT_GOAL_WEIGHTS | weights
    goal = _get_goal(session)
    if not goal and kinds.is_kindless:
        positive_weights = {kind: weight for kind, weight in weights.items() if weight > 0}
        goal = _find_max_weight_kinds(positive_weights)
    if requested_goal is not None:
        goal = _parse_goal(requested_goal, list(kinds.weights | weights))
    goal_weight = max((weights[kind] for kind in goal if kind in weights), default=0)
    if kinds.has_kindless_events and goal_weight > 0:
        # Stored events keep their weights, and one with no kind is a goal event of weight 1.
        weights = {kind: weight / goal_weight for kind, weight in weights.items()}
    weights = kinds.weights | weights
    event_kinds.save_weights_setting(session, weights)
    weights_text = ",".join(f"{kind}={weight:g}" for kind, weight in weights.items())
    log_warning(f"New events are weighted {weights_text}. Stored events keep their weights.")
    if kinds.has_kindless_events and goal:
        log_warning(f"Events with no kind count as {', '.join(goal)}. Run `refresh()` next.")
    return goal or "all"


def _override_weights_setting(session: Session, source_weights: Mapping[str, float]) -> None:
    weights = event_kinds.load_weights_setting(session)
    is_all_auxiliary = 0 < max(source_weights.values()) < 1
    if is_all_auxiliary and not weights and _is_goal_undecided(session):
        weights = _DEFAULT_GOAL_WEIGHTS
    if weights:
        event_kinds.save_weights_setting(session, {**weights, **source_weights})


def _parse_goal(requested_goal: str | Sequence[str], valid_kinds: list[str]) -> list[str]:
    """Return the lowercase kinds in `requested_goal`, or an empty list for "all"."""
    tokens = requested_goal.split(",") if isinstance(requested_goal, str) else requested_goal
    goal = list(dict.fromkeys(str(token).strip().lower() for token in tokens))
    if goal == ["all"]:
        return []
    if not goal or set(goal) - set(valid_kinds):
        hint = "Its events have no kinds: name some with `kind_weights`"
        if valid_kinds:
            hint = f"The kinds are {', '.join(valid_kinds)}"
        raise OptionError(
            f"`goal` must be all, or event kinds in the database, not {requested_goal!r}. {hint}."
        )
    return goal
