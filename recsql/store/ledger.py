"""The ledger: a JSON file with the erasures, withdrawals and copies that `restore` preserves.

The database stores them too, but may be corrupt or missing when `restore` runs.
"""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from recsql.common.atomic_files import create_temp_directory, sync_directory, sync_file
from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.store import publication
from recsql.store.engine.session import Session


@dataclass(frozen=True)
class Ledger:
    # Rows of `_store.erased_users`, with `erased_at` in microseconds.
    erasures: list[dict[str, Any]] = field(default_factory=list)
    # The paths of the published copies.
    copies: list[str] = field(default_factory=list)
    # Rows of `_store.withdrawal_states`.
    withdrawals: list[dict[str, Any]] = field(default_factory=list)


def get_ledger_path(database: Path) -> Path:
    return Path(f"{database.resolve()}.ledger")


def load_from_database(session: Session) -> Ledger:
    """Build a ledger from the tables of a recsql database of any schema version."""
    if not publication.has_column(session, "erased_users", "id_hash"):
        return Ledger()
    erasures = session.run(
        "select * replace (epoch_us(erased_at) as erased_at) from _store.erased_users"
    )
    copies = session.run("from _store.copies order by path")
    withdrawals = []
    if publication.has_column(session, "withdrawal_states", "item_id"):
        withdrawals = session.run("from _store.withdrawal_states order by item_id").to_records()
    return Ledger(erasures.to_records(), copies.get_column("path"), withdrawals)


def load_from_file(database: Path) -> Ledger:
    path = get_ledger_path(database)
    try:
        return Ledger(**json.loads(path.read_text(encoding="utf-8")))
    except FileNotFoundError, NotADirectoryError:
        return Ledger()
    except (ValueError, TypeError) as error:
        raise RecsqlError(
            f"{path} is corrupt: {error}. Delete it to continue without the erasures and "
            "withdrawals that it lists."
        ) from error


def save_to_file(database: Path, ledger: Ledger) -> None:
    """Write the ledger file of `database` atomically, with the permissions of `database`."""
    path = get_ledger_path(database)
    with create_temp_directory(path, database) as directory:
        temp_path = directory / path.name
        temp_path.write_text(json.dumps(asdict(ledger)), encoding="utf-8")
        sync_file(temp_path)
        shutil.copymode(database, temp_path)
        temp_path.replace(path)
    sync_directory(path.parent)


def save_to_files(databases: list[Path], ledger: Ledger) -> None:
    """Write `ledger` next to each of `databases`, so that it survives the loss of one disk."""
    for database in databases:
        try:
            if database.is_file():
                save_to_file(database, ledger)
        except OSError as error:
            log_warning(f"Can't write {get_ledger_path(database)}, which `restore` reads: {error}")


def merge_into_database(session: Session, ledger: Ledger) -> None:
    """Insert the erasures, withdrawal states and copies of `ledger` that the database lacks."""
    session.run("store/merge_ledger", erasures=json.dumps(ledger.erasures), copies=ledger.copies)
    session.run("store/merge_withdrawals", withdrawals=json.dumps(ledger.withdrawals))
