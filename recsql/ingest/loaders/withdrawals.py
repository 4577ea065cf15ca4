"""Withdraws items for `drop --item`. They stay retired even if an item file contains them."""

from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation

_MAX_LOGGED_IDS = 5


def withdraw_items(session: Session, item_ids: list[str]) -> None:
    session.run("ingest/loaders/drop/withdraw_items", item_keys=_get_item_keys(session, item_ids))
    session.run("ingest/loaders/drop/record_withdrawals", item_ids=item_ids, is_withdrawn=True)


def relist_items(session: Session, item_ids: list[str]) -> None:
    session.run("ingest/loaders/drop/relist_items", item_keys=_get_item_keys(session, item_ids))
    session.run("ingest/loaders/drop/record_withdrawals", item_ids=item_ids, is_withdrawn=False)


def apply_recorded_states(session: Session) -> None:
    """Withdraw and relist items to match the states that were merged from a ledger."""
    for is_withdrawn, script in (
        (True, "ingest/loaders/drop/withdraw_items"),
        (False, "ingest/loaders/drop/relist_items"),
    ):
        pending_items = session.run(
            "ingest/loaders/drop/pending_withdrawals", is_withdrawn=is_withdrawn
        )
        session.run(script, item_keys=pending_items.get_column("item_key"))


def log_withdrawn_items(session: Session, source: str, item_keys: Relation) -> None:
    """Warn about withdrawn items in `item_keys`, which has the columns `id` and `_key`."""
    item_ids = session.run(
        "select id from $keys semi join _store.withdrawn_items on _key = item_key order by id",
        keys=item_keys,
    ).get_column("id")
    if item_ids:
        example_ids = ", ".join(item_ids[:_MAX_LOGGED_IDS])
        log_warning(
            f"{source} lists retired items that only `drop(item=ID, undo=True)` lists again "
            f"({len(item_ids):,}, such as {example_ids})."
        )


def _get_item_keys(session: Session, item_ids: list[str]) -> list[int]:
    rows = session.run(
        "select item_id, item_key from _store.items "
        "where item_id in (select unnest($item_ids::varchar[]))",
        item_ids=item_ids,
    )
    keys_by_id = dict(rows.values)
    if unknown_ids := [item_id for item_id in item_ids if item_id not in keys_by_id]:
        raise RecsqlError(f"There is no item {unknown_ids[0]!r}, so no item was changed.")
    return list(keys_by_id.values())
