"""Reads delimited text: detects the separator and yields records with their line numbers."""

import csv
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from recsql.common.errors import InputError
from recsql.ingest.column_roles import Role
from recsql.ingest.readers.records import HEAD_ROW_COUNT, Record, get_trimmed_width, score_header

MAX_LINE_CHARACTERS = 1_000_000
SEPARATORS = ("::", "\t", ";", ",", "|", " ")
_SNIFF_LINE_CHARACTERS = 10_000
# A plausible separator gives the same width to more than this fraction of the rows.
_MIN_WIDTH_CONSISTENCY = 0.3
_create_csv_reader = partial(csv.reader, skipinitialspace=True, strict=True)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield decoded lines. An undecodable byte becomes a surrogate, so its row is rejected."""
    try:
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for line_number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path.name}, line {line_number}: longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters."
                    )
                yield line.removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path.name} can't be decoded as {encoding} ({error}). "
            "Specify its encoding with `encoding`."
        ) from error


def has_oversized_line(path: Path) -> bool:
    """Return whether a line is so long that DuckDB might drop it without an error."""
    block_size = MAX_LINE_CHARACTERS
    if path.stat().st_size < block_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(
            all(content.find(newline, end - block_size, end) < 0 for newline in (b"\n", b"\r"))
            for end in range(block_size, len(content) + 1, block_size)
        )


@dataclass(frozen=True)
class DelimitedFile:
    path: Path
    encoding: str
    separator: str

    @classmethod
    def from_path(cls, path: Path, encoding: str, roles: Sequence[Role]) -> DelimitedFile:
        """Detect the separator from the first non-blank lines of `path`."""
        lines = list(islice(filter(str.strip, read_lines(path, encoding)), HEAD_ROW_COUNT))
        separator = max(SEPARATORS, key=lambda candidate: _score_separator(lines, candidate, roles))
        return cls(path, encoding, separator)

    def read_records(self) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        lines = read_lines(self.path, self.encoding)
        line_number = 0
        for line in lines:
            line_number += 1
            if '"' not in line or self.separator == "::":
                yield Record(line_number, _split_line(line, self.separator))
                continue
            fields, line_count = self._parse_quoted_row(line_number, line, lines)
            yield Record(line_number, fields)
            line_number += line_count - 1

    def _parse_quoted_row(
        self, line_number: int, line: str, remaining_lines: Iterator[str]
    ) -> tuple[list[str], int]:
        """Return the fields of a row that contains quotes, and the number of lines it spans."""
        text = line.strip(" \n") if self.separator == " " else line
        for escape_character in (None, "\\"):
            with suppress(csv.Error):
                reader = _create_csv_reader(
                    [text], delimiter=self.separator, escapechar=escape_character
                )
                return next(reader), 1
        fields = _split_line(line, self.separator)
        if all(field.count('"') % 2 == 0 for field in fields):
            # The quotes are literal text, or are followed by spaces.
            return [_strip_outer_quotes(field.strip()) for field in fields], 1
        reader = _create_csv_reader(chain([line], remaining_lines), delimiter=self.separator)
        try:
            return next(reader), reader.line_num
        except csv.Error as error:
            raise create_unclosed_quote_error(self.path.name, line_number) from error


def create_unclosed_quote_error(source_name: str, line_number: int) -> InputError:
    return InputError(
        f"{source_name}, line {line_number}: a quote opens and does not close at the end of its "
        "field, so the following rows can't be parsed. Close it or remove it. Only a title or an "
        "unused column may contain a line break."
    )


def _split_line(line: str, separator: str) -> list[str]:
    return line.split() if separator == " " else line.rstrip("\n").split(separator)


def _strip_outer_quotes(field: str) -> str:
    is_quoted = field.startswith('"') and field.endswith('"')
    return field[1:-1].replace('""', '"') if is_quoted else field


def _score_separator(lines: list[str], separator: str, roles: Sequence[Role]) -> tuple[float, ...]:
    """Return a sort key for `separator`: a recognized header first, then consistent row widths."""
    prefixes = [line[:_SNIFF_LINE_CHARACTERS] for line in lines]
    if separator == "::":
        rows = [_split_line(line, separator) for line in prefixes]
    else:
        rows = [
            next(_create_csv_reader([line], delimiter=separator, strict=False)) for line in prefixes
        ]
    widths = [width for width in map(get_trimmed_width, rows) if width > 1] or [0]
    modal_width = max(widths, key=widths.count)
    consistency = widths.count(modal_width) / max(len(rows), 1) if modal_width else 0
    header_score = max((score_header(roles, fields) for fields in rows), default=0)
    has_required_width = modal_width >= sum(role.is_required for role in roles)
    priority = 0
    if has_required_width and consistency > _MIN_WIDTH_CONSISTENCY:
        # Spaces also occur inside titles, names and dates, so they have the lower priority.
        priority = 1 if separator == " " else 2
    return (
        header_score if header_score > 1 else 0,
        priority,
        round(consistency, 1),
        modal_width >= len(roles),
    )
