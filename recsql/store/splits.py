"""Lists, selects and drops stored splits."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from recsql.common.errors import RecsqlError
from recsql.store import views
from recsql.store.engine.session import Session
from recsql.store.event_log import Funnel
from recsql.store.tables import find_tables_with_column


@dataclass(frozen=True)
class Split:
    """A row of `_store.splits`."""

    split_id: int
    name: str
    # The name that all folds of a cross-validation share. For other splits, it equals `name`.
    family: str
    # For a validation split, the split whose training set it divides.
    parent_id: int | None
    method: str
    settings: str
    is_filtered: bool
    repeats: bool
    batch: int
    is_current: bool
    funnel: Funnel = field(hash=False)

    @property
    def options(self) -> dict[str, Any]:
        """The parsed `settings`. If they lack `ties`, the split broke ties by item."""
        options: dict[str, Any] = json.loads(self.settings)
        if self.method in ("per-user", "leave-last"):
            options.setdefault("ties", "item")
        return options

    @property
    def validation_settings(self) -> dict[str, Any]:
        """The method and options that split the training set in the same way as this split."""
        if self.method in ("kfold", "file"):
            return {"method": self.options.get("validation", "random")}
        if self.method == "rolling":
            fold_fraction = self.options["test_fraction"] / self.options["folds"]
            return {"method": "global-time", "test_fraction": fold_fraction}
        inherited_options = {
            name: value for name, value in self.options.items() if name not in ("sample", "cutoff")
        }
        return {"method": self.method} | inherited_options

    @property
    def definition(self) -> tuple[Any, ...]:
        """A tuple that is equal for splits that hold out the same events."""
        return self.method, self.options, self.is_filtered, self.repeats, self.funnel, self.batch


def list_splits(session: Session) -> list[Split]:
    rows = session.run("select * exclude (created_at) from _store.splits order by split_id")
    return [Split(**record) for record in rows.to_records()]


def find_splits(session: Session, name: str | None) -> list[Split]:
    return select_splits(list_splits(session), name)


def select_splits(all_splits: Sequence[Split], name: str | None) -> list[Split]:
    """Return the split called `name`, or its folds. With None, return the current split."""
    top_level_splits = [split for split in all_splits if split.parent_id is None]
    if not top_level_splits:
        raise RecsqlError("There is no split yet. Create one with `split()`.")
    if name is None:
        name = next(split.family for split in top_level_splits if split.is_current)
    if matches := [split for split in top_level_splits if str(name) in (split.name, split.family)]:
        return matches
    valid_names = ", ".join(dict.fromkeys(split.family for split in top_level_splits))
    raise RecsqlError(f"There is no split {name!r}. The splits are: {valid_names}.")


def generate_unique_name(prefix: str, existing_splits: Sequence[Split]) -> str:
    """Return `prefix`, with a numeric suffix if one of `existing_splits` has that name."""
    existing_names = {split.family for split in existing_splits}
    suffixed_names = (f"{prefix}-{suffix}" for suffix in itertools.count(2))
    candidates = itertools.chain([prefix], suffixed_names)
    return next(name for name in candidates if name not in existing_names)


def set_current_split(session: Session, name: str) -> list[Split]:
    """Make the split called `name` the current one, and return it or its folds."""
    matches = find_splits(session, name)
    session.run(
        "update _store.splits set is_current = not is_current where is_current != (split_id = $id)",
        id=matches[0].split_id,
    )
    return matches


def find_split_ids(session: Session, name: str) -> list[int]:
    """Return the ids of the splits called `name`, and of their validation splits."""
    split_ids = {split.split_id for split in find_splits(session, name)}
    return [
        split.split_id
        for split in list_splits(session)
        if split.split_id in split_ids or split.parent_id in split_ids
    ]


def drop_splits(session: Session, split_ids: list[int]) -> None:
    """Delete splits that have no runs. If one was current, the newest split becomes current."""
    for table in find_tables_with_column(session, "split_id"):
        session.run(f"delete from {table} where list_contains($ids, split_id)", ids=split_ids)
    remaining_splits = [split for split in list_splits(session) if split.parent_id is None]
    if remaining_splits and not any(split.is_current for split in remaining_splits):
        set_current_split(session, remaining_splits[-1].name)
    views.sync_splits(session)
