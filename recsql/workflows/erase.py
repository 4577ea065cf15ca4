"""Permanently removes users from the file."""

import secrets
from collections.abc import Sized
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recsql.common.atomic_files import remove_abandoned_drafts
from recsql.common.errors import OptionError, RecsqlError, SpoolError
from recsql.common.ids import is_collection, normalize_ids
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress
from recsql.erasure.id_search import IdSearch
from recsql.store import file_rewrite, ledger, runs, splits, spool
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Relation, SqlQuery
from recsql.store.erasures import MAX_ZONE_DIFFERENCE_HOURS, Erasures
from recsql.store.spool import Spool
from recsql.store.tables import find_tables_with_column
from recsql.workflows import publish
lazy from recsql.ingest.loaders import detail_history
lazy from recsql.kernels.threads import use_thread_pool
lazy from recsql.production import fold_in

STORED_IDS_QUERY = SqlQuery("erasure/stored_ids")


@dataclass(frozen=True)
class Erasure:
    """The result of `erase`."""

    n_users: int
    n_events: int
    n_rejected_rows: int
    # The scenarios, catalog tables and user-defined objects that appear to contain an erased id.
    still_in: list[str]
    # The published copies, which contain the users until they are published again.
    copies: list[str]


def erase(file: DatabaseFile, user: Any, skip_unknown: bool) -> Erasure:
    """Erase users from the database and its spool, and rewrite the file without their data.

    Args:
        user: One user id, a collection of ids, or a DataFrame with one column.
        skip_unknown: Log a warning for an unknown id, instead of raising an error.
    """
    user_ids = _parse_ids(user)
    with file.write() as original_session, track_progress("Erasing"):
        copy_paths = [Path(path) for path in publish.list_copies(original_session)]
        known_ids = _find_known_ids(original_session, user_ids, [file.path, *copy_paths])
        unknown_ids = ", ".join(repr(user_id) for user_id in user_ids if user_id not in known_ids)
        if unknown_ids:
            if not skip_unknown:
                raise RecsqlError(
                    f"There is no user {unknown_ids} in {file.path.name}, so no user was erased. "
                    "An id must match exactly, including case and leading zeros. If it is correct, "
                    "as for a user known only to another server, pass `skip_unknown=True`."
                )
            log_warning(
                f"{file.path.name} has no such user: {unknown_ids}. Their earlier events are "
                "skipped if a spool or an export contains any."
            )
        file_rewrite.remove_temp_files(file)
        temp_directories = remove_abandoned_drafts(file.path, copy_paths)
        with file_rewrite.rewrite_file(file, original_session) as session:
            session.run(
                "erasure/record_erasures",
                user_ids=user_ids,
                new_salt=secrets.token_hex(),
                max_zone_difference_hours=MAX_ZONE_DIFFERENCE_HOURS,
            )
            result = remove_users(session, user_ids, file.limits.thread_count)
            result = replace(result, n_users=len(known_ids), copies=publish.list_copies(session))
            erasures = Erasures.from_session(session)
            new_ledger = ledger.load_from_database(session)
        if copy_paths:
            ledger.save_to_files([file.path, *copy_paths], new_ledger)
    if spool.get_spool_path(file.path).exists():
        with closing(Spool.from_database(file.path)) as local_spool:
            local_spool.apply_erasures(erasures)
    _warn_about_remaining_data(result, temp_directories)
    return result


def remove_users(session: Session, user_ids: list[str], thread_count: int) -> Erasure:
    """Delete all rows of `user_ids`. The deleted bytes remain until the file is rewritten."""
    users = session.run("from _store.users where list_contains($ids, user_id)", ids=user_ids)
    user_keys = users.get_column("user_key")
    stale_runs = session.run("erasure/neighbor_runs", user_keys=user_keys)
    n_events = _remove_rows(session, user_keys)
    detail_history.erase_users(session, user_ids)
    session.run("delete from _store.user_details where list_contains($ids, _user_id)", ids=user_ids)
    session.run("delete from _store.lists where list_contains($ids, user_id)", ids=user_ids)
    for run_id in stale_runs.get_column("run_id"):
        _recompute_shortlists(session, run_id, thread_count)
    id_search = IdSearch(session, user_ids)
    n_rejected_rows = id_search.redact_ids()
    remaining_references = [*id_search.find_tables(), *id_search.find_definitions()]
    return Erasure(len(user_ids), n_events, n_rejected_rows, remaining_references, [])


def _find_known_ids(session: Session, user_ids: list[str], databases: list[Path]) -> set[str]:
    """Return the `user_ids` that occur in the database, or in the spool of one of `databases`."""
    query = "select id from $stored_ids where list_contains($ids, id)"
    known_ids = set(session.run(query, stored_ids=STORED_IDS_QUERY, ids=user_ids).get_column("id"))
    known_ids.update(IdSearch(session, user_ids).find_users_with_rejected_rows())
    for path in map(spool.get_spool_path, databases):
        # A replica's spool may belong to another account.
        with suppress(SpoolError, OSError):
            if path.exists():
                with closing(Spool(path)) as event_spool:
                    known_ids.update(event_spool.fetch_user_ids().intersection(user_ids))
    return known_ids


def _parse_ids(user: Any) -> list[str]:
    if hasattr(user, "columns") and len(user.columns) == 1:
        user = user[next(iter(user.columns))]
    values = user if isinstance(user, Sized) or not is_collection(user) else list(user)
    user_ids = normalize_ids(values)
    has_null = any(map(_is_null, values if is_collection(values) else [values]))
    if has_null or not user_ids or not all(user_ids):
        raise OptionError(
            "`user` must have the id of each user to erase, with no empty or null values."
        )
    return list(dict.fromkeys(user_ids))


def _is_null(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def _remove_rows(session: Session, user_keys: list[int]) -> int:
    """Delete the rows of `user_keys` from every table, and return the number of deleted events."""
    for split in splits.list_splits(session):
        session.run(
            "erasure/decrement_split_counts",
            user_keys=user_keys,
            split_id=split.split_id,
            batch=split.batch,
        )
    session.run("erasure/decrement_item_counts", user_keys=user_keys)
    statement = "delete from $target where user_key in (select unnest($user_keys::integer[]))"
    deleted_counts = {
        table: session.fetch_value(statement, target=Relation(table), user_keys=user_keys)
        for table in find_tables_with_column(session, "user_key")
    }
    return int(deleted_counts["_store.events"])


def _recompute_shortlists(session: Session, run_id: int, thread_count: int) -> None:
    with use_thread_pool(thread_count):
        fold_in.recompute_shortlists(session, runs.get_run(session, run_id))


def _warn_about_remaining_data(result: Erasure, temp_directories: list[Path]) -> None:
    log_warning(
        "What remains: totals, metrics, and the item parameters that stored runs learned from "
        "their events. The next `refresh()` replaces the live runs, and `drop(run=ID)` removes any "
        "other run. A salted hash of each id is retained, so that an ingest skips their earlier "
        "events and their row of a user file. Remove the users from your backups and sources too."
    )
    if result.copies:
        log_warning(
            f"These copies contain the users until you republish them: {', '.join(result.copies)}."
        )
    if temp_directories:
        log_warning(
            "These temporary directories may contain the users, and are in use or can't be "
            f"deleted: {', '.join(map(str, temp_directories))}."
        )
    if result.still_in:
        log_warning(
            f"The id also occurs in {', '.join(result.still_in)}, which recsql does not modify. "
            "If it refers to the same user, remove it with `scenario` or the DuckDB shell. The "
            "next erasure then removes its bytes from the file."
        )
