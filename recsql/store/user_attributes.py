"""Loads user attributes as arrays, and saves and loads the attribute effects of a run."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from recsql.data.attributes import (
    MIN_USERS_PER_FEATURE,
    AttributeEffects,
    AttributeFeature,
    create_missing_column,
)
from recsql.data.index import Columns, Index
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame, SqlQuery

NUMBER_TYPES = ("BIGINT", "DOUBLE", "DATE", "TIMESTAMP")


def load_column_types(session: Session) -> dict[str, str]:
    """Return the SQL type of each user attribute."""
    _id_column, *attribute_columns = session.run("describe _store.user_details").values
    return {name: sql_type for name, sql_type, *_ in attribute_columns}


def load_by_user_key(session: Session) -> Columns:
    """Return one array per attribute, indexed by user key. Rare text values are omitted."""
    column_types = load_column_types(session)
    if not column_types:
        return {}
    is_numeric = {name: sql_type in NUMBER_TYPES for name, sql_type in column_types.items()}
    attribute_values = session.fetch_arrays(
        "store/user_attributes/by_key",
        numeric_names=[name for name in is_numeric if is_numeric[name]],
        min_users=MIN_USERS_PER_FEATURE,
    )
    n_rows = session.fetch_value("select coalesce(max(user_key), 0) + 1 from _store.users")
    return _pivot_attributes(attribute_values, is_numeric, n_rows)


def load_by_user_id(
    session: Session, is_numeric: Mapping[str, bool], user_ids: list[str] | None
) -> tuple[dict[str | None, int], Columns]:
    """Return the row index of each user, and one array per attribute. The last row is empty.

    Args:
        is_numeric: For each attribute to load, whether it is numeric.
        user_ids: The users to load, or None for all users.
    """
    attribute_values = session.fetch_arrays(
        "store/user_attributes/by_id", names=list(is_numeric), user_ids=user_ids
    )
    row_indices = dict(
        zip(attribute_values["user_id"], attribute_values["row_index"].tolist(), strict=True)
    )
    return row_indices, _pivot_attributes(attribute_values, is_numeric, len(row_indices) + 1)


def _pivot_attributes(
    attribute_values: Columns, is_numeric: Mapping[str, bool], n_rows: int
) -> Columns:
    """Convert one row per user and attribute to one array of `n_rows` per attribute."""
    columns = {}
    for name in sorted(is_numeric):
        mask = attribute_values["name"] == name
        values = attribute_values["amount" if is_numeric[name] else "content"]
        columns[name] = create_missing_column(is_numeric[name], n_rows)
        columns[name][attribute_values["row_index"][mask]] = values[mask]
    return columns


def build_effect_rows_query(effects: AttributeEffects, items: Index) -> SqlQuery:
    """Return a query that converts `effects` to rows of `_store.attribute_effects`."""
    coo_effects = effects.absolute.tocoo()
    columns = {
        "feature_number": coo_effects.row + 1,
        "item_key": items.keys[coo_effects.col],
        "effect": coo_effects.data,
        "relative_effect": effects.relative.data,
    }
    names, text_values, lower_bounds, upper_bounds = map(list, zip(*effects.features, strict=True))
    return SqlQuery(
        "store/user_attributes/effect_rows",
        effects=Frame(columns),
        names=names,
        text_values=text_values,
        lower_bounds=lower_bounds,
        upper_bounds=upper_bounds,
    )


def load_effects(session: Session, run_id: int, items: Index) -> AttributeEffects | None:
    rows = session.run("store/user_attributes/effects", run_id=run_id)
    if not rows:
        return None
    item_keys = rows.get_column("item_keys")
    item_indices = items.get_indices(np.concatenate(item_keys))
    row_starts = np.cumsum([0, *map(len, item_keys)])

    def build_matrix(column_name: str) -> sparse.csr_array:
        values = np.concatenate(rows.get_column(column_name), dtype=np.float32)
        return sparse.csr_array((values, item_indices, row_starts), (len(rows), len(items)))

    feature_rows = rows.select_columns("name", "content", "low", "high").values
    features = [AttributeFeature(*row) for row in feature_rows]
    return AttributeEffects(features, build_matrix("effects"), build_matrix("relative_effects"))
