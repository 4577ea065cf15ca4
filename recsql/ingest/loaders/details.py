"""Stores every column of an item file or user file in its details table."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import detail_types
from recsql.ingest.parsing.detail_types import (
    KIND_BY_TYPE,
    NARROWEST_TYPES,
    TEXT,
    TEXT_CAST,
    Cast,
    ColumnTypes,
)
from recsql.ingest.readers.fields import MaterializedTable, SourceFields
from recsql.ingest.readers.tables import Table, has_header
from recsql.store import views
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery, quote_identifier


@dataclass(frozen=True)
class EntityType:
    """Items or users: the role of their id column, and the key column of their details table."""

    role: str
    key_column: str

    @property
    def table_name(self) -> str:
        return f"_store.{self.role}_details"


ITEMS = EntityType("item", "_item_key")
USERS = EntityType("user", "_user_id")


@dataclass(frozen=True)
class StagedDetails:
    """The contents of an item or user file, before they are stored."""

    entity: EntityType
    table: Table
    source_fields: SourceFields
    options: ReadOptions
    # The rows of sql/ingest/loaders/items/rows.sql or users/rows.sql.
    file_rows: Relation
    # The rows of sql/ingest/loaders/details/field_values.sql.
    field_values: SqlQuery
    column_types: ColumnTypes
    # By column index: the stored name, and the cast of each column whose type is not inferred.
    column_names: dict[int, str]
    fixed_casts: dict[int, Cast]


@dataclass(frozen=True)
class DetailUpdate:
    """The effect of a file on a details table."""

    entity: EntityType
    # The `id` and `_key` of the rows that the file set.
    keys: Relation
    # A copy of the table before the update.
    previous_rows: Relation
    columns: tuple[str, ...]
    new_columns: tuple[str, ...]
    changed_columns: tuple[str, ...]
    # The previous type of each column whose type changed. It is None for a new column.
    previous_types: dict[str, str | None]


def load_stored_types(session: Session, entity: EntityType) -> dict[str, str]:
    """Return the SQL type of each column of the details table, except the key column."""
    columns = session.run(f"describe {entity.table_name}").values
    return {name: column_type for name, column_type, *_ in columns if name != entity.key_column}


def unpivot_fields(session: Session, source: MaterializedTable, file_rows: Relation) -> Relation:
    """Return a table with one row per non-empty field of `source`, and drop `source.rows`."""
    field_values = session.create_temp_table(
        "ingest/loaders/details/field_values",
        source=source.rows,
        column_aliases=source.column_aliases,
        file_rows=file_rows,
    )
    session.drop_temp_table(source.rows)
    return field_values


def stage_details(
    session: Session,
    entity: EntityType,
    table: Table,
    source_fields: SourceFields,
    file_rows: Relation,
    field_values: Relation,
    options: ReadOptions,
) -> StagedDetails:
    """Name and profile the columns, and build casts for those whose type is already determined.

    Args:
        file_rows: One row per row of `table`, with its `line` and `id`.
        field_values: The result of `unpivot_fields`.
    """
    session.run("ingest/loaders/details/parsing_macros")
    values_with_id = SqlQuery(
        "from $field_values where line in (select line from $file_rows where id is not null)",
        field_values=field_values,
        file_rows=file_rows,
    )
    stored_types = load_stored_types(session, entity)
    column_names = _assign_column_names(entity, table, source_fields, stored_types)
    fixed_types = _resolve_fixed_types(table, column_names, stored_types, options)
    # Titles and genres are text, so they must not affect detection of the number format.
    profiled_columns = {
        index: name
        for index, name in column_names.items()
        if index in fixed_types or index not in source_fields.positions.values()
    }
    column_types = _profile_columns(
        session, values_with_id, profiled_columns, fixed_types, table, options
    )
    fixed_casts = {
        index: column_types.build_cast(index, column_type)
        for index, column_type in fixed_types.items()
    }
    return StagedDetails(
        entity=entity,
        table=table,
        source_fields=source_fields,
        options=options,
        file_rows=file_rows,
        field_values=values_with_id,
        column_types=column_types,
        column_names=column_names,
        fixed_casts=fixed_casts,
    )


def reject_invalid_values(session: Session, staged: StagedDetails, rejects: Relation) -> None:
    """Insert into `rejects` each row with a value that cannot be cast to its fixed type."""
    for index, cast in staged.fixed_casts.items():
        invalid_values = staged.column_types.find_invalid_values(index, cast)
        if not invalid_values:
            continue
        kind = KIND_BY_TYPE[cast.type]
        option_names = "`column_types` and `date_format`" if kind == "date" else "`column_types`"
        session.run(
            "ingest/loaders/details/reject_invalid_values",
            rejects=rejects,
            file_rows=staged.file_rows,
            field_values=staged.field_values,
            column_index=index,
            invalid_values=invalid_values,
            column_name=staged.column_names[index],
            reason=f"is not clearly a {kind}, as the column's type requires (see {option_names})",
        )


def update_details(
    session: Session, staged: StagedDetails, keys: Relation, rejects: Relation
) -> DetailUpdate:
    """Upsert the staged columns of the staged rows. Other rows and columns keep their values.

    Args:
        keys: The `id` and `_key` of the file's items or users.
        rejects: The rejected rows, which are skipped.
    """
    entity = staged.entity
    previous_types = load_stored_types(session, entity)
    previous_rows = session.create_temp_table(f"select * from {entity.table_name}")
    for index, cast in staged.fixed_casts.items():
        previous_type = previous_types.get(staged.column_names[index], cast.type)
        if KIND_BY_TYPE[previous_type] != KIND_BY_TYPE[cast.type]:
            _convert_column(session, staged, index)
    stored_types = load_stored_types(session, entity)
    non_empty_indices = set(
        session.run(
            "select distinct column_index from $field_values", field_values=staged.field_values
        ).get_column("column_index")
    )
    casts = _build_casts(session, staged, keys, stored_types, non_empty_indices)
    keyed_rows = SqlQuery(
        "ingest/loaders/details/keyed_rows",
        field_values=staged.field_values,
        file_rows=staged.file_rows,
        keys=keys,
        rejects=rejects,
    )
    incoming = _create_typed_rows(session, keyed_rows, casts, non_empty_indices)
    changed_columns = _find_changed_columns(session, staged, incoming, casts, previous_types)
    _rewrite_table(session, staged, incoming, casts, stored_types)
    views.recreate_detail_views(session)
    new_types = {staged.column_names[index]: cast.type for index, cast in casts.items()}
    return DetailUpdate(
        entity,
        keys,
        previous_rows,
        columns=tuple(new_types),
        new_columns=tuple(name for name in new_types if name not in previous_types),
        changed_columns=changed_columns,
        previous_types={
            name: previous_types.get(name)
            for name, new_type in new_types.items()
            if new_type != previous_types.get(name)
        },
    )


def _assign_column_names(
    entity: EntityType, table: Table, source_fields: SourceFields, stored_names: Iterable[str]
) -> dict[int, str]:
    """Return a case-insensitively unique name for each column except the id, by column index."""
    roles_by_index = {index: role for role, index in source_fields.positions.items()}
    stored_by_lowercase = {name.lower(): name for name in stored_names}
    used_names = {f"{entity.role}_id", entity.key_column}
    column_names = {}
    for index, source_name in enumerate(source_fields.column_names):
        if roles_by_index.get(index) == entity.role:
            continue
        base_name = source_name if has_header(table) else roles_by_index.get(index, source_name)
        base_name = " ".join(base_name.replace("\0", "").split()) or f"column {index + 1}"
        name = base_name
        suffixes = itertools.count(2)
        while name.lower() in used_names:
            name = f"{base_name}_{next(suffixes)}"
        used_names.add(name.lower())
        column_names[index] = stored_by_lowercase.get(name.lower(), name)
    return column_names


def _resolve_fixed_types(
    table: Table, column_names: dict[int, str], stored_types: dict[str, str], options: ReadOptions
) -> dict[int, str]:
    """Return the SQL type of each column that is in `column_types` or is stored as non-text."""
    requested_kinds = options.types_by_column
    unknown_names = requested_kinds.keys() - {name.lower() for name in column_names.values()}
    if unknown_names:
        raise InputError(
            f"{table.name} has no column {min(unknown_names)!r} for `column_types`. Besides the id "
            f"it has {', '.join(map(repr, column_names.values())) or 'none'}."
        )
    fixed_types = {}
    for index, name in column_names.items():
        column_type = stored_types.get(name)
        requested_kind = requested_kinds.get(name.lower())
        if requested_kind and (column_type is None or KIND_BY_TYPE[column_type] != requested_kind):
            column_type = NARROWEST_TYPES[requested_kind]
        if column_type and (requested_kind or column_type != TEXT):
            fixed_types[index] = column_type
    return fixed_types


def _profile_columns(
    session: Session,
    field_values: SqlQuery,
    column_names: dict[int, str],
    fixed_indices: Iterable[int],
    table: Table,
    options: ReadOptions,
) -> ColumnTypes:
    values = SqlQuery(
        "select column_index as place, field_text as cell from $field_values",
        field_values=field_values,
    )
    return ColumnTypes(session, values, column_names, set(fixed_indices), table, options)


def _convert_column(session: Session, staged: StagedDetails, index: int) -> None:
    """Cast a stored column to the kind of its fixed type. Invalid values become NULL."""
    name = staged.column_names[index]
    table_name = staged.entity.table_name
    stored_values = SqlQuery(
        "select 0 as column_index, columns(lambda c: c = $name)::varchar as field_text "
        f"from {table_name}",
        name=name,
    )
    column_types = _profile_columns(
        session, stored_values, {0: name}, [0], staged.table, staged.options
    )
    kind = KIND_BY_TYPE[staged.fixed_casts[index].type]
    cast = column_types.build_cast(0, NARROWEST_TYPES[kind])
    if invalid_values := column_types.find_invalid_values(0, cast):
        cleared_count = session.fetch_value(
            "select count(*) from $stored_values "
            "where field_text in (select unnest($invalid_values))",
            stored_values=stored_values,
            invalid_values=invalid_values,
        )
        log_warning(
            f"{cleared_count:,} stored values of {name!r} are invalid for its new type, and were "
            "set to NULL."
        )
    column = quote_identifier(name)
    expression = cast.to_sql(f"{column}::varchar")
    session.run_raw(
        f"create or replace table {table_name} as "
        f"select * replace ({expression} as {column}) from {table_name}"
    )


def _build_casts(
    session: Session,
    staged: StagedDetails,
    keys: Relation,
    stored_types: dict[str, str],
    non_empty_indices: set[int],
) -> dict[int, Cast]:
    """Return the cast for each column, by index.

    A stored text column stays text if rows outside `keys` have values in it.
    """
    entity = staged.entity
    [(_, *retained_counts)] = session.run(
        f"select count(columns(*)) from {entity.table_name} as stored "
        f"anti join $keys on stored.{entity.key_column} = keys._key",
        keys=keys,
    ).values
    retained_columns = set(itertools.compress(stored_types, retained_counts))
    casts = {}
    for index, name in staged.column_names.items():
        if index not in non_empty_indices and not staged.source_fields.column_names[index]:
            continue
        if index in staged.fixed_casts and name in stored_types:
            casts[index] = staged.column_types.build_cast(index, stored_types[name])
        elif index in staged.fixed_casts:
            casts[index] = staged.fixed_casts[index]
        elif index in staged.source_fields.positions.values():
            casts[index] = TEXT_CAST
        elif detail_types.is_id_like(name):
            casts[index] = staged.column_types.build_id_cast(index)
        elif name in retained_columns:
            casts[index] = TEXT_CAST
        else:
            casts[index] = staged.column_types.infer_cast(index)
    return casts


def _create_typed_rows(
    session: Session, keyed_rows: SqlQuery, casts: dict[int, Cast], non_empty_indices: set[int]
) -> Relation:
    """Create a table with one row per key: each column's last non-empty value, as c0, c1, ..."""
    aggregates = ["_key"]
    for index in sorted(non_empty_indices):
        aggregates.append(f"arg_max(values_by_index[{index}], line) as c{index}")
    expressions = ["_key"]
    for index, cast in casts.items():
        text_expression = f"merged_rows.c{index}" if index in non_empty_indices else "null::varchar"
        expressions.append(f"{cast.to_sql(text_expression)} as c{index}")
    merged_rows = SqlQuery(
        f"select {', '.join(aggregates)} from $keyed_rows group by _key", keyed_rows=keyed_rows
    )
    return session.create_temp_table(
        f"select {', '.join(expressions)} from $merged_rows", merged_rows=merged_rows
    )


def _find_changed_columns(
    session: Session,
    staged: StagedDetails,
    incoming: Relation,
    casts: dict[int, Cast],
    previous_types: dict[str, str],
) -> tuple[str, ...]:
    """Return the stored columns whose type, or any stored value, `incoming` changes."""
    changed_indices = []
    comparisons = {}
    for index, cast in casts.items():
        name = staged.column_names[index]
        if name not in previous_types:
            continue
        if cast.type != previous_types[name]:
            changed_indices.append(index)
        else:
            column = quote_identifier(name)
            comparisons[index] = f"bool_or(stored.{column} is distinct from incoming.c{index})"
    if comparisons:
        [changed_mask] = session.run_raw(
            f"select {', '.join(comparisons.values())} "
            f"from {staged.entity.table_name} as stored join {incoming.name} as incoming "
            f"on stored.{staged.entity.key_column} = incoming._key"
        ).values
        changed_indices += itertools.compress(comparisons, changed_mask)
    return tuple(staged.column_names[index] for index in sorted(changed_indices))


def _rewrite_table(
    session: Session,
    staged: StagedDetails,
    incoming: Relation,
    casts: dict[int, Cast],
    stored_types: dict[str, str],
) -> None:
    """Replace the details table, which frees its blocks. In-place updates would grow the file."""
    table_name = staged.entity.table_name
    key_column = staged.entity.key_column
    indices_by_name = {staged.column_names[index]: index for index in casts}
    expressions = [f"coalesce(incoming._key, stored.{key_column}) as {key_column}"]
    for name in dict.fromkeys([*stored_types, *indices_by_name]):
        expression = f"stored.{quote_identifier(name)}" if name in stored_types else "null"
        if name in indices_by_name:
            index = indices_by_name[name]
            expression = (
                f"case when incoming._key is null then {expression}::{casts[index].type} "
                f"else incoming.c{index} end"
            )
        expressions.append(f"{expression} as {quote_identifier(name)}")
    session.run_raw(
        f"create or replace table {table_name} as select {', '.join(expressions)} "
        f"from {table_name} as stored full join {incoming.name} as incoming "
        f"on stored.{key_column} = incoming._key order by 1"
    )
