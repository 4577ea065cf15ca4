"""Copies a product's title and details to the rows of its variants."""

import re

from recsql.ingest import column_roles
from recsql.ingest.readers.fields import SourceFields
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation

_GROUP_COLUMN_PATTERN = "(url|product)?handle|itemgroupid|productid|parent(id|sku|asin)?"
_PARENT_COLUMN_PATTERN = "parent(id|sku)?"
# Columns that are specific to a variant. An empty field in them is not inherited.
_VARIANT_COLUMN_PATTERN = re.compile(
    r"^variant|^option\d*value|^id$|^parent|price|cost|stock|inventory|qty|quantity|availab"
    r"|sku|barcode|gtin|mpn|isbn|^(ean|upc)|(ean|upc)\d*$"
)
# WooCommerce writes `parent` in a variant's field that inherits the product's value.
_DEFERRED_FIELDS_QUERY = (
    "select line, column_index from $field_values semi join $variants using (line) "
    "where field_text = 'parent'"
)


def inherit_product_fields(
    session: Session, source_fields: SourceFields, file_rows: Relation, field_values: Relation
) -> None:
    """Fill the empty fields of variants from their products, in `file_rows` and `field_values`.

    A referenced parent row that has no item id is then deleted.
    """
    item_index = source_fields.positions["item"]
    column_names = [column_roles.normalize_name(name) for name in source_fields.column_names]
    variant_columns = [item_index]
    variant_columns += [
        index for index, name in enumerate(column_names) if _VARIANT_COLUMN_PATTERN.search(name)
    ]
    parent_index = _find_column(column_names, _PARENT_COLUMN_PATTERN)
    group_index = _find_column(column_names, _GROUP_COLUMN_PATTERN)
    if parent_index is not None:
        id_index = _find_column(column_names, "id", default=item_index)
        sku_index = _find_column(column_names, "sku", default=item_index)
        variants = session.create_temp_table(
            "ingest/loaders/variants/by_parent",
            field_values=field_values,
            column_index=parent_index,
            id_index=id_index,
            key_index=id_index if column_names[parent_index] == "parentid" else sku_index,
        )
        _fill_variants(session, file_rows, field_values, variants, variant_columns)
        session.run(
            "delete from $file_rows where _trim_to_null(item_text) is null "
            "and line in (select product_line from $variants)",
            file_rows=file_rows,
            variants=variants,
        )
    elif group_index not in (None, item_index):
        variants = session.create_temp_table(
            "ingest/loaders/variants/by_group",
            file_rows=file_rows,
            field_values=field_values,
            column_index=group_index,
        )
        # The product's row is also its first variant, so a column that any other variant fills is
        # variant-specific.
        variant_columns += session.run(
            "select distinct column_index from $field_values semi join $variants using (line)",
            field_values=field_values,
            variants=variants,
        ).get_column("column_index")
        _fill_variants(session, file_rows, field_values, variants, variant_columns)


def _find_column(column_names: list[str], pattern: str, default: int | None = None) -> int | None:
    """Return the index of the first name that matches `pattern`, or `default`."""
    indices = (index for index, name in enumerate(column_names) if re.fullmatch(pattern, name))
    return next(indices, default)


def _fill_variants(
    session: Session,
    file_rows: Relation,
    field_values: Relation,
    variants: Relation,
    variant_columns: list[int],
) -> None:
    deferred_fields = session.create_temp_table(
        _DEFERRED_FIELDS_QUERY, field_values=field_values, variants=variants
    )
    session.run(
        "ingest/loaders/variants/inherit_fields",
        field_values=field_values,
        file_rows=file_rows,
        variants=variants,
        variant_columns=variant_columns,
        deferred=deferred_fields,
    )
