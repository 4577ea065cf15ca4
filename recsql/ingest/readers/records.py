"""Detects the header row and the first data row in a sequence of text records."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from recsql.common.errors import InputError
from recsql.ingest import column_roles
from recsql.ingest.column_inference import ColumnSampler
from recsql.ingest.column_roles import Role

# The number of leading rows (the head) from which a source's format is detected.
HEAD_ROW_COUNT = 100
_NUMBER_PATTERN = re.compile(r"\s*[-+−]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
# RecBole appends a type to each column name.
_TYPE_SUFFIX_PATTERN = re.compile(r":(token|float)(_seq)?$")
_YEAR_PATTERN = re.compile(r"\s*(18|19|20)\d\d(\.0|-\d\d-\d\d)?\s*")
_MIN_TIMESTAMP_LENGTH = 8
_NUMERIC_SAMPLE_ROW_COUNT = 5


class Record(NamedTuple):
    line_number: int
    fields: list[str]


@dataclass(frozen=True)
class Layout:
    """The header of a text table, and the column index of each role."""

    # Generated names if the table has no header.
    column_names: list[str]
    positions: dict[str, int]
    # The number of the last line before the data.
    header_line: int
    has_header: bool
    # The indices of columns that the header declares as space-separated tokens.
    token_list_positions: tuple[int, ...] = ()


# Each call starts again at the first record.
RecordReader = Callable[[], Iterator[Record]]


def is_number(field: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(field) is not None


def parse_column_name(field: str) -> str:
    # An undecodable byte in a name must not reach DuckDB or an error message.
    return _TYPE_SUFFIX_PATTERN.sub("", field.strip()).encode(errors="replace").decode()


def get_trimmed_width(fields: Sequence[str]) -> int:
    """Return the number of `fields`, excluding trailing blank ones."""
    return next((index + 1 for index in reversed(range(len(fields))) if fields[index].strip()), 0)


def read_head(records: Iterator[Record]) -> list[Record]:
    """Return the first HEAD_ROW_COUNT non-blank records."""
    return list(
        islice((record for record in records if get_trimmed_width(record.fields)), HEAD_ROW_COUNT)
    )


def get_header_threshold(roles: Sequence[Role]) -> int:
    """Return the number of `roles` that a row must match to be an unambiguous header."""
    return max(2, sum(role.is_required for role in roles))


def score_header(roles: Sequence[Role], fields: Sequence[str]) -> int:
    """Count the `roles` that `fields` name. A row with numbers scores 0 below the threshold."""
    role_count = column_roles.count_matching_roles(roles, list(map(parse_column_name, fields)))
    if role_count >= get_header_threshold(roles) or not any(map(is_number, fields)):
        return role_count
    return 0


def detect_layout(read_records: RecordReader, roles: Sequence[Role], source_name: str) -> Layout:
    """Detect the header row and assign a column to each of `roles`."""
    head = read_head(read_records())
    if not head:
        has_ratings = any(role.name in ("user", "rating") for role in roles)
        raise InputError(
            f"{source_name} is empty: it has no {'ratings' if has_ratings else 'titles'}."
        )
    header = max(head, key=lambda record: score_header(roles, record.fields))
    if score_header(roles, header.fields) < 2:
        header = next((record for record in head if not is_caption(record.fields)), head[0])
        if not _is_header(header, head, roles):
            return _build_headerless_layout(header, head, roles, source_name)
    column_names = list(map(parse_column_name, header.fields))
    sampler = _create_sampler(head, read_records, header.line_number)
    positions = column_roles.assign_by_name(roles, column_names, source_name, sampler)
    for line_number, fields in head:
        if line_number < header.line_number and _is_data_row(fields, positions):
            raise InputError(
                f"{source_name}, line {line_number}: this looks like data, but the header is "
                f"below it, on line {header.line_number}. Move the header to the top."
            )
    token_list_positions = tuple(
        index for index, field in enumerate(header.fields) if ":token_seq" in field
    )
    return Layout(
        column_names,
        positions,
        header.line_number,
        has_header=True,
        token_list_positions=token_list_positions,
    )


def _create_sampler(
    head: list[Record], read_records: RecordReader, header_line: int
) -> ColumnSampler:
    def read_column(records: Iterable[Record], index: int) -> Iterator[str]:
        for line_number, fields in records:
            if line_number > header_line:
                yield _get_field(fields, index).strip()

    return ColumnSampler(
        get_head=lambda index: list(read_column(head, index)),
        is_empty=lambda index: not any(read_column(read_records(), index)),
    )


def _get_field(fields: Sequence[str], index: int) -> str:
    return fields[index] if index < len(fields) else ""


def is_caption(fields: Sequence[str]) -> bool:
    """Return whether a non-blank row is a comment or a single non-numeric field."""
    values = [field for field in fields if field.strip()]
    return values[0].startswith(("# ", "% ")) or (len(values) == 1 and not is_number(values[0]))


def _is_header(candidate: Record, head: list[Record], roles: Sequence[Role]) -> bool:
    # These are pandas's default column labels, provided that the fourth column has timestamps.
    if candidate.fields[:4] == ["0", "1", "2", "3"]:
        return len(_get_field(head[-1].fields, 3)) >= _MIN_TIMESTAMP_LENGTH
    if any(map(is_number, candidate.fields)):
        return False
    if score_header(roles, candidate.fields) > 0:
        return True
    data_rows = [record.fields for record in head if record.line_number > candidate.line_number]
    sample_rows = data_rows[:_NUMERIC_SAMPLE_ROW_COUNT]
    # Text above a numeric column is a header, even if no name is recognized.
    return bool(sample_rows) and any(
        all(is_number(_get_field(fields, index)) for fields in sample_rows)
        for index in range(len(candidate.fields))
    )


def _is_data_row(fields: Sequence[str], positions: dict[str, int]) -> bool:
    values = {role: _get_field(fields, index) for role, index in positions.items()}
    return all(values.values()) and is_number(values.get("rating", values.get("item", "")))


def _is_year_column(records: list[Record], index: int) -> bool:
    year_count = sum(
        1 for _, fields in records if _YEAR_PATTERN.fullmatch(_get_field(fields, index))
    )
    return 2 * year_count > len(records)


def _build_headerless_layout(
    first_record: Record, head: list[Record], roles: Sequence[Role], source_name: str
) -> Layout:
    data_records = [record for record in head if record.line_number >= first_record.line_number]
    widths = [get_trimmed_width(record.fields) for record in data_records]
    # Use the most common width, so that a malformed first row is the one reported.
    width = max(widths, key=widths.count)
    positions = column_roles.assign_by_position(roles, width, source_name)
    needs_title = any(role.name == "title" and not role.is_disabled for role in roles)
    if needs_title and "title" not in positions:
        column_noun = "column" if width == 1 else "columns"
        raise InputError(
            f"{source_name} has no header and {width} {column_noun}, where item, title, genres "
            "were expected. Specify the column numbers with `items_id_column`, `title_column`, "
            "`genres_column`."
        )
    has_inferred_genres = "genres" in positions and any(
        role.name == "genres" and role.selector is None for role in roles
    )
    if has_inferred_genres and _is_year_column(data_records, positions["genres"]):
        del positions["genres"]
    column_names = [f"column {index + 1}" for index in range(width)]
    return Layout(column_names, positions, first_record.line_number - 1, has_header=False)
