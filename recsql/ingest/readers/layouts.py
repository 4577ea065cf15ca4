"""Detects the wide, lists, blocks and baskets layouts, and reshapes them to one row per event."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from recsql.common.errors import InputError, OptionError
from recsql.ingest import column_roles
from recsql.ingest.column_roles import Role
from recsql.ingest.options import ReadOptions
from recsql.ingest.readers import records
from recsql.ingest.readers.delimited import SEPARATORS, DelimitedFile, read_lines
from recsql.ingest.readers.records import (
    Layout,
    Record,
    RecordReader,
    get_trimmed_width,
    is_number,
)
from recsql.ingest.readers.tables import RawTable, RowTable

_MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."})
_COMMENT_PREFIXES = ("#", "%")
_BLOCK_HEADER_PATTERN = re.compile(r"\s*(\S.*?)\s*:\s*")
_NUMBER_LIST_PATTERN = re.compile(r"\s*\[?\s*\d+([\s,;|]+\d+)*\s*\]?\s*")
# "Item 1" is a column name, whereas "item1" may be an id.
_BASKET_HEADER_PATTERN = re.compile(r"(item|product)(s|s? \d+)?|baskets?")
_BASKET_SAMPLE_LINE_COUNT = 100 * records.HEAD_ROW_COUNT
# In the lists layout, at most this fraction of the rows have the most common width.
_MAX_MODAL_WIDTH_FRACTION = 0.75
_LAYOUT_HINTS = {
    "lists": (
        "a line per user, followed by their items. If so, read it with `layout='lists'` and "
        "`implicit=True`. To keep a published split, ingest its training file and its test file "
        "together, then specify the test file: `split(test_file=FILE, layout='lists')`."
    ),
    "blocks": "a block of rows under each item. If so, read it with `layout='blocks'`.",
    "wide": "a column per item. If so, read it with `layout='wide'`.",
}


class _ReshapedTable(NamedTuple):
    read_records: RecordReader
    # Stored in `batches.reading` and compared with later sources, so the wording must not change.
    column_names: list[str]
    positions: dict[str, int]


def to_event_table(table: RawTable, options: ReadOptions) -> RowTable:
    """Return `table` with one row per event. Each row keeps its source line number."""
    roles = options.get_roles()
    if options.layout is None:
        return _read_default_layout(table, roles)
    if options.item_column is not None:
        raise OptionError(f"`layout={options.layout!r}` determines the items: omit `item_column`.")
    if table.delimited_file and options.layout in ("lists", "baskets"):
        if options.layout == "lists":
            separator = _detect_list_separator(table.delimited_file)
        else:
            separator = _detect_basket_separator(table.delimited_file)
        file = replace(table.delimited_file, separator=separator)
        table = replace(table, read_records=file.read_records)
    head = records.read_head(table.read_records())
    if not head:
        raise InputError(f"{table.name} is empty: it has no ratings.")
    reshapers = {
        "wide": _reshape_wide,
        "lists": _reshape_lists,
        "blocks": _reshape_blocks,
        "baskets": _reshape_baskets,
    }
    reshaped = reshapers[options.layout](table, head, roles)
    return RowTable(
        table.name,
        reshaped.read_records,
        Layout(reshaped.column_names, reshaped.positions, header_line=0, has_header=True),
        table.temp_directory,
        encoding_description=table.encoding_description,
    )


def _read_default_layout(table: RawTable, roles: Sequence[Role]) -> RowTable:
    """Read one row per event. Raise InputError with a hint if `table` has another layout."""
    head = records.read_head(table.read_records())
    if not any(records.score_header(roles, fields) > 1 for _, fields in head):
        if _is_blocks_layout(head):
            raise InputError(f"{table.name} seems to have {_LAYOUT_HINTS['blocks']}")
        # Setting `item_column` shows that the caller expects one row per event.
        item_role = roles[1]
        if _is_lists_layout(head, roles) and item_role.selector is None:
            raise InputError(f"{table.name} seems to have {_LAYOUT_HINTS['lists']}")
    try:
        return table.to_row_table(roles)
    except InputError as error:
        if layout_name := _guess_layout(head, roles):
            raise InputError(f"{error} Or it may have {_LAYOUT_HINTS[layout_name]}") from error
        raise


def _has_rating_role(roles: Sequence[Role]) -> bool:
    return any(role.name == "rating" for role in roles)


def _is_blocks_layout(head: list[Record]) -> bool:
    items = [item for _, fields in head if (item := _parse_block_header(fields))]
    if not (items and _parse_block_header(head[0].fields)):
        return False
    return len(items) > 1 or is_number(items[0])


def _is_lists_layout(head: list[Record], roles: Sequence[Role]) -> bool:
    rows = [fields for _, fields in head if not records.is_caption(fields)]
    # Under a digit-free header of the same length, short rows only have empty trailing fields.
    is_rectangular = len(set(map(len, rows))) == 1 and all(rows[0])
    has_digits = [bool(re.search(r"\d", "".join(fields))) for fields in rows[:2]]
    if is_rectangular and has_digits == [False, True]:
        return False
    widths = list(map(get_trimmed_width, rows))
    modal_width_count = max(map(widths.count, widths), default=0)
    has_unique_users = len({fields[0] for fields in rows}) == len(rows)
    # In a ratings file, a second width is more likely to be a malformed row.
    min_distinct_widths = 3 if _has_rating_role(roles) else 2
    return (
        has_unique_users
        and len(set(widths)) >= min_distinct_widths
        and modal_width_count <= _MAX_MODAL_WIDTH_FRACTION * len(rows)
    )


def _guess_layout(head: list[Record], roles: Sequence[Role]) -> str | None:
    item_role = roles[1]
    if len(head) < 2 or item_role.find_candidates(head[0].fields):
        return None
    header, *data_rows = (fields for _, fields in head)
    if len({len(fields) for _, fields in head}) > 1 and is_number(header[-1]):
        return "lists"
    numeric_column_count = sum(
        all(is_number(field) or _is_missing(field) for field in column)
        for column in islice(zip(*data_rows, strict=False), 1, None)
    )
    return "wide" if numeric_column_count > 1 and not is_number(header[0]) else None


def _is_missing(field: str) -> bool:
    return field.strip().lower() in _MISSING_VALUES


def _detect_list_separator(file: DelimitedFile) -> str:
    """Return the first separator that occurs in at least half the lines, whose widths vary."""
    lines = [
        line.strip()
        for line in islice(read_lines(file.path, file.encoding), records.HEAD_ROW_COUNT)
        if line.strip() and not line.startswith(_COMMENT_PREFIXES)
    ]
    for separator in SEPARATORS:
        if 2 * sum(separator in line for line in lines) >= len(lines):
            return separator
    return file.separator


def _detect_basket_separator(file: DelimitedFile) -> str:
    """Return the most frequent separator. Space is the fallback, since names contain spaces."""
    lines = list(islice(read_lines(file.path, file.encoding), _BASKET_SAMPLE_LINE_COUNT))
    line_counts = {
        separator: sum(separator in line for line in lines)
        for separator in SEPARATORS
        if separator != " "
    }
    best_separator = max(line_counts, key=line_counts.__getitem__)
    return best_separator if line_counts[best_separator] else " "


def _reshape_lists(table: RawTable, head: list[Record], roles: Sequence[Role]) -> _ReshapedTable:
    if _has_rating_role(roles):
        raise OptionError("`layout='lists'` has no ratings, so it requires `implicit=True`.")
    first_record = next(
        (record for record in head if not record.fields[0].startswith(_COMMENT_PREFIXES)), head[0]
    )
    user_role = roles[0]
    has_header = (
        bool(user_role.find_candidates(first_record.fields[:1]))
        or column_roles.normalize_name(first_record.fields[0]) == "id"
    )
    if user_role.selector not in (None, "1") and not has_header:
        raise OptionError("With `layout='lists'` the user is the first field: omit `user_column`.")
    first_data_line = first_record.line_number + int(has_header)

    def read_records() -> Iterator[Record]:
        for line_number, fields in table.read_records():
            if line_number < first_data_line or not fields:
                continue
            user_id, *items = fields
            if len(items) == 1 and _NUMBER_LIST_PATTERN.fullmatch(items[0]):
                items = re.findall(r"\d+", items[0])
            user_id = user_id.strip().removesuffix(":")
            yield from (Record(line_number, [user_id, item]) for item in items if item.strip())

    column_names = ["first of a line", "rest of the line"]
    return _ReshapedTable(read_records, column_names, {"user": 0, "item": 1})


def _reshape_baskets(table: RawTable, head: list[Record], roles: Sequence[Role]) -> _ReshapedTable:
    """Treat each line as a user, whose id is the file's digest plus the basket's number."""
    if _has_rating_role(roles):
        raise OptionError("`layout='baskets'` has no ratings, so it requires `implicit=True`.")
    if roles[0].selector is not None:
        raise OptionError("`layout='baskets'` has no users: omit `user_column`.")
    first_fields = [field.strip().lower() for field in head[0].fields if field.strip()]
    has_header = head[0].line_number == 0 or all(
        map(_BASKET_HEADER_PATTERN.fullmatch, first_fields)
    )
    first_data_line = head[0].line_number + int(has_header)

    def read_baskets() -> Iterator[Record]:
        for line_number, fields in table.read_records():
            items = [field.strip() for field in fields if field.strip()]
            if items and line_number >= first_data_line and not items[0].startswith("# "):
                yield Record(line_number, items)

    digest = hashlib.blake2b(digest_size=7)
    for basket in read_baskets():
        digest.update(ascii(basket.fields).encode())
    id_prefix = f"basket-{int(digest.hexdigest(), 16):017}"

    def read_records() -> Iterator[Record]:
        for basket_number, (line_number, items) in enumerate(read_baskets(), 1):
            user_id = f"{id_prefix}-{basket_number}"
            yield from (Record(line_number, [user_id, item]) for item in items)

    return _ReshapedTable(read_records, ["the line", "its cells"], {"user": 0, "item": 1})


def _reshape_wide(table: RawTable, head: list[Record], roles: Sequence[Role]) -> _ReshapedTable:
    header = next((record for record in head if not records.is_caption(record.fields)), head[0])
    names = [name.strip() for name in header.fields]
    key_roles = [
        replace(role, is_required=False) for role in roles if role.name in ("user", "time")
    ]
    # The extra name stops a header of numeric item ids from matching pandas's default labels.
    key_positions = column_roles.assign_by_name(key_roles, [*names, ""], table.name)
    if "user" not in key_positions and (0 in key_positions.values() or is_number(names[0])):
        raise InputError(f"{table.name} has no user column. Specify it with `user_column`.")
    key_positions = {"user": 0} | key_positions
    key_indices = list(key_positions.values())
    item_columns = [
        (index, name) for index, name in enumerate(names) if name and index not in key_indices
    ]
    has_ratings = _has_rating_role(roles)
    value_role = "rating" if has_ratings else "weight"
    positions = {role: index for index, role in enumerate([*key_positions, "item", value_role])}
    if all(role.name != value_role for role in roles):
        del positions[value_role]

    def read_records() -> Iterator[Record]:
        for line_number, fields in table.read_records():
            if line_number <= header.line_number or fields == header.fields:
                continue
            if get_trimmed_width(fields) > get_trimmed_width(names):
                raise InputError(
                    f"{table.name}, line {line_number}: it has more fields than the header."
                )
            fields += [""] * (len(names) - len(fields))
            key_fields = [fields[index] for index in key_indices]
            for index, item in item_columns:
                value = fields[index] if has_ratings else _to_count_text(fields[index])
                if not _is_missing(value):
                    yield Record(line_number, [*key_fields, item, value])

    key_names = [names[index] or f"column {index + 1}" for index in key_indices]
    return _ReshapedTable(read_records, [*key_names, "the header", "the cells"], positions)


def _to_count_text(field: str) -> str:
    """Convert a wide table's `field` to a count: true values to "1", false and zero to ""."""
    text = field.strip().lower()
    if text in ("false", "no", "n") or re.fullmatch(r"0+([.,]0+)?", text):
        return ""
    return "1" if text in ("true", "yes", "y", "x") else field


def _parse_block_header(fields: list[str]) -> str | None:
    """Return the item id of a block header such as `11:`, or None for any other row."""
    if get_trimmed_width(fields) != 1:
        return None
    match = _BLOCK_HEADER_PATTERN.fullmatch(fields[0])
    return match[1] if match else None


def _reshape_blocks(table: RawTable, head: list[Record], roles: Sequence[Role]) -> _ReshapedTable:
    if not _parse_block_header(head[0].fields):
        raise InputError(
            f"{table.name}, line {head[0].line_number}: with `layout='blocks'`, each block must "
            "start with an item id and a colon, such as '11:'."
        )
    widths = [get_trimmed_width(fields) for _, fields in head if not _parse_block_header(fields)]
    width = max(widths, key=widths.count, default=1)
    row_roles = [role for role in roles if role.name != "item"]
    positions = column_roles.assign_by_position(row_roles, width, table.name)

    def read_records() -> Iterator[Record]:
        item = ""
        for line_number, fields in table.read_records():
            if block_item := _parse_block_header(fields):
                item = block_item
            elif get_trimmed_width(fields) > width:
                raise InputError(
                    f"{table.name}, line {line_number}: it has more than {width} fields."
                )
            elif get_trimmed_width(fields):
                padded_fields = fields + [""] * width
                yield Record(line_number, [*padded_fields[:width], item])

    column_names = [*(f"column {index + 1}" for index in range(width)), "head of the block"]
    return _ReshapedTable(read_records, column_names, positions | {"item": width})
