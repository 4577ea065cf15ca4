"""Validates posted events by the same rules as a file's rows, and stages spooled events."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

lazy import pandas as pd

from recsql.common.errors import InputError
from recsql.ingest import posted_values
from recsql.ingest.event_kinds import EventKinds
from recsql.ingest.options import MAX_RATING, MAX_WEIGHT, ReadOptions
from recsql.ingest.parsing import dates, scales
from recsql.ingest.parsing.staging import StagedEvents
from recsql.ingest.readers import fields
from recsql.ingest.source_profiles import ProfileHistory, SourceProfile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame
from recsql.store.spool import Event

SOURCE_NAME = "the spool"
_MAX_PRICE = 1e12
# An integer id formatted as a float, as in sql/ingest/loaders/strip_float_suffixes.sql.
_FLOAT_ID_PATTERN = re.compile(r"-?[0-9]+\.0+")


@dataclass(frozen=True)
class EventValidator:
    """Validates a posted event against the database's event kinds or rating scale."""

    is_implicit: bool
    kinds: EventKinds
    bounds: scales.RatingBounds
    # The stored ids that match _FLOAT_ID_PATTERN, by role.
    float_ids: dict[str, frozenset[str]]

    @classmethod
    def load(cls, session: Session) -> EventValidator:
        history = ProfileHistory.load(session)
        float_ids = {role: _load_float_ids(session, role) for role in ("user", "item")}
        if history.is_implicit:
            kinds = EventKinds.load(session, history.configured_weights)
            return cls(True, kinds, scales.RatingBounds(), float_ids)
        bounds = scales.compute_bounds(session, ReadOptions(), append=True, has_tables=True)
        scale = history.profiles[0].options.scale if history.profiles else None
        return cls(False, EventKinds({}, False), bounds.apply_scale(scale), float_ids)

    def strip_float_suffixes(self, role: str, ids: list[str]) -> list[str]:
        """Strip the suffix .0 if all `ids` of a request have it, as for a column of a file."""
        if not all(map(_FLOAT_ID_PATTERN.fullmatch, ids)):
            return ids
        stored_ids = self.float_ids[role]
        return [raw_id if raw_id in stored_ids else raw_id.partition(".")[0] for raw_id in ids]

    def build_event(
        self,
        user_id: str,
        item_id: str,
        timestamp_us: int,
        kind: str | None = None,
        weight: float | None = None,
        rating: float | None = None,
        price: float | None = None,
    ) -> Event:
        """Return the event to spool. Raise InputError for values that an ingest would reject."""
        posted_values.check_id("user", user_id, self.is_implicit)
        posted_values.check_id("item", item_id, self.is_implicit)
        if not self.is_implicit:
            has_implicit_fields = any(value is not None for value in (kind, weight, price))
            if rating is None or has_implicit_fields:
                raise InputError(
                    "The file holds ratings: give a rating, and no kind, weight or price."
                )
            return Event(user_id, item_id, timestamp_us, self._validate_rating(rating))
        if rating is not None:
            raise InputError("The file holds clicks or purchases, which have no rating.")
        if abs(weight or 0) > MAX_WEIGHT or abs(price or 0) >= _MAX_PRICE:
            raise InputError(f"A weight or a price must be below {MAX_WEIGHT:.0e}.")
        kind, unit_weight = self.kinds.resolve_kind(kind)
        quantity = 1.0 if weight is None else weight
        # A refund stays negative if both its quantity and its kind's weight are negative.
        total_weight = quantity * (abs(unit_weight) if quantity < 0 else unit_weight)
        return Event(user_id, item_id, timestamp_us, 1.0, kind, weight, total_weight, price)

    def _validate_rating(self, rating: float) -> float | None:
        """Return `rating`, or None if it is the unrated value. Raise if it is out of bounds."""
        if rating == self.bounds.unrated:
            return None
        if not self.bounds.low <= rating <= self.bounds.high:
            raise InputError(f"The rating {rating:g} {self.bounds.error_reason}.")
        return rating


def _load_float_ids(session: Session, role: str) -> frozenset[str]:
    query = f"select {role}_id from _store.{role}s where regexp_full_match({role}_id, $pattern)"
    return frozenset(session.run(query, pattern=_FLOAT_ID_PATTERN.pattern).get_column(f"{role}_id"))


def stage_events(
    session: Session, spool_rows: Sequence[tuple[Any, ...]], is_implicit: bool
) -> tuple[StagedEvents, SourceProfile]:
    """Stage the already validated `spool_rows` as a source for `load_events`."""
    fields.define_parsing_macros(session)
    frame = pd.DataFrame(spool_rows, columns=["number", *Event._fields])
    if (frame.weight.notna() != is_implicit).any():
        raise InputError(
            "Its events and the database differ in feedback type: ratings or implicit events."
        )
    staged_rows = session.create_temp_table(
        "ingest/loaders/events/spooled_events", spooled=Frame(frame)
    )
    staged = StagedEvents(
        source=SOURCE_NAME,
        columns={"price": "price"},
        unused_columns=[],
        time_format=dates.TimeFormat("epoch"),
        has_header=True,
        is_weighted=True,
        rows=staged_rows,
        id_mapping=session.create_temp_table("ingest/parsing/ids", staged=staged_rows),
        n_valid=len(spool_rows),
        has_bad_rows=False,
        is_live=True,
    )
    scale = None if is_implicit else (-MAX_RATING, MAX_RATING)
    return staged, SourceProfile([], ReadOptions(implicit=is_implicit, scale=scale))
