"""Detects a column's decimal separator and currency, for sql/ingest/parsing/number_macros.sql."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from recsql.common.errors import InputError
from recsql.ingest.readers.tables import RowTable, Table
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

# Returned by `infer_file_separator` when a period can't be assumed.
_AMBIGUOUS_SEPARATOR = "?"
_SAMPLE_ROW_COUNT = 1000
# Prices in these currencies use a period as the decimal separator.
_DECIMAL_POINT_CURRENCIES = {"$", "US$", "USD", "£", "GBP", "¥", "JPY", "₹", "INR"}
# The ISO codes that each symbol can denote. All dollars and pesos use $, and all crowns kr.
_CODE_PATTERNS_BY_SYMBOL = {
    "€": "EUR",
    "£": "GBP|EGP",
    "¥": "JPY|CNY",
    "$": "..D|MXN|ARS|C[LO]P",
    "kr": "..K",
    "US$": "USD",
    "R$": "BRL",
    "₹": "INR",
    "zł": "PLN",
    "Kč": "CZK",
}


@dataclass(frozen=True)
class NumberProfile:
    """The number format of a column's non-empty fields: a row of number_profiles.sql."""

    n_values: int
    non_numeric_example: str | None
    # The decimal separators that at least one field implies unambiguously.
    decimal_separators: list[str]
    # A field such as 1.200, whose value depends on the decimal separator.
    ambiguous_example: str | None
    # Whether any unambiguous field has a fractional part or an exponent.
    has_decimals: bool
    currencies: list[str]

    @property
    def is_number(self) -> bool:
        return self.n_values > 0 and self.non_numeric_example is None

    def is_integer(self, decimal_separator: str) -> bool:
        return not (self.has_decimals or decimal_separator in (self.ambiguous_example or ""))


def profile_columns(session: Session, field_rows: SqlQuery | Relation) -> dict[int, NumberProfile]:
    """Return profiles by column index. `field_rows` has the index in `place`, text in `cell`."""
    rows = session.run("ingest/parsing/number_profiles", field_rows=field_rows).to_records()
    return {row.pop("column_index"): NumberProfile(**row) for row in rows}


def profile_sample_rows(session: Session, table: Table) -> list[NumberProfile]:
    """Profile every column of a delimited file from its first rows. Return [] for other tables."""
    if not (isinstance(table, RowTable) and table.delimited_file):
        return []
    sample = islice(table.read_data_rows(), _SAMPLE_ROW_COUNT)
    rows = [record.fields for record, error in sample if not error]
    indexed_fields = {pair for row in rows for pair in enumerate(row)}
    field_rows = SqlQuery(
        "select unnest($indices::int[]) as place, unnest($fields::varchar[]) as cell",
        indices=[index for index, _ in indexed_fields],
        fields=[field for _, field in indexed_fields],
    )
    return list(profile_columns(session, field_rows).values())


def infer_file_separator(profiles: Iterable[NumberProfile], table: Table) -> str | None:
    """Return the decimal separator of all numeric columns, _AMBIGUOUS_SEPARATOR, or None."""
    separators = {
        separator
        for profile in profiles
        if profile.is_number
        for separator in profile.decimal_separators
    }
    file = table.delimited_file if isinstance(table, RowTable) else None
    if not separators:
        return _AMBIGUOUS_SEPARATOR if file and file.separator == ";" else None
    # Typed numbers in a workbook or frame always use a period, whatever its text fields use.
    if len(separators) == 1 and (file or separators == {"."}):
        return separators.pop()
    return _AMBIGUOUS_SEPARATOR


def resolve_decimal_separator(
    column_name: str, profile: NumberProfile, file_separator: str | None, decimal_option: str | None
) -> str:
    """Return a column's decimal separator. Raise InputError if it is ambiguous."""
    _require_single_currency(column_name, profile.currencies)
    if len(profile.decimal_separators) == 1:
        return profile.decimal_separators[0]
    if decimal_option or profile.ambiguous_example is None:
        return decimal_option or "."
    if not profile.decimal_separators:
        if file_separator in (".", ","):
            return file_separator
        is_unitless_with_period = "." in profile.ambiguous_example and not profile.currencies
        has_point_currency = not _DECIMAL_POINT_CURRENCIES.isdisjoint(profile.currencies)
        if file_separator is None and (is_unitless_with_period or has_point_currency):
            return "."
    raise InputError(
        f"In the column {column_name!r}, {profile.ambiguous_example!r} could have a decimal "
        "separator or a thousands separator. Specify the file's decimal separator: "
        "`decimal='.'` or `decimal=','`."
    )


def _require_single_currency(column_name: str, currencies: list[str]) -> None:
    """Raise InputError if `currencies` differ. A symbol and its code, as `$` and `USD`, match."""
    codes = [currency for currency in currencies if re.fullmatch("[A-Z]{3}", currency)]
    symbols = [currency for currency in currencies if currency not in codes]
    is_consistent = all(
        re.fullmatch(_CODE_PATTERNS_BY_SYMBOL.get(symbol, "..."), code)
        for symbol in symbols
        for code in codes
    )
    if len(codes) > 1 or len(symbols) > 1 or not is_consistent:
        raise InputError(
            f"The column {column_name!r} mixes the currencies {' and '.join(currencies)}, so its "
            "amounts can't be compared. Convert them to one currency."
        )
