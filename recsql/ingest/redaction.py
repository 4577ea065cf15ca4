"""Finds the user of a rejected row, and masks user ids in free text."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from recsql.ingest import column_roles
from recsql.ingest.readers.delimited import SEPARATORS
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation

MASK = "[erased]"
# The boundaries of an id in text. These patterns are valid in both Python and DuckDB.
_LEFT_BOUNDARY = r"(^|[^\w.@+-])"
_RIGHT_BOUNDARY = r"(?:\.0+)?($|[^\w.@+-]|\.(?:$|\W))"
# A number this short could also be an item id, a price or a year.
_SHORT_NUMBER_PATTERN = re.compile(r"-?\d{1,5}")


class Redactor:
    """Removes `user_ids` from rejected rows.

    A row is a record of `rejected_rows` with two more keys: `place`, its rowid, and `reading`, the
    profile of its source as JSON.
    """

    def __init__(self, session: Session, user_ids: Sequence[str]) -> None:
        self.session = session
        self.user_ids = user_ids
        colliding_item_ids = session.run(
            "select item_id from _store.items where list_contains($ids::varchar[], item_id)",
            ids=user_ids,
        ).get_column("item_id")
        # The ids that identify the user wherever they occur.
        self.unambiguous_ids = [
            user_id
            for user_id in user_ids
            if not (user_id in colliding_item_ids or _SHORT_NUMBER_PATTERN.fullmatch(user_id))
        ]

    def redact_rows(self, target: Relation, rows: Iterable[dict[str, Any]]) -> int:
        """Delete the users' `rows` from `target`, and mask their ids in the other `rows`.

        Return the number of deleted rows.
        """
        deleted_row_ids = []
        for row in rows:
            masked_texts = {name: self.mask_ids(row[name]) for name in ("value", "row_text")}
            if self.find_row_users(row):
                deleted_row_ids.append(row["place"])
            elif any(text != row[name] for name, text in masked_texts.items()):
                self.session.run(
                    "update $target set value = $value, row_text = $row_text where rowid = $row_id",
                    target=target,
                    row_id=row["place"],
                    **masked_texts,
                )
        self.session.run(
            "delete from $target where list_contains($row_ids::bigint[], rowid)",
            target=target,
            row_ids=deleted_row_ids,
        )
        return len(deleted_row_ids)

    def find_row_users(self, row: dict[str, Any]) -> list[str]:
        """Return the subset of `user_ids` that `row` belongs to."""
        row_text = unicodedata.normalize("NFC", row["row_text"] or "")
        user_field = None
        # A row with the wrong field count has no `column_name`, and no reliable user position.
        if row["column_name"]:
            user_field = _extract_user_field(row_text, json.loads(row["reading"] or "{}"))
        if not user_field:
            return _find_ids(row_text, self.user_ids)
        if user_field in self.user_ids:
            return [user_field]
        stripped_id = _strip_float_suffix(user_field)
        if stripped_id in self.user_ids and not self._has_stored_user(user_field):
            return [stripped_id]
        matched_ids = _find_ids(row_text, self.unambiguous_ids)
        if matched_ids and self._has_stored_user(user_field, stripped_id):
            return []
        return matched_ids

    def mask_ids(
        self,
        text: str | None,
        left_boundary: str = _LEFT_BOUNDARY,
        right_boundary: str = _RIGHT_BOUNDARY,
    ) -> str | None:
        """Replace each unambiguous id in `text` by MASK, where both boundary patterns match."""
        if not (text and self.unambiguous_ids):
            return text
        pattern = f"{left_boundary}{_build_alternation(self.unambiguous_ids)}(?={right_boundary})"
        return re.sub(pattern, rf"\1{MASK}", text)

    def _has_stored_user(self, *user_ids: str) -> bool:
        query = "from _store.users where list_contains($ids::varchar[], user_id)"
        return bool(self.session.run(query, ids=list(user_ids)))


def extract_candidate_ids(text: str) -> set[str]:
    """Return each field and word of `text`, normalized as an id, with and without a .0 suffix."""
    text = unicodedata.normalize("NFC", text)
    tokens = [field.strip() for separator in (*SEPARATORS, '"') for field in text.split(separator)]
    tokens += [word.rstrip(".") for word in re.findall(r"[\w.@+-]+", text)]
    return {*tokens, *map(_strip_float_suffix, tokens)}


def list_id_variants(user_ids: Iterable[str]) -> list[str]:
    """Return each id in NFC and NFD form, both plain and JSON-escaped."""
    variants = set()
    for user_id in user_ids:
        for form in ("NFC", "NFD"):
            normalized_id = unicodedata.normalize(form, user_id)
            variants.add(normalized_id)
            variants.add(json.dumps(normalized_id, ensure_ascii=False)[1:-1])
    return sorted(variants)


def build_id_pattern(user_ids: Sequence[str]) -> str:
    """Return a regular expression that matches any of `user_ids` as a complete token."""
    return f"{_LEFT_BOUNDARY}{_build_alternation(user_ids)}{_RIGHT_BOUNDARY}"


def _build_alternation(user_ids: Sequence[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, list_id_variants(user_ids)))})"


def _find_ids(text: str, user_ids: Sequence[str]) -> list[str]:
    return [user_id for user_id in user_ids if re.search(build_id_pattern([user_id]), text)]


def _strip_float_suffix(raw_id: str) -> str:
    """Strip the .0 that pandas appends to integers in a column with missing values."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", raw_id)


def _extract_user_field(row_text: str, profile: dict[str, Any]) -> str | None:
    """Return the user field, or None if the user column is ambiguous or the field count wrong."""
    column_names = profile.get("names", [])
    user_index = _find_user_column(column_names, profile.get("options", {}))
    if user_index is None:
        return None
    with suppress(ValueError):
        record = json.loads(row_text)
        if isinstance(record, dict):
            value = record.get(column_names[user_index])
            return str(value).strip() if isinstance(value, str | int | float) else None
    for separator in SEPARATORS:
        row_fields = row_text.split(separator)
        if len(row_fields) == len(column_names):
            return row_fields[user_index].strip()
        if len(row_fields) > len(column_names):
            return None
    return None


def _find_user_column(column_names: list[str], options: dict[str, Any]) -> int | None:
    """Return the index of the user column under the stored `options`, or None if ambiguous."""
    selector = options.get("user_column")
    if selector and selector.isdecimal():
        indices = [int(selector) - 1]
    else:
        indices = replace(column_roles.USER, selector=selector).find_candidates(column_names)
    if not indices and not any(name.endswith("_column") for name in options):
        # Without a header, the user is the first column.
        indices = [0]
    if len(indices) != 1 or indices[0] >= len(column_names) or "layout" in options:
        return None
    return indices[0]
