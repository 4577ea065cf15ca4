"""Large datasets are loaded in blocks of users, within the memory limit."""

from pathlib import Path

import numpy as np
import pytest

import recsql
from recsql.common.errors import TooLargeError
from recsql.common.resource_limits import PROGRAM_BYTES, ResourceLimits
from recsql.data.interactions import Interactions
from recsql.splitting import split_writer
from recsql.store import datasets, event_log, splits
from recsql.store.database_file import DatabaseFile

ROWS_QUERY = """
    select
        hash(i) % 150 * 2 + {parity} as user,
        hash(i, 1) % (20 + i // 10) as item,
        {rating}
        1500000000 + hash(i, 3) % 12 as time
    from range(2000) t(i)
"""


@pytest.mark.slow
@pytest.mark.parametrize("implicit", [False, True])
def test_blockwise_load_matches_training_set_query(implicit, monkeypatch):
    monkeypatch.setattr(datasets, "_BLOCK_ROW_COUNT", 900)
    db = recsql.Database("blocks.duckdb")
    rating_expression = "" if implicit else "1 + hash(i, 2) % 5 as rating,"
    # The ids of the two batches interleave, so key order differs from id order.
    for parity in (0, 1):
        db.ingest(
            query=ROWS_QUERY.format(parity=parity, rating=rating_expression),
            implicit=implicit,
            append=parity,
        )
    db.split(method="per-user")
    with DatabaseFile(Path("blocks.duckdb"), ResourceLimits()).write() as session:
        current_log = event_log.load_event_log(session)
        [test_split] = splits.list_splits(session)
        validation_split = split_writer.get_or_create_validation_split(session, test_split)
        for split in (None, test_split, validation_split):
            dataset = datasets.load_dataset(
                session,
                split,
                current_log,
                datasets.LoadOptions(with_recency_ranks=True, with_event_log=implicit),
            )
            events = datasets.build_training_set_query(dataset.split_id, current_log.batch)
            columns = datasets.fetch_event_columns(session, events, implicit, with_timestamps=True)
            assert set(dataset.users.keys) == set(columns["user_key"])
            assert set(dataset.items.keys) == set(columns["item_key"])
            reference = Interactions.from_columns(columns, dataset.users, dataset.items, implicit)
            pairs = [(dataset.training, reference)]
            if implicit:
                pairs.append((dataset.training.log, reference.log))
            for actual, expected in pairs:
                np.testing.assert_equal(actual.starts, expected.starts)
                np.testing.assert_equal(actual.get_columns(), expected.get_columns())


@pytest.mark.slow
def test_dataset_above_memory_limit_is_rejected_before_loading(monkeypatch):
    db = recsql.Database("small.duckdb", memory_limit="400MB")
    db.ingest(query=ROWS_QUERY.format(parity=0, rating="1 + hash(i, 2) % 5 as rating,"))
    db.split()
    monkeypatch.setattr(datasets, "_BYTES_PER_TEST_ROW", 10**6)
    monkeypatch.setattr(datasets, "fetch_event_columns", None)
    with pytest.raises(TooLargeError, match=r"2,000 ratings.*memory_limit.*spark-als"):
        db.train("baseline")


@pytest.mark.slow
def test_duckdb_memory_limit_is_a_fraction_of_total_limit():
    db = recsql.Database("limit.duckdb", memory_limit="1GiB")
    db.ingest(query=ROWS_QUERY.format(parity=0, rating="1 + hash(i, 2) % 5 as rating,"))
    duckdb_limit = db.sql("select current_setting('memory_limit') as setting").setting[0]
    assert float(duckdb_limit.removesuffix(" MiB")) == pytest.approx(
        (2**30 - PROGRAM_BYTES) / 2**21, 1e-3
    )
