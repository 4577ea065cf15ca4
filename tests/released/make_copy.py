"""Writes `copy.duckdb.xz`, a published copy with one erasure. Run it on the code of 4c9a50b."""

import lzma
import tempfile
from pathlib import Path

import pandas as pd

import recsql

YEAR_2072 = 3_230_000_000


def write_copy():
    rows = [(str(u), i, 1 + (u + i) % 5, 1_700_000_000 + i) for u in range(5) for i in range(5)]
    rows += [("gone", 0, 4, 1_700_000_000), ("gone", 1, 4, YEAR_2072)]
    with tempfile.TemporaryDirectory() as directory:
        db = recsql.Database(Path(directory) / "original.duckdb")
        db.ingest(pd.DataFrame(rows, columns=["user", "item", "rating", "time"]))
        db.erase("gone")
        content = db.publish(Path(directory) / "copy.duckdb").read_bytes()
    Path(__file__).with_name("copy.duckdb.xz").write_bytes(lzma.compress(content))


if __name__ == "__main__":
    write_copy()
