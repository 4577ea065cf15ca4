"""Lists, installs and drops the views and macros that `sql/store/views/` defines."""

import csv
import re
import zlib
from functools import cache
from pathlib import Path

from recsql.common import scoring_constants
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import RESOURCES, load_sql, quote_identifier

# The public names of release 0.1, which recsql's own SQL may read. A user's object can override
# any later name.
RESERVED_NAMES = frozenset(
    {"metrics", "recommend", "predict", "similar_items", "explain"}
    | {"ratings", "rating_history", "items", "dataset_stats", "ingests", "rejected_rows"}
    | {"train", "test", "train_filtered", "test_filtered", "coldstart", "split_stats"}
    | {"runs", "leaderboard", "trials", "training_log", "mae_by_factors"}
    | {"predictions", "recommendations", "user_factors", "item_factors"}
)
_VIEWS_DIRECTORY = Path("sql/store/views")
# The files in subdirectories are installed at this position among the numbered files.
_SUBDIRECTORY_PREFIX = "49"
_DETAIL_COLUMN_COMMENT = "A column of the item or user file."
_LIST_INSTALLED_SQL = "select kind, name from _store.catalog"
_DEFINITION_PATTERN = re.compile(r"^create or replace (view|macro) ([\w.]+)", re.MULTILINE)
_CONSTANT_PATTERN = re.compile(r"\$([A-Z][A-Z_]*)")
# Matches the name of the object that a statement creates or comments on.
_OBJECT_NAME_PATTERN = re.compile(
    r"^(?:create or replace|comment on) (?:view|macro table|macro|column) (\w+)", re.MULTILINE
)


@cache
def read_definitions() -> str:
    """Return the SQL of all views and macros, in dependency order and with constants filled in."""
    directory = RESOURCES / _VIEWS_DIRECTORY

    def get_sort_key(path: Path) -> tuple[str, Path]:
        return path.name if path.parent == directory else _SUBDIRECTORY_PREFIX, path

    paths = sorted(directory.rglob("*.sql"), key=get_sort_key)
    template = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    return _CONSTANT_PATTERN.sub(_format_constant, template)


def _format_constant(match: re.Match[str]) -> str:
    """Return the named constant, a number or a tuple of identifiers, as a SQL literal."""
    value = getattr(scoring_constants, match[1])
    return repr(list(value) if isinstance(value, tuple) else value)


@cache
def _read_column_comments() -> str:
    """Return CSV rows of (view, column, comment). A row with no view applies to every view."""
    return (RESOURCES / _VIEWS_DIRECTORY / "column_comments.csv").read_text(encoding="utf-8")


def compute_digest() -> str:
    """Return a checksum of the definitions and comments, which detects an outdated file."""
    return f"{zlib.crc32((read_definitions() + _read_column_comments()).encode()):08x}"


def get_kinds_by_name() -> dict[str, str]:
    """Return "view" or "macro" for each defined name."""
    return {name: kind for kind, name in _DEFINITION_PATTERN.findall(read_definitions())}


def get_overridable_names() -> set[str]:
    """Return the public names that are not installed if the user has an object of that name."""
    return {name for name in get_kinds_by_name() if "." not in name} - RESERVED_NAMES


def find_overridden_names(session: Session) -> set[str]:
    """Return the public names that were not installed because a user's object has them."""
    installed_names = {name for _, name in session.run(_LIST_INSTALLED_SQL).values}
    return get_overridable_names() - installed_names


def install_all(session: Session, version_tag: str, *, skipped_names: set[str]) -> None:
    """Create all views and macros except `skipped_names`, and record them with `version_tag`."""
    _execute_definitions(session, read_definitions(), skipped_names)
    sync_runs(session)
    sync_splits(session)
    kinds = {name: kind for name, kind in get_kinds_by_name().items() if name not in skipped_names}
    public_views = {name for name, kind in kinds.items() if kind == "view" and "." not in name}
    _set_column_comments(session, public_views | {"metrics"})
    session.run(
        "store/schema/record_catalog",
        names=list(kinds),
        kinds=list(kinds.values()),
        stamp=version_tag,
    )


def drop_all(session: Session) -> None:
    """Drop the views and macros that `_store.catalog` lists."""
    for kind, name in session.run(_LIST_INSTALLED_SQL).values:
        object_type = "view" if kind == "view" else "macro"
        qualified_name = ".".join(map(quote_identifier, name.split(".")))
        session.run_raw(f"drop {object_type} if exists {qualified_name}")


def recreate_detail_views(session: Session) -> None:
    """Recreate the views of item and user details after their columns have changed."""
    overridden_names = find_overridden_names(session)
    for file_name in ("11_item_details", "12_user_details"):
        _execute_definitions(session, load_sql(f"store/views/{file_name}"), overridden_names)
    _set_column_comments(session, {"item_details", "user_details", "users"} - overridden_names)


def sync_runs(session: Session) -> None:
    """Update the live runs and the list of stored scorer types, which the macros read."""
    session.run("store/runs/mark_live")
    rows = session.run("select distinct shape from _store.runs order by shape")
    scorer_types = list(filter(str.isidentifier, rows.get_column("shape")))
    if session.run("select 1 from _store.attribute_effects limit 1"):
        scorer_types.append("attributes")
    session.run_raw(
        f"create or replace macro _store.list_scorer_types() as {scorer_types}::varchar[]"
    )


def sync_splits(session: Session) -> None:
    """Recreate the view of all splits' training events, which `split_ratings` reads."""
    splits = session.run("select split_id, batch from _store.splits where parent_id is null").values
    query = " union all ".join(
        f"select {split_id:d} as split_id, * "
        f"from _store.unfiltered_training_set({split_id:d}, {batch:d})"
        for split_id, batch in splits or [(0, 0)]
    )
    session.run_raw(f"create or replace view _store.split_training_events as {query}")


def _execute_definitions(session: Session, definitions: str, skipped_names: set[str]) -> None:
    for statement in session.parse_statements(definitions):
        if skipped_names.isdisjoint(_OBJECT_NAME_PATTERN.findall(statement.query)):
            session.connection.execute(statement)


def _set_column_comments(session: Session, view_names: set[str]) -> None:
    rows = csv.reader(_read_column_comments().splitlines())
    comments = {(view_name, column): comment for view_name, column, comment in rows}
    for view_name in sorted(view_names):
        for index, column in enumerate(session.connection.table(view_name).columns):
            if view_name.endswith("_details") and index > 0:
                comment = _DETAIL_COLUMN_COMMENT
            else:
                comment = comments.get((view_name, column)) or comments.get(("", column), "")
            # COMMENT ON accepts no bound parameter.
            literal = comment.replace("'", "''")
            session.connection.execute(
                f"comment on column {view_name}.{quote_identifier(column)} is '{literal}'"
            )
