"""Rejects a source whose columns or id formats clearly differ from those of the stored data."""

from typing import Any

from recsql.common.errors import InputError
from recsql.ingest.parsing.staging import StagedEvents
from recsql.ingest.source_profiles import SourceProfile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

ACCEPT_CHANGES_HINT = "If this is intended, ingest with `accept_changes=True`."
# A source is rejected if at least this fraction and this number of its ids have a new format.
_MIN_NEW_FORMAT_FRACTION = 0.9
_MIN_ID_COUNT = 5
_MAJORITY_FRACTION = 0.5
# The name that messages use for each optional role.
_OPTIONAL_ROLE_LABELS = {"time": "time", "weight": "quantity", "kind": "kind"}


def check_source(session: Session, staged: StagedEvents, profile: SourceProfile) -> None:
    """Raise InputError if `staged` lacks a column of earlier sources or has other id formats."""
    if profile.options.accept_changes or not staged.n_valid:
        return
    errors = _describe_missing_columns(session, staged, profile)
    errors += _describe_id_changes(session, staged)
    if errors:
        raise InputError(
            f"{staged.source} is inconsistent with the stored data. {' '.join(errors)} "
            f"Nothing was changed. {ACCEPT_CHANGES_HINT}"
        )


def describe_new_id_format(session: Session, ids: SqlQuery | Relation, role: str) -> str | None:
    """Return a message if nearly all `ids` have a format that no stored id of `role` has."""
    formats = session.fetch_record(
        "ingest/loaders/consistency/id_formats",
        ids=ids,
        stored=SqlQuery("ingest/loaders/consistency/stored_ids"),
        role=role,
    )
    if formats["n_new_format"] < max(_MIN_ID_COUNT, _MIN_NEW_FORMAT_FRACTION * formats["n_ids"]):
        return None
    return (
        f"{formats['n_new_format']:,} of its {formats['n_ids']:,} {role} ids are in a new format: "
        f"it has {formats['example_id']!r}, and the database has {formats['stored_id']!r}."
    )


def _describe_missing_columns(
    session: Session, staged: StagedEvents, profile: SourceProfile
) -> list[str]:
    """Return one message per optional column that earlier sources had and `staged` lacks."""
    present_roles = set(staged.columns)
    if not staged.is_timed:
        present_roles.discard("time")
    stored_sources = session.run("ingest/loaders/consistency/stored_roles").to_records()
    matching_sources = [
        source for source in stored_sources if profile.matches_columns(source["column_names"] or [])
    ]
    unused_columns = ", ".join(map(repr, staged.unused_columns))
    messages = []
    for role, label in _OPTIONAL_ROLE_LABELS.items():
        if role in present_roles or getattr(profile.options, f"{role}_column") is not None:
            continue
        was_present = any(source[f"has_{role}"] for source in stored_sources)
        was_accepted_without = not all(source[f"has_{role}"] for source in matching_sources)
        if was_present and not was_accepted_without:
            message = f"Earlier sources had a {label} column, and this one has none."
            if unused_columns:
                message += f" If it is among {unused_columns}, name it with `{role}_column`."
            messages.append(message)
    return messages


def _describe_id_changes(session: Session, staged: StagedEvents) -> list[str]:
    """Return messages for swapped id columns, or for ids in a new format."""
    session.run("ingest/loaders/strip_float_suffixes", spellings=staged.id_mapping)
    role_overlaps = session.run(
        "ingest/loaders/consistency/stored_id_fractions",
        id_mapping=staged.id_mapping,
        stored=SqlQuery("ingest/loaders/consistency/stored_ids"),
    ).to_records()
    if all(map(_is_swapped, role_overlaps)):
        return [
            "Its users are stored as items and its items as users, so the columns seem to be "
            "swapped. Name them with `user_column` and `item_column`."
        ]
    messages = []
    for overlap in role_overlaps:
        if overlap["same_role_fraction"] > 1 - _MIN_NEW_FORMAT_FRACTION:
            continue
        role = overlap["role"]
        if message := describe_new_id_format(session, staged.select_ids(role), role):
            messages.append(message)
    return messages


def _is_swapped(overlap: dict[str, Any]) -> bool:
    """Return whether most ids of a role are stored only under the other role."""
    return bool(
        overlap["n_ids"] >= _MIN_ID_COUNT
        and overlap["same_role_fraction"] < _MAJORITY_FRACTION < overlap["other_role_fraction"]
    )
