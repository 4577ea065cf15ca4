"""Rejects an item or user file whose effect suggests a truncated or failed export."""

from recsql.common.errors import InputError
from recsql.ingest.loaders import consistency, details
from recsql.ingest.loaders.details import DetailUpdate
from recsql.ingest.parsing.detail_types import KIND_BY_TYPE
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, quote_identifier

# A change to fewer rows than this is never rejected.
MIN_ROW_COUNT = 10
NEARLY_ALL_FRACTION = 0.9
_MAX_RETIRED_FRACTION = 0.25
# The values, cast to text, that a failed export typically writes to every row of a column.
_BLANK_VALUES = (None, "0", "0.0", "false")
_EXCLUDE_RETIRED_CLAUSE = (
    " where stored._item_key not in (select item_key from _store.items where is_retired)"
)


def create_error(source: str, effect: str) -> InputError:
    """Return the error for a rejected load. `effect` is a verb phrase, as in "retire 9 items"."""
    return InputError(
        f"{source} would {effect}, so nothing was changed. Check that the export is complete and "
        f"correct. {consistency.ACCEPT_CHANGES_HINT}"
    )


def check_retirements(session: Session, source: str, previous_items: Relation) -> None:
    """Raise InputError if the load retired over 25% of described items or 90% of all items.

    The limit for all items is higher, since the first item file often omits discontinued items.
    """
    counts = session.fetch_record(
        "ingest/loaders/detail_history/retired_counts", previous_items=previous_items
    )
    limits = (
        (counts["n_retired"], counts["n_active"], NEARLY_ALL_FRACTION),
        (counts["n_described_retired"], counts["n_described"], _MAX_RETIRED_FRACTION),
    )
    for retired_count, total_count, max_fraction in limits:
        if retired_count >= MIN_ROW_COUNT and retired_count > max_fraction * total_count:
            raise create_error(source, f"retire {retired_count:,} of {total_count:,} items")


def check_columns(session: Session, source: str, update: DetailUpdate) -> None:
    """Raise InputError if `update` collapses a stored column to a constant or to NULL.

    Of the rows that had a different value, it must overwrite 90% of those in the file and at least
    half overall. A partial file with only the sold-out products is therefore accepted.
    """
    stored_types = details.load_stored_types(session, update.entity)
    for name in update.changed_columns:
        column_type = stored_types[name]
        value_pairs = _create_value_pairs(session, update, name, column_type)
        for counts in session.run(
            "ingest/loaders/detail_history/collapse_counts", value_pairs=value_pairs
        ).to_records():
            collapsed_count = counts["n_other_before"] - counts["n_other_after"]
            min_collapsed_count = max(
                MIN_ROW_COUNT,
                NEARLY_ALL_FRACTION * counts["n_other_listed"],
                counts["n_other_before"] / 2,
            )
            # An export's date or label is the same in every row, and changes with every file.
            is_export_label = KIND_BY_TYPE[column_type] == "date" or counts["was_constant"]
            is_suspicious = counts["value"] in _BLANK_VALUES or not is_export_label
            if is_suspicious and collapsed_count >= min_collapsed_count:
                value = "NULL" if counts["value"] is None else repr(counts["value"])
                raise create_error(
                    source,
                    f"set the column {name!r} to {value} for {counts['n_overwritten']:,} of the "
                    f"{counts['n_other_before']:,} {update.entity.role}s that have another value",
                )


def _create_value_pairs(
    session: Session, update: DetailUpdate, name: str, column_type: str
) -> Relation:
    """Create a table with the previous and new value of the column `name` per row, as text."""
    entity = update.entity
    column = quote_identifier(name)
    # After a type is widened, an unchanged value has different text: 5 and 5.0.
    converted_value = f"try_cast(previous.{column} as {column_type})::varchar"
    row_filter = _EXCLUDE_RETIRED_CLAUSE if entity == details.ITEMS else ""
    value_pairs = Relation("_value_pairs")
    session.run_raw(
        f"create or replace temp table {value_pairs.name} as select "
        f"coalesce({converted_value}, previous.{column}::varchar) as previous_value, "
        f"stored.{column}::varchar as new_value, "
        f"stored.{entity.key_column} in (select listed._key from {update.keys.name} as listed) "
        f"as is_listed from {update.previous_rows.name} as previous "
        f"join {entity.table_name} as stored using ({entity.key_column}){row_filter}"
    )
    return value_pairs
