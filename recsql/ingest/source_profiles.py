"""Stores each source's read options, so that a later source with the same columns needs none."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from recsql.common.errors import InputError, OptionError
from recsql.ingest import column_roles, event_kinds
from recsql.ingest.column_roles import Role
from recsql.ingest.options import ReadOptions
from recsql.ingest.readers import encodings, fields, open_source
from recsql.ingest.readers.tables import Table, has_header
from recsql.store.engine.session import Session

_COLUMN_OPTIONS = tuple(
    f"{role}_column" for role in ("user", "item", "rating", "time", "weight", "kind", "price")
)
_PERSISTED_OPTIONS = (
    *_COLUMN_OPTIONS,
    "kind_weights",
    "layout",
    "encoding",
    "sheet",
    "date_format",
    "decimal",
    "scale",
)


@dataclass(frozen=True)
class SourceProfile:
    """A source's column names and read options. Stored as JSON in `_store.batches.reading`."""

    column_names: list[str]
    options: ReadOptions
    # The order of day, month and year, if a source with these columns has disambiguated it.
    date_order: str | None = None

    @classmethod
    def from_json(cls, profile_json: str, is_implicit: bool) -> SourceProfile:
        record = json.loads(profile_json)
        options = ReadOptions(implicit=is_implicit, **record["options"])
        options = _pin_stored_id_columns(record["names"], options)
        return cls(record["names"], options, record["date_order"])

    def to_json(self) -> str:
        record = {
            "names": self.column_names,
            "options": _get_persisted_options(self.options),
            "date_order": self.date_order,
        }
        return json.dumps(record, default=str)

    def matches_columns(self, column_names: list[str]) -> bool:
        """Return whether this profile applies to a source with `column_names`."""
        is_positional = any(
            str(getattr(self.options, name)).isdecimal() for name in _COLUMN_OPTIONS
        )
        if is_positional:
            return column_names == self.column_names
        return _get_top_level_names(column_names) == _get_top_level_names(self.column_names)


@dataclass
class ProfileHistory:
    """The profiles of all ingested sources."""

    is_implicit: bool = False
    # Newest first.
    profiles: list[SourceProfile] = field(default_factory=list)
    # The `kind_weights` that an ingest with no source has set.
    weights_setting: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls, session: Session) -> ProfileHistory:
        history = cls(weights_setting=event_kinds.load_weights_setting(session))
        for is_implicit, profile_json in session.run("ingest/loaders/source_profiles").values:
            history.is_implicit = is_implicit
            if profile_json:
                history.profiles.append(SourceProfile.from_json(profile_json, is_implicit))
        return history

    @property
    def configured_weights(self) -> dict[str, float]:
        """The latest weight that the `kind_weights` option set for each kind."""
        weights: dict[str, float] = {}
        for profile in reversed(self.profiles):
            weights |= profile.options.weights_by_kind
        return weights | self.weights_setting

    def add_profile(self, profile: SourceProfile) -> None:
        """Make `profile` the newest profile, in memory only."""
        if profile in self.profiles:
            self.profiles.remove(profile)
        self.profiles.insert(0, profile)

    def open_source(
        self, session: Session, source: Any, overrides: ReadOptions, temp_directory: Path
    ) -> tuple[Table, SourceProfile]:
        """Open `source` with the options of the newest matching profile, updated by `overrides`."""
        table, profile = self._open_with_any_profile(session, source, overrides, temp_directory)
        if overrides.kind_weights or not self.weights_setting:
            return table, profile
        if "kind" not in fields.find_role_positions(session, table, profile.options.get_roles()):
            return table, profile
        options = replace(profile.options, kind_weights=self.configured_weights)
        return table, replace(profile, options=options)

    def _open_with_any_profile(
        self, session: Session, source: Any, overrides: ReadOptions, temp_directory: Path
    ) -> tuple[Table, SourceProfile]:
        """Open `source` with a stored profile if one matches, else with a new one."""
        has_rating_options = (
            overrides.rating_column or overrides.scale or overrides.unrated is not None
        )
        is_implicit_inferred = self.is_implicit and not (overrides.implicit or has_rating_options)
        overrides = replace(overrides, implicit=overrides.implicit or is_implicit_inferred)
        has_event_options = (
            overrides.weight_column or overrides.kind_column or overrides.kind_weights
        )
        if has_event_options and not overrides.implicit:
            raise OptionError("Weights and kinds are for events. Give `implicit=True` with them.")
        if match := self._open_with_stored_profile(
            session, source, overrides, temp_directory, has_layout=overrides.layout is not None
        ):
            return match
        try:
            table, column_names = _open_table(session, source, overrides, temp_directory)
        except InputError:
            # A stored layout is tried last, since almost any file parses with one.
            if match := self._open_with_stored_profile(
                session, source, overrides, temp_directory, has_layout=True
            ):
                return match
            raise
        if is_implicit_inferred and column_roles.RATING.find_candidates(column_names):
            raise create_feedback_type_error(is_implicit=True)
        options = _pin_id_columns(session, table, column_names, overrides)
        return table, SourceProfile(column_names, options)

    def _open_with_stored_profile(
        self,
        session: Session,
        source: Any,
        overrides: ReadOptions,
        temp_directory: Path,
        has_layout: bool,
    ) -> tuple[Table, SourceProfile] | None:
        for profile in self.profiles:
            if profile.options.implicit != overrides.implicit:
                continue
            if (profile.options.layout is not None) != has_layout:
                continue
            with suppress(InputError):
                options = _merge_options(profile.options, overrides)
                open_options = options
                # The stored encoding would corrupt an export that has since changed to UTF-8.
                if profile.options.encoding and _is_utf8(source):
                    open_options = replace(options, encoding=overrides.encoding)
                table, column_names = _open_table(session, source, open_options, temp_directory)
                if profile.matches_columns(column_names):
                    return table, SourceProfile(column_names, options, profile.date_order)
        return None


def create_feedback_type_error(is_implicit: bool) -> InputError:
    """Return the error for mixing ratings and events. `is_implicit` describes the database."""
    if is_implicit:
        message = "The database holds clicks or purchases: use `implicit=True`"
    else:
        message = "The database holds ratings: leave out `implicit=True`"
    return InputError(f"{message}, or give `path` a new path.")


def _get_top_level_names(column_names: list[str]) -> set[str]:
    """Return the names without their nested parts, which vary between JSON exports."""
    return {name.partition(".")[0] for name in column_names}


def _find_unpinned_id_roles(column_names: list[str], options: ReadOptions) -> list[Role]:
    """Return the id roles whose column neither `options` nor `column_names` determines."""
    id_roles = options.get_roles()[:2]
    return [
        role
        for role in id_roles
        if role.selector is None and not column_roles.is_unambiguous_by_name(role, column_names)
    ]


def _pin_id_columns(
    session: Session, table: Table, column_names: list[str], options: ReadOptions
) -> ReadOptions:
    """Add the id columns that were inferred from values to `options`, for later sources."""
    if options.layout or not has_header(table) or all(map(str.isdecimal, column_names)):
        return options
    id_columns: dict[str, Any] = {}
    for role in _find_unpinned_id_roles(column_names, options):
        positions = fields.find_role_positions(session, table, options.get_roles())
        id_columns[f"{role.name}_column"] = column_names[positions[role.name]]
    return replace(options, **id_columns)


def _pin_stored_id_columns(column_names: list[str], options: ReadOptions) -> ReadOptions:
    """Add the id columns that a stored profile matched by default name patterns to `options`."""
    if options.layout:
        return options
    id_columns: dict[str, Any] = {}
    for role in _find_unpinned_id_roles(column_names, options):
        candidate_indices = role.find_candidates(column_names)
        if len(candidate_indices) == 1:
            id_columns[f"{role.name}_column"] = column_names[candidate_indices[0]]
    return replace(options, **id_columns)


def _get_persisted_options(options: ReadOptions) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in _PERSISTED_OPTIONS}
    return {name: value for name, value in values.items() if value is not None}


def _merge_options(stored_options: ReadOptions, overrides: ReadOptions) -> ReadOptions:
    defaults = _get_persisted_options(stored_options)
    if overrides.kind_column == "none":
        defaults.pop("kind_weights", None)
    if overrides.kind_weights and stored_options.kind_column == "none":
        del defaults["kind_column"]
    return replace(overrides, **(defaults | _get_persisted_options(overrides)))


def _is_utf8(source: Any) -> bool:
    return isinstance(source, Path) and encodings.is_utf8(encodings.detect_encoding(source))


def _open_table(
    session: Session, source: Any, options: ReadOptions, temp_directory: Path
) -> tuple[Table, list[str]]:
    table = open_source.open_ratings(source, options, temp_directory)
    return table, fields.get_column_names(session, table)
