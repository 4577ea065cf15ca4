"""Reads a file that lists a test set."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from recsql.ingest.options import ReadOptions
from recsql.ingest.parsing import staging
from recsql.ingest.readers import locate, open_source, tables
from recsql.splitting.test_file_split import TestFile
from recsql.store.engine.session import Session

_ANY_TIMED_EVENT_QUERY = "select 1 from _store.events where is_timed limit 1"


def read_test_file(
    session: Session, source: Any, options: ReadOptions, is_implicit: bool
) -> TestFile:
    """Stage the rows of `source` in a temporary table, and compute their digest."""
    # A user has one current rating of an item, so only events need a timestamp to identify them.
    needs_timestamps = (
        is_implicit and options.time_column != "none" and bool(session.run(_ANY_TIMED_EVENT_QUERY))
    )
    options = replace(options, implicit=options.implicit or is_implicit)
    if not needs_timestamps:
        options = replace(options, time_column="none", date_format=None)
    with tables.create_temp_directory() as temp_directory:
        if isinstance(source, str | Path):
            source = locate.find_file(source, temp_directory)
        table = open_source.open_ratings(source, options, temp_directory)
        staged_events = staging.stage_ratings(session, table, options)
    if staged_events.is_weighted:
        # A return is never a test event, and must not select a purchase of the same item.
        session.run("delete from $staged where weight < 0", staged=staged_events.rows)
    session.run("ingest/loaders/strip_float_suffixes", spellings=staged_events.id_mapping)
    pairs = session.create_temp_table(
        "ingest/parsing/test_pairs",
        staged=staged_events.rows,
        spellings=staged_events.id_mapping,
        is_implicit=options.implicit,
    )
    staged_events.drop_tables(session)
    row_hash_sql = "md5_number_lower(concat_ws(chr(10), user_id, item_id, moment))"
    digest = session.fetch_value(f"select hex(bit_xor({row_hash_sql})) from $pairs", pairs=pairs)
    return TestFile(
        staged_events.source,
        digest,
        pairs,
        lacks_timestamps=needs_timestamps and not staged_events.is_timed,
    )
