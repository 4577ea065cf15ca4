"""Allocates batch numbers and integer keys for new ids, from sequences that may have gaps."""

from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery

_INSERT_SCRIPTS = {
    "user": "ingest/loaders/keys/insert_users",
    "item": "ingest/loaders/keys/insert_items",
}


def allocate_batch(session: Session) -> int:
    max_batch_query = (
        "select max(batch) from "
        "(select batch from _store.batches union all select batch from _store.detail_loads)"
    )
    return _allocate_range(session, "batch_numbers", 1, max_batch_query)


def insert_new_ids(
    session: Session, role: str, ids: SqlQuery | Relation, **column_values: int | None
) -> None:
    """Insert the users or items that are not stored yet, with keys in id order.

    Args:
        role: "user" or "item".
        ids: Rows with the column `id`.
        column_values: `batch` for users, or `joined_after` for items.
    """
    stored_ids = SqlQuery(f"select {role}_id as stored_id from _store.{role}s")
    new_ids = session.create_temp_table("ingest/loaders/keys/new_ids", ids=ids, stored=stored_ids)
    if id_count := session.fetch_value("select count(*) from $new_ids", new_ids=new_ids):
        max_key_query = f"select max({role}_key) from _store.{role}s"
        first_key = _allocate_range(session, f"{role}_keys", id_count, max_key_query)
        session.run(_INSERT_SCRIPTS[role], new_ids=new_ids, first_key=first_key, **column_values)
    session.drop_temp_table(new_ids)


def _allocate_range(session: Session, sequence: str, count: int, max_used_query: str) -> int:
    """Allocate `count` consecutive values above the result of `max_used_query`.

    Return the first of them.
    """

    def advance_sequence(step_count: int) -> int:
        last_value = session.fetch_value(
            "select max(nextval($sequence)) from range($step_count)",
            sequence=f"_store.{sequence}",
            step_count=step_count,
        )
        return int(last_value)

    first_value = advance_sequence(count) - count + 1
    # A killed process rolls the sequence back, but rows with its values may remain. Skip those.
    collision_count = (session.fetch_value(max_used_query) or 0) - first_value + 1
    if collision_count > 0:
        return advance_sequence(collision_count) - count + 1
    return first_value
