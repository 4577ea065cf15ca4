"""Removes the rows of erased users from a source that predates their erasure."""

from dataclasses import replace

import numpy as np

from recsql.ingest import redaction
from recsql.ingest.parsing.staging import StagedEvents
from recsql.ingest.source_profiles import SourceProfile
from recsql.store.engine.session import Session
from recsql.store.engine.sql_template import Frame, Relation, SqlQuery
from recsql.store.erasures import MAX_UTC_OFFSET_HOURS, MAX_ZONE_DIFFERENCE_HOURS


def remove_erased_rows(
    session: Session, staged: StagedEvents, profile: SourceProfile
) -> StagedEvents:
    """Delete erased users' rows that were rejected or may predate the erasure.

    Return `staged` with updated counts.
    """
    if not session.run_raw("select 1 from _store.erased_users limit 1").values:
        return staged
    deleted_row_count = _delete_staged_rows(session, staged)
    if deleted_row_count:
        _delete_unused_ids(session, staged)
    skipped = staged.skipped
    deleted_reject_count = 0
    if skipped:
        deleted_reject_count = delete_erased_rejects(session, skipped.rejects, profile)
        skipped = replace(skipped, n_rows=skipped.n_rows - deleted_reject_count)
    return replace(
        staged,
        n_valid=staged.n_valid - deleted_row_count,
        skipped=skipped,
        n_erased=deleted_row_count + deleted_reject_count,
    )


def delete_erased_rejects(
    session: Session, rejects: Relation, profile: SourceProfile | None
) -> int:
    """Delete erased users' rows from `rejects`, and return the number of deleted rows."""
    rows = session.run_raw(f"select rowid as place, * from {rejects.name}").to_records()
    ids_by_row = [redaction.extract_candidate_ids(row["row_text"] or "") for row in rows]
    candidate_ids = Frame({"id": np.array(list(set().union(*ids_by_row)), object)})
    erasures = session.run("ingest/loaders/erasure_filter/erased_ids", ids=candidate_ids)
    erased_ids = set(erasures.get_column("id"))
    profile_json = profile.to_json() if profile else None
    matching_rows = [
        row | {"reading": profile_json}
        for row, row_ids in zip(rows, ids_by_row, strict=True)
        if row_ids & erased_ids
    ]
    return redaction.Redactor(session, sorted(erased_ids)).redact_rows(rejects, matching_rows)


def _delete_staged_rows(session: Session, staged: StagedEvents) -> int:
    candidate_ids = SqlQuery(
        "ingest/loaders/erasure_filter/candidate_user_ids", id_mapping=staged.id_mapping
    )
    erasures = session.create_temp_table(
        "ingest/loaders/erasure_filter/erased_ids", ids=candidate_ids
    )
    if not session.fetch_value("select count(*) from $erasures", erasures=erasures):
        return 0
    deleted_count = session.fetch_value(
        "ingest/loaders/erasure_filter/delete_rows",
        staged=staged.rows,
        id_mapping=staged.id_mapping,
        erased=erasures,
        margin_hours=MAX_UTC_OFFSET_HOURS if _has_local_times(session, staged) else 0,
        max_zone_difference_hours=MAX_ZONE_DIFFERENCE_HOURS,
    )
    return int(deleted_count)


def _delete_unused_ids(session: Session, staged: StagedEvents) -> None:
    """Delete the ids that no staged row references, so that they get no key."""
    for role in ("user", "item"):
        session.run(
            f"delete from $id_mapping where role = '{role}' "
            f"and cell not in (select {role}_text from $staged)",
            id_mapping=staged.id_mapping,
            staged=staged.rows,
        )


def _has_local_times(session: Session, staged: StagedEvents) -> bool:
    if staged.raw_fields is None or not staged.is_timed:
        return False
    has_local_times = session.fetch_value(
        "ingest/loaders/erasure_filter/has_local_times",
        raw_fields=staged.raw_fields,
        accepts_epochs=staged.time_format.kind == "usual",
    )
    return bool(has_local_times)
