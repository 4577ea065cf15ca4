"""Loads an item file into the catalog: new items, titles, genres and all other columns."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest import column_roles
from recsql.ingest.column_roles import Role
from recsql.ingest.loaders import (
    consistency,
    detail_checks,
    detail_history,
    details,
    keys,
    variants,
    withdrawals,
)
from recsql.ingest.loaders.detail_history import DetailLoad, FieldCoverage
from recsql.ingest.loaders.details import StagedDetails
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import bad_rows
from recsql.ingest.readers import fields, open_source
from recsql.ingest.readers.fields import MaterializedTable
from recsql.ingest.readers.tables import RowTable, Table, has_header
from recsql.ingest.summary import IngestSummary
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

# Names such as product_id take precedence over product. A column named stock is never the id.
_ID_ROLE = Role(
    "item",
    (
        f"(?=.+(id|code|no|nr|number|key)$)({column_roles.ITEM.patterns[0]})",
        *(f"(?!stock$)({pattern})" for pattern in column_roles.ITEM.patterns),
        "id",
        "variantsku",
        "(url)?handle",
    ),
    option_prefix="items_id",
)
# A shop platform assigns one of these to every product, whereas a SKU is optional.
_PLATFORM_ID_ROLE = Role("item", ("id", "(url)?handle"))
_TITLE_ROLE = Role(
    "title", (*column_roles.TITLE.patterns, "(item|product)?description"), is_required=False
)
_GENRES_ROLE = replace(column_roles.GENRES, patterns=(*column_roles.GENRES.patterns, "class"))


def open_items(source: Any, options: ReadOptions, temp_directory: Path, sheet: str | None) -> Table:
    roles = _get_roles(options)
    table = open_source.open_source(source, roles, temp_directory, options.encoding, sheet)
    return replace(table, allows_short_rows=True) if isinstance(table, RowTable) else table


def load_items(
    session: Session, table: Table, options: ReadOptions, event_batch: int, summary: IngestSummary
) -> tuple[IngestSummary, DetailLoad]:
    """Store an item file. Return `summary` with the item counts, and the load for the undo log.

    Args:
        event_batch: The latest event batch, stored as `joined_after` of the new items.
    """
    staged, rejects = _stage_items(session, table, options)
    title_column = staged.source_fields.columns_by_role.get("title")
    has_titles = title_column is not None and not _is_secondary_title(
        session, title_column, options
    )
    file_items = session.create_temp_table(
        "ingest/loaders/items/merged_items",
        file_rows=staged.file_rows,
        rejects=rejects,
        has_titles=has_titles,
        separator=_get_genres_separator(table, options),
    )
    _validate_titles(session, table, file_items, title_column, options)
    skipped = bad_rows.handle_rejects(session, rejects, table, options)
    id_matches = session.fetch_record("ingest/loaders/items/id_matches", file_items=file_items)
    item_count = id_matches["n_listed"]
    if not item_count:
        cause = ": every row is unreadable" if skipped else ""
        raise InputError(f"{table.name} has no titles or other items{cause}.")
    if not options.accept_changes and _has_mismatched_ids(session, file_items, id_matches, options):
        raise _create_id_mismatch_error(table, id_matches)
    if skipped:
        log_warning(f"{table.name}: {skipped.n_rows:,} unreadable rows are kept in rejected_rows.")

    # Items without events may be discontinued in the first item file, but are new in a later one.
    has_earlier_file = bool(session.run("select 1 from _store.item_details limit 1"))
    joined_after = event_batch if has_earlier_file else None
    keys.insert_new_ids(session, "item", file_items, joined_after=joined_after)
    previous_items = session.create_temp_table("ingest/loaders/detail_history/previous_items")
    untitled_count = session.fetch_value(
        "ingest/loaders/items/update_titles", file_items=file_items
    )
    if untitled_count and has_titles:
        log_warning(f"{table.name} has no title for {untitled_count:,} of the items in use.")
    item_keys = session.create_temp_table(
        "select id, item_key as _key from _store.items join $file_items on item_id = file_items.id",
        file_items=file_items,
    )
    update = details.update_details(session, staged, item_keys, rejects)
    absent_items = _find_absent_items(session, staged, rejects) if options.complete else None
    retired_count = _retire_items(session, absent_items) if absent_items else 0

    if not options.accept_changes:
        detail_checks.check_retirements(session, table.name, previous_items)
        detail_checks.check_columns(session, table.name, update)
    withdrawals.log_withdrawn_items(session, table.name, item_keys)
    load = detail_history.build_load(session, update, table.name, skipped)
    summary = replace(
        summary,
        n_titles=item_count,
        n_new_items=item_count - id_matches["n_matched"],
        n_retired=retired_count,
        new_columns=update.new_columns,
        changed_columns=update.changed_columns,
    )
    return summary, _add_item_fields(session, load, previous_items, file_items, absent_items)


def _get_roles(options: ReadOptions) -> list[Role]:
    """Return the id, title and genres roles. By default the id prefers `item_column`'s name."""
    id_role = _ID_ROLE.apply_options(options)
    if options.items_id_column is not None:
        id_role = replace(id_role, selector=str(options.items_id_column))
    elif id_role.selector is not None:
        preferred_name = column_roles.normalize_name(id_role.selector)
        id_role = replace(id_role, selector=None, patterns=(preferred_name, *id_role.patterns))
    return [id_role, _TITLE_ROLE.apply_options(options), _GENRES_ROLE.apply_options(options)]


def _stage_items(
    session: Session, table: Table, options: ReadOptions
) -> tuple[StagedDetails, Relation]:
    """Parse `table` into temporary tables. Return the staged details and the rejected rows."""
    fields.define_parsing_macros(session)
    source, file_rows = _read_rows_with_id_fallback(session, table, options)
    field_values = details.unpivot_fields(session, source, file_rows)
    total_rows = session.run("ingest/loaders/items/delete_totals", file_rows=file_rows)
    for line in total_rows.get_column("line"):
        log_warning(f"{table.name}, {table.row_label} {line} is a total, and is left out.")
    variants.inherit_product_fields(session, source.fields, file_rows, field_values)
    rejects = session.create_temp_table(
        "ingest/loaders/details/malformed_rows",
        file_rows=file_rows,
        id_column=source.fields.columns_by_role["item"],
    )
    staged = details.stage_details(
        session, details.ITEMS, table, source.fields, file_rows, field_values, options
    )
    details.reject_invalid_values(session, staged, rejects)
    return staged, rejects


def _read_rows(
    session: Session, table: Table, options: ReadOptions
) -> tuple[MaterializedTable, Relation]:
    source = fields.materialize_table(session, table, _get_roles(options))
    file_rows = session.create_temp_table(
        "ingest/loaders/items/rows", role_fields=source.fields.role_query
    )
    session.run("ingest/loaders/items/normalize_ids", file_rows=file_rows)
    return source, file_rows


def _read_rows_with_id_fallback(
    session: Session, table: Table, options: ReadOptions
) -> tuple[MaterializedTable, Relation]:
    """Read the rows, by the platform's id if an inferred SKU column is incomplete and unused."""
    source, file_rows = _read_rows(session, table, options)
    id_column = source.fields.columns_by_role["item"]
    fallback_indices = _PLATFORM_ID_ROLE.find_candidates(source.fields.column_names)
    is_inferred_sku = options.items_id_column is None and "sku" in id_column.lower()
    if not (fallback_indices and is_inferred_sku):
        return source, file_rows
    if not session.fetch_value("ingest/loaders/items/has_missing_ids", file_rows=file_rows):
        return source, file_rows
    id_index = fallback_indices[0]
    log_warning(
        f"Some products in {table.name} have no {id_column!r}, so the id is "
        f"{source.fields.column_names[id_index]!r}. To choose another, give `items_id_column`."
    )
    if isinstance(table, RowTable):
        positions = table.layout.positions | {"item": id_index}
        table = replace(table, layout=replace(table.layout, positions=positions))
    return _read_rows(session, table, replace(options, items_id_column=str(id_index + 1)))


def _is_secondary_title(session: Session, title_column: str, options: ReadOptions) -> bool:
    """Return whether `title_column` is a description column and a title column is stored."""
    if options.title_column is not None or column_roles.TITLE.find_candidates([title_column]):
        return False
    if not _TITLE_ROLE.find_candidates([title_column]):
        return False
    stored_columns = list(details.load_stored_types(session, details.ITEMS))
    return bool(column_roles.TITLE.find_candidates(stored_columns))


def _get_genres_separator(table: Table, options: ReadOptions) -> str | None:
    if options.genres_separator is None and isinstance(table, RowTable):
        genres_index = table.layout.positions.get("genres")
        return " " if genres_index in table.layout.token_list_positions else None
    return options.genres_separator


def _validate_titles(
    session: Session,
    table: Table,
    file_items: Relation,
    title_column: str | None,
    options: ReadOptions,
) -> None:
    """Raise InputError if a title column that was selected by position is mostly numeric."""
    if has_header(table) or options.title_column:
        return
    is_numeric = session.fetch_value(
        r"select avg(regexp_full_match(title, '\d+')::integer) > 0.5 from $file_items",
        file_items=file_items,
    )
    if is_numeric:
        raise InputError(
            f"{table.name} has no header, and {title_column} holds numbers rather than "
            "titles. Give the right number with `title_column`, and perhaps `genres_column='none'`."
        )


def _has_mismatched_ids(
    session: Session, file_items: Relation, id_matches: dict[str, Any], options: ReadOptions
) -> bool:
    """Return whether the unknown ids look like aliases of stored items rather than new items.

    Args:
        id_matches: The row of sql/ingest/loaders/items/id_matches.sql.
    """
    listed_count = id_matches["n_listed"]
    matched_count = id_matches["n_matched"]
    expected_count = min(listed_count, id_matches["n_rated"] or id_matches["n_stored"])
    if 2 * matched_count >= expected_count:
        return False
    if not id_matches["n_described"]:
        return options.items_id_column is None
    if options.complete or 2 * id_matches["n_renamed"] > listed_count:
        return True
    can_compare_titles = id_matches["has_titles"] and id_matches["has_stored_titles"]
    if listed_count >= id_matches["n_described"] and not can_compare_titles:
        return True
    if id_matches["has_titles"]:
        return False
    if id_matches["has_genres"]:
        return consistency.describe_new_id_format(session, file_items, "item") is not None
    # Rows with neither titles nor genres are updates, so at least a tenth must match.
    return bool(10 * matched_count < expected_count)


def _create_id_mismatch_error(table: Table, id_matches: dict[str, Any]) -> InputError:
    return InputError(
        f"Only {id_matches['n_matched']:,} of the {id_matches['n_listed']:,} ids in {table.name} "
        f"are among the {id_matches['n_stored']:,} stored items, so it seems to hold other ids: it "
        f"has {id_matches['unknown_id']!r}, and the database has {id_matches['unlisted_id']!r}. "
        "Name the column that holds the same ids with `items_id_column`. Otherwise they would be "
        f"new items. {consistency.ACCEPT_CHANGES_HINT}"
    )


def _find_absent_items(
    session: Session, staged: StagedDetails, rejects: Relation
) -> Relation | None:
    """Return the keys of stored items that the file omits, or None if they are undetermined."""
    rejects_without_id = session.run(
        "from $file_rows semi join $rejects using (line) "
        "where problem is null and id is null limit 1",
        file_rows=staged.file_rows,
        rejects=rejects,
    )
    if rejects_without_id:
        log_warning(
            f"No item is retired, since a skipped row of {staged.table.name} has no id and could "
            "be any item."
        )
        return None
    return session.create_temp_table(
        "ingest/loaders/items/absent_items", file_rows=staged.file_rows
    )


def _retire_items(session: Session, absent_items: Relation) -> int:
    """Retire `absent_items`, and return the number that were not already retired."""
    statement = (
        "update _store.items set is_retired = true "
        "where not is_retired and item_key in (select absent_items.item_key from $absent_items)"
    )
    return int(session.fetch_value(statement, absent_items=absent_items))


def _add_item_fields(
    session: Session,
    load: DetailLoad,
    previous_items: Relation,
    file_items: Relation,
    absent_items: Relation | None,
) -> DetailLoad:
    """Extend `load` with the fields of `_store.items`: title, genres and is_retired."""

    def select_keys(condition: str) -> SqlQuery:
        return SqlQuery(
            "select item_key as _key from _store.items "
            f"join $file_items on item_id = file_items.id where {condition}",
            file_items=file_items,
        )

    changes = session.create_temp_table(
        "from $detail_changes union all from $item_changes",
        detail_changes=load.changes,
        item_changes=SqlQuery(
            "ingest/loaders/detail_history/item_changes", previous_items=previous_items
        ),
    )
    coverage = [
        *load.coverage,
        FieldCoverage(["title"], select_keys("file_items.title is not null")),
        FieldCoverage(["genres"], select_keys("file_items.genres != []")),
        FieldCoverage(["is_retired"], select_keys("true")),
    ]
    if absent_items:
        absent_keys = SqlQuery("select item_key as _key from $absent", absent=absent_items)
        coverage.append(FieldCoverage(["is_retired"], absent_keys))
    return replace(load, changes=changes, coverage=coverage)
