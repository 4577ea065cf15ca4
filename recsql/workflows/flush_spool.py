"""Flushes the events and impressions of a spool to the database, as a regular ingest."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from recsql.common.errors import BusyError, InputError, OptionError, RecsqlError
from recsql.common.messages import log_warning
from recsql.ingest.summary import IngestSummary, merge_summaries
from recsql.production import deployments, impressions
from recsql.store import event_log, spool
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.session import Session
from recsql.store.erasures import Erasures
from recsql.store.spool import Event, Impression, Spool, Watermarks
lazy from recsql.ingest import live_events
lazy from recsql.ingest.loaders.events import load_events


def flush_spool_if_unlocked(file: DatabaseFile) -> None:
    """Flush the spool, unless another process has locked the database."""
    with suppress(BusyError):
        flush_spool(file.to_non_blocking())


def flush_spool(file: DatabaseFile) -> None:
    """Flush the spool of `file`. Every command that writes starts with this step.

    The spool of a published copy is not flushed, since republishing would lose those rows.
    """
    path = spool.get_spool_path(file.path)
    try:
        if not (file.exists and spool.has_rows(path)):
            return
        with closing(Spool.from_database(file.path)) as local_spool:
            with file.write() as session:
                if session.fetch_value("select is_copy from _store.settings"):
                    return
                local_spool.apply_pending_erasures(Erasures.from_session(session))
                _, watermarks = _flush_rows(session, local_spool, file.limits.thread_count)
            local_spool.delete_flushed_rows(watermarks)
    except BusyError:
        raise
    except RecsqlError as error:
        log_warning(f"{path.name} keeps its rows, since they could not be flushed. {error}")


def find_spool_paths(source: object) -> list[Path]:
    """Return the spool paths in `source`. Raise OptionError if it mixes spools and other input."""
    sources = source if isinstance(source, list | tuple) else [source]
    paths = [Path(path).expanduser() for path in sources if isinstance(path, str | Path)]
    spool_paths = [path for path in paths if path.suffix == spool.SUFFIX]
    if 0 < len(spool_paths) < len(sources):
        raise OptionError(
            "An ingest of spools reads nothing else. Ingest the other sources separately."
        )
    return spool_paths


def flush_replica_spools(file: DatabaseFile, paths: list[Path]) -> IngestSummary:
    """Store the rows of the spools at `paths`, without deleting them.

    Each replica deletes its rows once a published copy contains them.
    """
    if missing_paths := [path for path in paths if not path.is_file()]:
        raise InputError(f"There is no spool at {missing_paths[0]}.")
    summaries = []
    with file.write() as session:
        for path in paths:
            with closing(Spool(path)) as replica_spool:
                summary, _ = _flush_rows(session, replica_spool, file.limits.thread_count)
            summaries.append(summary)
    return merge_summaries(summaries)


def _flush_rows(
    session: Session, source: Spool, thread_count: int
) -> tuple[IngestSummary, Watermarks]:
    """Store the rows of `source` after its watermarks. Return a summary and the new watermarks."""
    # Read before the rows, since a server may apply an erasure in between.
    pending_erasures = source.get_pending_erasures(Erasures.from_session(session))
    watermarks = impressions.load_watermarks(session).get(source.id, Watermarks())
    event_rows = source.fetch_rows("events", watermarks.last_event)
    impression_rows = source.fetch_rows("lists", watermarks.last_list)
    is_implicit = event_log.load_event_log(session).is_implicit
    summary = IngestSummary(live_events.SOURCE_NAME, is_implicit=is_implicit)
    if not (event_rows or impression_rows):
        return summary, watermarks
    if event_rows:
        watermarks = watermarks._replace(last_event=event_rows[-1][0])
    if impression_rows:
        sequence_number, *fields = impression_rows[-1]
        watermarks = watermarks._replace(
            last_list=sequence_number, last_moment=Impression(*fields).moment
        )
    event_count = len(event_rows)
    event_rows = [
        row for row in event_rows if not pending_erasures.has_user(Event(*row[1:]).user_id)
    ]
    impression_rows = [
        row
        for row in impression_rows
        if not pending_erasures.has_user(Impression(*row[1:]).user_id)
    ]
    erased_count = event_count - len(event_rows)
    with session.transaction(f"The content of {source.path.name}"):
        if event_rows:
            staged_events, parse_options = live_events.stage_events(
                session, event_rows, is_implicit
            )
            summary = load_events(
                session, staged_events, parse_options, append=True, is_only_source=True
            )
            deployments.update_live_runs(session, thread_count)
        impressions.store_impressions(session, impression_rows)
        session.run("store/save_spool_watermarks", spool_id=source.id, **watermarks._asdict())
    summary = replace(summary, n_rows=event_count, n_erased=summary.n_erased + erased_count)
    return summary, watermarks
