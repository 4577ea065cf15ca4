"""Searches for user ids in free text: rejected rows, source names and user-defined objects."""

import re
from collections.abc import Sequence

from recsql.ingest import redaction
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation

_TABLES_WITH_SOURCE_NAME = ("batches", "rejected_rows", "detail_loads")


class IdSearch:
    def __init__(self, session: Session, user_ids: Sequence[str]) -> None:
        self._session = session
        self._user_ids = user_ids
        self._redactor = redaction.Redactor(session, user_ids)
        id_variants = redaction.list_id_variants(user_ids)
        rows = session.run("erasure/rejected_rows", id_variants=id_variants)
        self._rejected_rows = rows.to_records()

    def find_users_with_rejected_rows(self) -> set[str]:
        return {
            user_id for row in self._rejected_rows for user_id in self._redactor.find_row_users(row)
        }

    def redact_ids(self) -> int:
        """Mask the ids in source names, delete their rejected rows, and return the row count."""
        n_deleted = self._redactor.redact_rows(
            Relation("_store.rejected_rows"), self._rejected_rows
        )
        sources_query = " union ".join(
            f"select source from _store.{table}" for table in _TABLES_WITH_SOURCE_NAME
        )
        for source in self._session.run(sources_query).get_column("source"):
            masked_source = self._redactor.mask_ids(source, r"(^|[\W_])", r"($|[\W_])")
            if masked_source == source:
                continue
            for table in _TABLES_WITH_SOURCE_NAME:
                statement = f"update _store.{table} set source = $masked where source = $source"
                self._session.run(statement, source=source, masked=masked_source)
        return n_deleted

    def find_tables(self) -> list[str]:
        """Return the names of user-defined and catalog tables that appear to contain an id."""
        table_names = []
        tables = self._session.run("erasure/searchable_tables").values
        for display_name, quoted_name, quoted_columns, is_catalog in tables:
            user_ids = self._redactor.unambiguous_ids if is_catalog else self._user_ids
            if not user_ids:
                continue
            conditions = (
                f"regexp_matches({column}::varchar, $pattern)" for column in quoted_columns
            )
            query = f"select 1 from {quoted_name} where {' or '.join(conditions)} limit 1"
            parameters = {"pattern": redaction.build_id_pattern(user_ids)}
            if self._session.connection.execute(query, parameters).fetchall():
                table_names.append(display_name)
        return table_names

    def find_definitions(self) -> list[str]:
        """Return the scenarios and user-defined views and macros that appear to contain an id."""
        id_pattern = redaction.build_id_pattern(self._user_ids)
        rows = self._session.run("erasure/definitions").values
        names = (name for name, definition in rows if re.search(id_pattern, definition))
        return list(dict.fromkeys(names))
