"""Evaluates a request's SQL options. They are user input, so they run in the read-only sandbox."""

import math
from typing import Any

import duckdb
lazy import numpy as np

from recsql.common.errors import OptionError
from recsql.recommend.request import Conditions, ListRequest
from recsql.store.engine import sandbox
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import load_sql, quote_identifier

_MAX_COLUMNS_IN_MESSAGE = 40


def evaluate_conditions(session: Session, request: ListRequest) -> Conditions:
    """Run each of the request's `SQL_OPTIONS` that is set."""
    return Conditions(
        None if request.where is None else _find_matching_items(session, request.where),
        _load_excluded_keys(session, request),
        None if request.promote is None else _find_matching_items(session, request.promote),
        {} if request.boost is None else _load_boosts(session, request.boost),
        [] if request.per is None else _load_item_groups(session, request.per),
    )


def _find_matching_items(session: Session, condition: str) -> list[str]:
    query = "select item_id from $values where value"
    return [item_id for (item_id,) in _query_item_values(session, query, condition, "condition")]


def _load_boosts(session: Session, expression: str) -> dict[str, float]:
    query = "select item_id, value::double as factor from $values where factor != 1"
    factors = dict(_query_item_values(session, query, expression, "boost"))
    for item_id, factor in factors.items():
        if not 0 <= factor < math.inf:
            raise OptionError(
                f"The boost {expression!r} is {factor:g} for item {item_id}. It must be 0 or more, "
                "and finite."
            )
    return factors


def _load_item_groups(session: Session, requested_column: str) -> list[tuple[str, int]]:
    """Return pairs of an item id and a group index. A list column gives a pair per element."""
    column_types = dict(session.run("recommend/filter_columns").values)
    column = next((name for name in column_types if name.lower() == requested_column.lower()), None)
    if column is None:
        names = ", ".join(list(column_types)[:_MAX_COLUMNS_IN_MESSAGE])
        raise OptionError(f"`per` takes one of {names}, not {requested_column!r}.")
    element = "unnest(value)" if column_types[column].endswith("]") else "value"
    query = (
        "select item_id, dense_rank() over (order by group_name) - 1 from ("
        f"select distinct item_id, lower(trim({element}::varchar)) as group_name from $values"
        ") where group_name > ''"
    )
    return _query_item_values(session, query, quote_identifier(column), "column")


def _query_item_values(session: Session, query: str, expression: str, label: str) -> list[Any]:
    """Run `query`, in which `$values` has each `item_id` and its `value` of `expression`.

    `label` names the expression in the error message.
    """
    try:
        # This parses only a single complete expression, which cannot escape its parentheses.
        duckdb.SQLExpression(expression)
        subquery = load_sql("recommend/item_values").replace("$expression", expression)
        return sandbox.execute_query(session, query.replace("$values", f"({subquery})")).fetchall()
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        cause = str(error).splitlines()[0]
        column_hint = ""
        # A `DataError` aborts the session's transaction, so no further query can run.
        if isinstance(error, duckdb.ProgrammingError):
            names = session.run("recommend/filter_columns").get_column("name")
            column_hint = f" It may use {', '.join(names[:_MAX_COLUMNS_IN_MESSAGE])}."
        raise OptionError(
            f"The {label} {expression!r} can't be used: {cause}{column_hint}{_get_hint(cause)}"
        ) from error


def find_matching_users(session: Session, condition: str) -> set[str]:
    """Return the ids of the users that match the SQL `condition`."""
    try:
        duckdb.SQLExpression(condition)
        query = load_sql("recommend/filter_users").replace("$condition", condition)
        return {user_id for (user_id,) in sandbox.execute_query(session, query).fetchall()}
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        raise OptionError(
            f"The condition {condition!r} can't be used: {str(error).splitlines()[0]} "
            "It may use the columns of the views users and user_details."
        ) from error


def _get_hint(error_message: str) -> str:
    # Quoting the number is no fix: it would compare as text, in which '100' is less than '20'.
    if "VARCHAR" in error_message or "Could not convert string" in error_message:
        return (
            " A text column can't be compared with a number. If it should hold numbers, ingest "
            "the item file with `column_types='COLUMN=number'`."
        )
    if "user" in error_message:
        return " A condition is the same for every user. For per-user filters, use `exclude_query`."
    if "Referenced column" in error_message or "syntax error" in error_message:
        return " Put strings, but not numbers, in single quotes."
    return ""


def _load_excluded_keys(session: Session, request: ListRequest) -> dict[str | None, Any]:
    """Map each user id to the item keys that `exclude_query` and `not_shown_for` exclude."""
    excluded_keys: dict[str | None, Any] = {}
    if request.exclude_query is not None:
        excluded_keys = _run_exclude_query(session, request.exclude_query)
    if hours := request.parse_hours("not_shown_for"):
        impressions = session.fetch_arrays("recommend/recent_impressions", hours=hours)
        for user_id, keys in zip(impressions["user_id"], impressions["item_keys"], strict=True):
            if user_id in excluded_keys:
                excluded_keys[user_id] = np.append(excluded_keys[user_id], keys)
            else:
                excluded_keys[user_id] = keys
    return excluded_keys


def _run_exclude_query(session: Session, query: str) -> dict[str | None, Any]:
    try:
        outer_query = load_sql("recommend/excluded_pairs")
        columns = sandbox.execute_query(session, outer_query, {"query": query}).fetchnumpy()
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        raise OptionError(
            f"`exclude_query` must be a query with the columns user_id and item_id: "
            f"{str(error).splitlines()[0]}"
        ) from error
    return dict(zip(columns["user_id"], columns["item_keys"], strict=True))
