"""Records served lists as impressions. They pass through the spool, as live events do."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any

lazy import pandas as pd

from recsql.common.errors import BusyError
from recsql.common.rows import ColumnBatch, Rows
from recsql.recommend.request import IMPRESSION_RETENTION_DAYS, ListRequest
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame
from recsql.store.erasures import Erasures
from recsql.store.spool import Impression, Spool, Watermarks, get_current_time_us


def create_impression(
    request: ListRequest, run_id: int | None, user_id: str | None, item_ids: Sequence[str]
) -> Impression:
    return Impression(
        uuid.uuid4().hex,
        get_current_time_us(),
        user_id,
        request.scenario,
        request.experiment,
        run_id,
        request.offset + 1,
        item_ids,
    )


class ImpressionBuffer:
    """Collects the lists of one command, so that they are saved only after they are delivered."""

    def __init__(self) -> None:
        self._impressions: list[Impression] = []

    def add_list(self, request: ListRequest, run_id: int | None, rows: Rows) -> None:
        user_id = request.user_context.user_id
        item_ids = rows.get_column("item_id")
        self._impressions.append(create_impression(request, run_id, user_id, item_ids))

    def record_batches(
        self, request: ListRequest, run_id: int | None, batches: Iterator[ColumnBatch]
    ) -> Iterator[ColumnBatch]:
        """Yield `batches` unchanged, and add each of their lists to the buffer."""
        for batch in batches:
            list_starts = (batch["rank"] == request.offset + 1).nonzero()[0].tolist()
            item_ids = batch["item_id"].tolist()
            for start, end in pairwise([*list_starts, len(item_ids)]):
                user_id = batch["user_id"][start] if "user_id" in batch else None
                impression = create_impression(request, run_id, user_id, item_ids[start:end])
                self._impressions.append(impression)
            yield batch

    def append_to_spool(self, file: DatabaseFile) -> None:
        with closing(Spool.from_database(file.path)) as spool:
            # Otherwise a new spool's first impressions would count as older than every erasure.
            with suppress(BusyError), file.to_non_blocking().read() as session:
                spool.apply_pending_erasures(Erasures.from_session(session))
            spool.append_rows((), self._impressions)


def load_watermarks(session: Session) -> dict[str, Watermarks]:
    """Return the last flushed rows of each spool, by spool id."""
    rows = session.run("from _store.spools").values
    return {spool_id: Watermarks(*row_ids) for spool_id, *row_ids in rows}


def store_impressions(session: Session, spool_rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert spooled impressions, except those of erased users, and delete expired ones.

    Each of `spool_rows` is a row id followed by the fields of an `Impression`.
    """
    erasures = Erasures.from_session(session)
    rows = [
        (request_id, timestamp_us, user_id, *other_fields)
        for _, request_id, timestamp_us, user_id, *other_fields in spool_rows
        if not erasures.is_erased_since(user_id, timestamp_us)
    ]
    if rows:
        frame = Frame(pd.DataFrame(rows, columns=Impression._fields))
        session.run("production/impressions/insert", spooled=frame)
    session.run("production/impressions/prune", retention_days=IMPRESSION_RETENTION_DAYS)
