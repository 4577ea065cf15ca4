"""Opens a file as a typed table that DuckDB scans, or as a table of text records."""

import csv
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal

from recsql.common.errors import InputError
from recsql.ingest.column_roles import Role
from recsql.ingest.readers import delimited, encodings, locate, records, structured
from recsql.ingest.readers.delimited import DelimitedFile
from recsql.ingest.readers.records import Layout, Record, RecordReader
from recsql.store.engine.sql_template import SqlQuery

# ml-100k's u.item has no header. After five other columns come 19 flags: "unknown", then these.
_ML_100K_GENRES = (
    *("Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary"),
    *("Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi"),
    *("Thriller", "War", "Western"),
)
_ML_100K_COLUMN_COUNT = 24
_PARQUET_MAGIC = b"PAR1"
# The length of a decoded excerpt, before and after its first non-ASCII character.
_EXCERPT_CHARACTERS_BEFORE = 20
_EXCERPT_CHARACTERS_AFTER = 30


@dataclass(frozen=True)
class TypedTable:
    """A source with named, typed columns, which DuckDB reads directly."""

    # Precedes a row's number in messages.
    row_label: ClassVar[str] = "row"

    name: str
    kind: Literal["parquet", "frame", "table", "query"]
    # A path, a frame, a table name or SQL text, depending on `kind`.
    content: Any

    def to_query(self) -> SqlQuery:
        """Return a query over a table or a query. DuckDB's `query` accepts only a single SELECT."""
        table_function = "query_table" if self.kind == "table" else "query"
        return SqlQuery(f"select * from {table_function}($content)", content=self.content)


@dataclass(frozen=True)
class RowTable:
    """A source as text records, which may include captions, blank rows and malformed rows."""

    row_label: ClassVar[str] = "line"

    name: str
    read_records: RecordReader
    layout: Layout
    temp_directory: Path
    delimited_file: DelimitedFile | None = None
    # Whether DuckDB's CSV reader can scan `delimited_file` without normalization.
    is_duckdb_readable: bool = False
    # The encoding's name and a decoded excerpt, or None for UTF-8.
    encoding_description: str | None = None
    # Whether a row may omit trailing fields, as in many item files.
    allows_short_rows: bool = False

    def read_data_rows(self) -> Iterator[tuple[Record, str]]:
        """Yield each data record with its format error, which is "" for a well-formed record."""
        column_names = self.layout.column_names
        width = len(column_names)
        header_width = records.get_trimmed_width(column_names)
        for record in self.read_records():
            fields = record.fields
            row_text = "".join(fields)
            if record.line_number <= self.layout.header_line or not row_text.strip():
                continue
            may_be_header = fields[0].lstrip().startswith(column_names[0])
            if may_be_header and list(map(records.parse_column_name, fields)) == column_names:
                continue
            error = ""
            is_too_short = len(fields) < header_width and not self._is_valid_short_row(fields)
            is_too_long = len(fields) > width and records.get_trimmed_width(fields) > width
            if is_too_short or is_too_long:
                field_noun = "field" if len(fields) == 1 else "fields"
                error = f"has {len(fields)} {field_noun}, not {header_width}"
            else:
                fields += [""] * (width - len(fields))
            if self.delimited_file and self._has_merged_lines(fields, error):
                raise delimited.create_unclosed_quote_error(self.name, record.line_number)
            if not row_text.isascii() and encodings.UNDECODABLE_BYTE_PATTERN.search(row_text):
                error = "has a byte that is not text in the file's encoding (see `encoding`)"
            yield record, error

    def _is_valid_short_row(self, fields: list[str]) -> bool:
        """Return whether a short row is data, not a footer or the result of an unmatched quote."""
        if not self.allows_short_rows or len(fields) <= max(1, self.layout.positions["item"]):
            return False
        return not any(
            "\n" in fields[index] for index in self.layout.positions.values() if index < len(fields)
        )

    def _has_merged_lines(self, fields: list[str], error: str) -> bool:
        """Return whether two unmatched quotes have merged several lines into `fields`."""
        if error:
            return any("\n" in field for field in fields)
        positions = self.layout.positions.items()
        return any("\n" in fields[index].strip() for role, index in positions if role != "title")

    @property
    def normalized_columns(self) -> list[str]:
        return ["line", "problem", "row", *self.layout.positions]

    def write_normalized_csv(self, column_aliases: Sequence[str] = ()) -> Path:
        """Write a well-formed CSV of line number, format error, row text and each role's field.

        If `column_aliases` has a name for each source column, all source fields are appended.
        """
        csv_path = self.temp_directory / "normalized.csv"
        indices = [*self.layout.positions.values(), *range(len(column_aliases))]
        separator = self.delimited_file.separator if self.delimited_file else ","
        with csv_path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            # Without a header, DuckDB would detect a newline inside a field as the line terminator.
            writer.writerow([*self.normalized_columns, *column_aliases])
            writer.writerows(
                (
                    line_number,
                    error,
                    separator.join(fields),
                    *["" if error else fields[index] for index in indices],
                )
                for (line_number, fields), error in self.read_data_rows()
            )
        return csv_path


Table = TypedTable | RowTable


def has_header(table: Table) -> bool:
    return not isinstance(table, RowTable) or table.layout.has_header


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a directory for extracted files. Convert archive and OS errors to InputError."""
    try:
        with TemporaryDirectory(prefix="recsql-") as directory:
            yield Path(directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"The archive is damaged or truncated: {error}.") from error
    except OSError as error:
        raise InputError(
            f"{error.filename or 'Reading failed'}: {error.strerror or error}."
        ) from error


@dataclass(frozen=True)
class RawTable:
    """Text records before header detection. The fields are as in RowTable."""

    name: str
    read_records: RecordReader
    temp_directory: Path
    delimited_file: DelimitedFile | None = None
    encoding_description: str | None = None

    def to_row_table(self, roles: Sequence[Role]) -> RowTable:
        layout = records.detect_layout(self.read_records, roles, self.name)
        has_preamble = layout.header_line != int(layout.has_header)
        is_duckdb_readable = (
            self.delimited_file is not None
            and encodings.is_utf8(self.delimited_file.encoding)
            and not has_preamble
            and not delimited.has_oversized_line(self.delimited_file.path)
        )
        return RowTable(
            self.name,
            self.read_records,
            layout,
            self.temp_directory,
            self.delimited_file,
            is_duckdb_readable,
            self.encoding_description,
        )


def open_table(
    path: Path,
    roles: Sequence[Role],
    temp_directory: Path,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Open `path`, and detect the header if it is a text file or a workbook."""
    table = open_file(path, roles, temp_directory, encoding, sheet)
    return table.to_row_table(roles) if isinstance(table, RawTable) else table


def open_file(
    path: Path, roles: Sequence[Role], temp_directory: Path, encoding: str | None, sheet: str | None
) -> RawTable | TypedTable:
    """Open `path` as Parquet, a workbook, JSON or delimited text."""
    if locate.has_magic_bytes(path, _PARQUET_MAGIC):
        return TypedTable(path.name, "parquet", path)
    if path.suffix.lower() in locate.WORKBOOK_SUFFIXES:
        read_records = structured.create_workbook_reader(path, roles, sheet)
        return RawTable(path.name, read_records, temp_directory)
    encoding = encoding or encodings.detect_encoding(path)
    delimited_file = None
    if structured.is_json_file(path, encoding):
        read_records = structured.create_json_reader(path, encoding)
    else:
        file = DelimitedFile.from_path(path, encoding, roles)
        if _is_ml_100k_item_file(file):
            read_records = _create_ml_100k_item_reader(file)
        else:
            delimited_file = file
            read_records = file.read_records
    encoding_description = _describe_encoding(path, encoding)
    return RawTable(path.name, read_records, temp_directory, delimited_file, encoding_description)


def _describe_encoding(path: Path, encoding: str) -> str | None:
    if encodings.is_utf8(encoding):
        return None
    line = next(filterfalse(str.isascii, delimited.read_lines(path, encoding)), "")
    offset = next((index for index, character in enumerate(line) if not character.isascii()), 0)
    start = max(offset - _EXCERPT_CHARACTERS_BEFORE, 0)
    excerpt = line[start : offset + _EXCERPT_CHARACTERS_AFTER].strip()
    description = f"{path.name} is {encoding}"
    return f"{description}, as in {excerpt!r}" if excerpt else description


def _is_ml_100k_item_file(file: DelimitedFile) -> bool:
    head = records.read_head(file.read_records())
    fields = head[0].fields if head else []
    return (
        file.separator == "|"
        and len(fields) == _ML_100K_COLUMN_COUNT
        and set(fields[5:]) <= {"0", "1"}
    )


def _create_ml_100k_item_reader(file: DelimitedFile) -> RecordReader:
    def read_records() -> Iterator[Record]:
        yield Record(0, ["item", "title", "genres", "release_date", "video_date", "imdb_url"])
        for line_number, fields in file.read_records():
            genre_flags = zip(_ML_100K_GENRES, fields[6:], strict=False)
            genres = "|".join(genre for genre, flag in genre_flags if flag == "1")
            yield Record(line_number, [*fields[:2], genres, *fields[2:5]])

    return read_records
