"""User attributes as arrays, and their one-hot encoding as features."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from recsql.data.index import Columns
from recsql.kernels import Array

# A rarer value is uninformative, and a run that stored it could identify a person.
MIN_USERS_PER_FEATURE = 3
# A numeric attribute with few distinct values may be categorical, so each value is a feature.
# Any other is split into quantile bins.
_MAX_NUMERIC_CATEGORIES = 24
_BIN_COUNT = 8
_MAX_TEXT_CATEGORIES = 500


class AttributeFeature(NamedTuple):
    """One value of a text attribute, or the bin `low` <= x < `high` of a numeric attribute."""

    name: str
    content: str | None = None
    low: float | None = None
    high: float | None = None


class AttributeEffects(NamedTuple):
    """The effect of each attribute feature on each item's popularity, as features × items."""

    features: list[AttributeFeature]
    # In units of item popularity.
    absolute: Any
    # As a fraction of the item's popularity.
    relative: Any


def create_missing_column(is_numeric: bool, n_users: int) -> Array:
    """Return an attribute column of missing values.

    A numeric column holds floats, with NaN for a missing value. A text column holds lowercase
    strings, with "" for a missing value.
    """
    return np.full(n_users, np.nan) if is_numeric else np.full(n_users, "", object)


def select_attribute_rows(attributes: Columns, user_indices: slice | Array) -> Columns:
    return {name: column[user_indices] for name, column in attributes.items()}


def extract_attribute_features(name: str, column: Array) -> list[AttributeFeature]:
    """Return the features of `column` that at least `MIN_USERS_PER_FEATURE` users have.

    A feature that all users have is omitted.
    """
    is_text = column.dtype == object
    present_values = column[column != ""] if is_text else column[np.isfinite(column)]
    values, value_counts = np.unique(present_values, return_counts=True)
    if is_text:
        top_indices = np.sort(np.argsort(-value_counts, kind="stable")[:_MAX_TEXT_CATEGORIES])
        features = [AttributeFeature(name, value) for value in values[top_indices]]
    else:
        if len(values) > _MAX_NUMERIC_CATEGORIES:
            quantiles = np.arange(_BIN_COUNT) / _BIN_COUNT
            values = np.unique(np.quantile(present_values, quantiles, method="lower"))
        bin_edges = [-np.inf, *values[1:].tolist(), np.inf]
        features = [AttributeFeature(name, None, low, high) for low, high in pairwise(bin_edges)]
    user_counts = build_feature_matrix(features, {name: column}, len(column)).sum(axis=0)
    is_informative = (user_counts >= MIN_USERS_PER_FEATURE) & (user_counts < len(column))
    return [features[index] for index in np.flatnonzero(is_informative)]


def build_feature_matrix(
    features: Sequence[AttributeFeature], attributes: Columns, n_users: int
) -> Any:
    """Return a binary CSR array of users × `features`."""
    indices_by_attribute: dict[str, dict[AttributeFeature, int]] = defaultdict(dict)
    for index, feature in enumerate(features):
        indices_by_attribute[feature.name][feature] = index
    # For each attribute and user, the index of the matching feature, or -1.
    matches = np.full((len(indices_by_attribute), n_users), -1)
    for row, (name, feature_indices) in zip(matches, indices_by_attribute.items(), strict=True):
        column = attributes.get(name)
        if column is None:
            continue
        if column.dtype == object:
            index_by_value = {feature.content: index for feature, index in feature_indices.items()}
            row[:] = [index_by_value.get(value, -1) for value in column]
        else:
            for feature, index in feature_indices.items():
                row[(column >= feature.low) & (column < feature.high)] = index
    user_indices = np.nonzero(matches >= 0)[1]
    coordinates = (user_indices, matches[matches >= 0])
    return sparse.csr_array((np.ones(len(user_indices)), coordinates), (n_users, len(features)))
