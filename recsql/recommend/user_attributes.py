"""Loads users' attributes as a run's input: the stored values, overridden by the request's."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from recsql.common.errors import OptionError
from recsql.data.attributes import select_attribute_rows
from recsql.data.index import Columns
from recsql.recommend.request import UserContext
from recsql.store import user_attributes
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session

_BOOLEAN_ALIASES = {"yes": "true", "1": "true", "no": "false", "0": "false"}


class AttributeLoader:
    """Reads stored attributes from the database on each request, unless they are preloaded.

    Args:
        run_attributes: Maps each attribute that the run uses to whether it is numeric.
    """

    def __init__(
        self, file: DatabaseFile, session: Session, run_attributes: Mapping[str, bool]
    ) -> None:
        self._file = file
        self._run_attributes = run_attributes
        self._column_types = user_attributes.load_column_types(session)
        self._names_by_lowercase = {name.lower(): name for name in self._column_types}
        self._empty_table = (
            user_attributes.load_by_user_id(session, run_attributes, [])
            if run_attributes
            else ({}, {})
        )
        self._preloaded_table = None if run_attributes else self._empty_table

    def preload_attributes(self, session: Session) -> None:
        if self._preloaded_table is None:
            self._preloaded_table = user_attributes.load_by_user_id(
                session, self._run_attributes, None
            )

    def load_attributes(self, contexts: Sequence[UserContext]) -> Columns:
        """Return a column per attribute of the run, with a row per context."""
        columns: Columns = {}
        if self._run_attributes:
            columns = self._load_stored_values([context.user_id for context in contexts])
        for row, context in enumerate(contexts):
            for requested_name, text in context.attributes.items():
                name, value = self.validate_attribute(requested_name, text)
                if name in columns:
                    is_numeric = self._run_attributes[name]
                    columns[name][row] = _parse_number(value) if is_numeric else value
        return columns

    def _load_stored_values(self, user_ids: Sequence[str | None]) -> Columns:
        rows_by_user_id, columns = self._preloaded_table or self._empty_table
        if any(user_ids) and self._preloaded_table is None:
            with self._file.read(no_timeout=len(user_ids) > 1) as session:
                rows_by_user_id, columns = user_attributes.load_by_user_id(
                    session, self._run_attributes, list(filter(None, user_ids))
                )
        rows = np.array([rows_by_user_id.get(user_id, -1) for user_id in user_ids], int)
        return select_attribute_rows(columns, rows)

    def validate_attribute(self, requested_name: str, text: str) -> tuple[str, str]:
        """Return the stored column name, and `text` normalized as in `_store.user_attributes`."""
        name = self._names_by_lowercase.get(requested_name.lower())
        if name is None:
            if self._column_types:
                hint = f"The users have: {', '.join(self._column_types)}."
            else:
                hint = "Load a file that describes the users with `users`."
            raise OptionError(f"There is no attribute {requested_name!r}. {hint}")
        column_type = self._column_types[name]
        value = text.lower()
        if column_type == "BOOLEAN":
            value = _BOOLEAN_ALIASES.get(value, value)
            if value not in ("true", "false", ""):
                raise OptionError(f"The attribute {name} is true or false, not {text!r}.")
        elif (
            column_type in user_attributes.NUMBER_TYPES
            and text
            and not math.isfinite(_parse_number(text))
        ):
            is_number = column_type in ("BIGINT", "DOUBLE")
            expected = "a number" if is_number else "a date, such as 1990-12-31"
            raise OptionError(f"The attribute {name} is {expected}, not {text!r}.")
        return name, value


def _parse_number(text: str) -> float:
    """Parse a number, or an ISO date as Unix seconds. Return NaN for any other text."""
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(text.upper())
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return math.nan
