"""Infers the SQL type of each column of an item or user file from all its values."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import dates, numbers
from recsql.ingest.readers.tables import Table
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

TEXT = "VARCHAR"
_WIDER_TYPES = {"BIGINT": "DOUBLE", "DATE": "TIMESTAMP"}
# The narrowest SQL type for each kind that `column_types` accepts.
NARROWEST_TYPES = {"number": "BIGINT", "boolean": "BOOLEAN", "date": "DATE", "text": TEXT}
KIND_BY_TYPE = {
    sql_type: kind
    for kind, narrowest_type in NARROWEST_TYPES.items()
    for sql_type in (narrowest_type, _WIDER_TYPES.get(narrowest_type, narrowest_type))
}
_ID_WORD_PATTERN = re.compile(
    r"ids?|code|key|sku|isbn|issn|asin|ean|upc|gtin|mpn|plu|barcode|zip|zipcode|postcode|phone"
    r"|no|nr|number|ref|(item|product|movie|user|parent|brand|category|imdb|tmdb|stock)(id|code)"
)
_AMOUNT_WORD_PATTERN = re.compile(
    r"prices?|preis|prix|precio|cost|msrp|rrp|stock|inventory|qty|quantity"
)
_BOOLEAN_TEMPLATE = "_parse_boolean({})"


@dataclass(frozen=True)
class Cast:
    """A conversion from a text field to a SQL type."""

    type: str
    # A SQL expression, with {} as the placeholder for the field.
    template: str = "{}"

    def to_sql(self, field_expression: str) -> str:
        return f"({self.template.format(field_expression)})::{self.type}"


TEXT_CAST = Cast(TEXT)


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)]


def is_id_like(name: str) -> bool:
    """Return whether the last word of `name` denotes an id, as in `supplierId` but not `paid`."""
    return any(map(_ID_WORD_PATTERN.fullmatch, _split_words(name)[-1:]))


def _is_price_or_stock(name: str) -> bool:
    return any(map(_AMOUNT_WORD_PATTERN.fullmatch, _split_words(name))) and not is_id_like(name)


class ColumnTypes:
    """Infers and validates column types from their values. Columns are identified by index."""

    def __init__(
        self,
        session: Session,
        field_rows: SqlQuery | Relation,
        column_names: dict[int, str],
        typed_indices: Collection[int],
        table: Table,
        options: ReadOptions,
    ) -> None:
        """Profile the columns.

        Args:
            session: A session in which the parsing macros are defined.
            field_rows: One row per field: its column index in `place` and its text in `cell`.
            column_names: The name of each column to profile, by index.
            typed_indices: The columns whose type is already fixed.
            table: The source, whose file format constrains the decimal separator.
            options: The source's options, for `decimal` and `date_format`.
        """
        self._session = session
        self._column_names = column_names
        self._options = options
        required_indices = [
            index
            for index, name in column_names.items()
            if index in typed_indices or _is_price_or_stock(name)
        ]
        self._distinct_values = session.create_temp_table(
            "ingest/loaders/details/typed_values", cells=field_rows, places=required_indices
        )
        profile_rows = session.run("ingest/loaders/details/profile", cells=self._distinct_values)
        self._profiles = {row["place"]: row for row in profile_rows.to_records()}
        self._number_profiles = numbers.profile_columns(session, self._distinct_values)
        amount_profiles = [
            profile
            for index, profile in self._number_profiles.items()
            if index in column_names
            and not is_id_like(column_names[index])
            and not self._profiles[index]["has_codes"]
        ]
        self._file_separator = numbers.infer_file_separator(amount_profiles, table)

    def build_id_cast(self, index: int) -> Cast:
        """Return a text cast that strips the suffix .0 if every id in the column has it."""
        was_float = index in self._profiles and self._profiles[index]["was_float"]
        return Cast(TEXT, r"regexp_replace({}, '\.0$', '')") if was_float else TEXT_CAST

    def infer_cast(self, index: int) -> Cast:
        """Return a cast to the narrowest type that is valid for all values of column `index`."""
        if index not in self._profiles:
            return TEXT_CAST
        profile = self._profiles[index]
        name = self._column_names[index]
        if self._number_profiles[index].is_number and not profile["has_codes"]:
            return self._infer_numeric_cast(index)
        if profile["is_truth"]:
            return Cast("BOOLEAN", _BOOLEAN_TEMPLATE)
        if profile["may_be_dates"] and (patterns := self._detect_date_patterns(index)):
            sql_type = "TIMESTAMP" if profile["has_clock"] else "DATE"
            cast = Cast(sql_type, _build_timestamp_template(patterns))
            if not self.find_invalid_values(index, cast):
                return cast
        if _is_price_or_stock(name):
            numeric_cast = Cast("DOUBLE", _build_number_template("."))
            invalid_values = self.find_invalid_values(index, numeric_cast)
            if invalid_values and 2 * len(invalid_values) <= self._number_profiles[index].n_values:
                log_warning(
                    f"The column {name!r} is text, since {invalid_values[0]!r} is not a number. "
                    f"To compare it with numbers, specify `column_types='{name}=number'`."
                )
        return TEXT_CAST

    def build_cast(self, index: int, sql_type: str) -> Cast:
        """Return a cast to `sql_type`, widened if necessary. Invalid values become NULL."""
        kind = KIND_BY_TYPE[sql_type]
        if kind == "text":
            return TEXT_CAST
        if index not in self._profiles:
            return Cast(sql_type, "null")
        if kind == "boolean":
            return Cast(sql_type, _BOOLEAN_TEMPLATE)
        if kind == "date":
            # If the date order is ambiguous, only year-first dates can be parsed.
            template = _build_timestamp_template(self._detect_date_patterns(index) or ["%Y %m %d"])
        else:
            separator = self._resolve_decimal_separator(index)
            template = _build_number_template(separator)
            if self._number_profiles[index].is_integer(separator):
                return Cast(sql_type, template)
        expression = template.format("cell")
        lossy_condition = f"try_cast({expression} as {sql_type}) is distinct from {expression}"
        if sql_type in _WIDER_TYPES and self._filter_values(index, lossy_condition):
            return Cast(_WIDER_TYPES[sql_type], template)
        return Cast(sql_type, template)

    def find_invalid_values(self, index: int, cast: Cast) -> list[str]:
        """Return the distinct values of column `index` that `cast` can't parse."""
        if cast.type == TEXT or index not in self._profiles:
            return []
        if KIND_BY_TYPE[cast.type] == "number" and self._number_profiles[index].is_number:
            return []
        return self._filter_values(index, f"{cast.template.format('cell')} is null")

    def _infer_numeric_cast(self, index: int) -> Cast:
        """Return a numeric cast. An ambiguous column stays text, or raises if a price or stock."""
        name = self._column_names[index]
        try:
            separator = self._resolve_decimal_separator(index)
        except InputError as error:
            if _is_price_or_stock(name):
                raise InputError(
                    f"{error} To keep the column as text, specify `column_types='{name}=text'`."
                ) from error
            log_warning(f"{error} Until then the column is text.")
            return TEXT_CAST
        sql_type = "BIGINT" if self._number_profiles[index].is_integer(separator) else "DOUBLE"
        return Cast(sql_type, _build_number_template(separator))

    def _resolve_decimal_separator(self, index: int) -> str:
        return numbers.resolve_decimal_separator(
            self._column_names[index],
            self._number_profiles[index],
            self._file_separator,
            self._options.decimal,
        )

    def _filter_values(self, index: int, condition: str) -> list[str]:
        query = (
            f"select cell from {self._distinct_values.name} "
            f"where place = {index} and {condition} order by 1"
        )
        return self._session.run_raw(query).get_column("cell")

    def _detect_date_patterns(self, index: int) -> list[str]:
        """Return the patterns for the detected date order, else for `date_format`, else []."""
        time_fields = SqlQuery(
            "select cell as time_text from $distinct_values "
            "where place = $column_index and _may_be_date(cell)",
            distinct_values=self._distinct_values,
            column_index=index,
        )
        date_orders: list[str | None] = [None]
        if self._options.date_format in ("dmy", "mdy", "ymd"):
            date_orders.append(self._options.date_format)
        for date_order in date_orders:
            with suppress(InputError):
                time_format = dates.detect_time_format(
                    self._session, time_fields, source_name="", date_format=date_order
                )
                return list(time_format.patterns)
        return []


def _build_number_template(decimal_separator: str) -> str:
    return f"_nullify_non_finite(_parse_amount({{}}, '{decimal_separator}'))"


def _build_timestamp_template(patterns: list[str]) -> str:
    return f"_parse_timestamp_field({{}}, {patterns})"
