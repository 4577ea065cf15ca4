"""Finds recsql's tables by their columns, in any schema version."""

from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation


def find_columns(session: Session, column_names: list[str]) -> list[tuple[str, str]]:
    """Return the table and column name of each column that has one of `column_names`."""
    return session.run("store/tables/id_columns", id_columns=column_names).values


def find_tables_with_column(session: Session, column_name: str) -> list[str]:
    return [table for table, _ in find_columns(session, [column_name])]


def get_events_table(session: Session) -> Relation:
    """Return the events table, which has another name before the first migration."""
    return Relation(session.fetch_value("store/tables/events_table"))
