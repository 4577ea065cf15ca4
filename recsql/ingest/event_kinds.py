"""The event kinds that a database accepts, and their weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from recsql.common.errors import InputError
from recsql.store.engine.session import Session

# An event with no kind is a goal event. In a database of such events, these kinds are equivalent.
PURCHASE_KINDS = ("purchase", "buy", "order", "transaction")


@dataclass(frozen=True)
class EventKinds:
    # The weight per unit of quantity, by lowercase kind.
    weights: dict[str, float]
    # Whether any source had events with no kind.
    has_kindless_events: bool

    @classmethod
    def load(cls, session: Session, configured_weights: Mapping[str, float]) -> EventKinds:
        """Load the accepted kinds.

        Args:
            configured_weights: The weights from the `kind_weights` option. If empty, the weights
                are computed from the ingested events, excluding posted ones.
        """
        source_weights = dict(session.run("ingest/loaders/kind_weights", with_live=False).values)
        has_kindless_events = source_weights.pop(None, None) is not None
        return cls(dict(configured_weights) or source_weights, has_kindless_events)

    @property
    def is_kindless(self) -> bool:
        """Whether the database has events, but no source or option has defined a kind."""
        return self.has_kindless_events and not self.weights

    def resolve_kind(self, posted_kind: str | None) -> tuple[str | None, float]:
        """Return the kind to store and its unit weight. Raise InputError for an unknown kind."""
        kind = (posted_kind or "").strip()
        if kind.lower() in self.weights:
            return kind, self.weights[kind.lower()]
        if not kind and self.has_kindless_events:
            return None, 1.0
        if not kind and len(self.weights) == 1:
            return next(iter(self.weights.items()))
        if self.weights:
            raise InputError(
                f"The kind must be one of {', '.join(self.weights)}, not {kind or None!r}. "
                "`recsql ingest --kind-weights KIND=WEIGHT` adds others."
            )
        if kind.lower() in PURCHASE_KINDS:
            return kind, 1.0
        raise InputError(
            f"The stored events have no kinds, so the kind {kind!r} would count as a purchase. To "
            "accept other kinds as auxiliary events, set their weights first, as in "
            "`recsql ingest --kind-weights view=0.1,purchase=1 --goal purchase`."
        )


def load_stored_weights(session: Session) -> dict[str, float]:
    """Return the unit weight of each kind in the event log, in descending order of weight."""
    weights = dict(session.run("ingest/loaders/kind_weights", with_live=True).values)
    weights.pop(None, None)
    return weights


def load_weights_setting(session: Session) -> dict[str, float]:
    """Return `_store.settings.kind_weights`, which an ingest with no source sets."""
    # This may run before the schema upgrade that adds the column.
    has_column = session.fetch_value(
        "select count(*) from duckdb_columns() where database_name = current_database() "
        "and schema_name = '_store' and table_name = 'settings' and column_name = 'kind_weights'"
    )
    if not has_column:
        return {}
    weights_json = session.fetch_value("select kind_weights from _store.settings")
    return json.loads(weights_json) if weights_json else {}


def save_weights_setting(session: Session, weights: Mapping[str, float]) -> None:
    session.run("update _store.settings set kind_weights = $weights", weights=json.dumps(weights))
