"""`make bench-nights`: run `refresh` on 30 real and several corrupt batches of `online-retail`."""

import shutil
import sys
from contextlib import suppress

import numpy as np
import pandas as pd

import recsql
from benchmarks.lists import create_database
from benchmarks.measurement import THREAD_COUNT, get_data_directory, print_table, reset_database
from recsql.common.errors import RefreshCheckError

FIRST_NIGHT = pd.Timestamp("2011-11-04")
N_NIGHTS = 30
METRICS = ["n_new_events", "hit_rate_at_10", "popular_hit_rate_at_10", "overlap", "coverage"]
DEPLOYED = "deployed"


def append_events(db: recsql.Database, events: pd.DataFrame) -> int:
    """Append `events`, and return the batch number of the ingest."""
    summary = db.ingest(events, append=True, accept_changes=True)
    assert summary.batch is not None
    return summary.batch


def run_refresh(db: recsql.Database, force: bool = False) -> list[str]:
    """Return the metrics of the refresh, then its outcome."""
    with suppress(RefreshCheckError):
        db.refresh(force=force)
    rows = db.sql("from refreshes qualify refreshed_at = max(refreshed_at) over ()")
    metrics = rows[rows.question == "recommend"].iloc[0]
    outcome = next(iter(rows.reason.dropna()), DEPLOYED)
    return [*(f"{metrics[name]:.6g}" for name in METRICS), outcome]


def copy_database(db: recsql.Database) -> recsql.Database:
    return recsql.Database(shutil.copy(db.path, reset_database("night")), threads=int(THREAD_COUNT))


def shuffle_items(events: pd.DataFrame) -> pd.DataFrame:
    return events.assign(item_id=np.random.default_rng(0).permutation(events.item_id))


def build_corrupt_nights(past: pd.DataFrame, future: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    last_timestamp = past.time.max()
    sales = past[past.weight > 0]
    timestamps = last_timestamp + pd.to_timedelta(rng.integers(1, 86_400, 60_000), "s")
    burst = shuffle_items(sales).sample(len(timestamps), random_state=0).assign(time=timestamps)
    rare_items = sales.item_id.value_counts().index[-1500::50]
    returns = sales.assign(weight=-sales.weight, time=last_timestamp + pd.Timedelta(hours=1))
    pairs = sales[["user_id", "item_id"]].drop_duplicates()
    return {
        "60,000 random purchases": burst,
        "60,000 purchases of 30 rare items": burst.assign(
            item_id=rng.choice(rare_items, len(burst))
        ),
        "The history again, with its items shuffled": shuffle_items(sales),
        "53,000 past purchases, shuffled": shuffle_items(sales.sample(53_000, random_state=0)),
        "The next 53,000 purchases, shuffled": shuffle_items(
            future[future.weight > 0].head(53_000)
        ),
        "Two months of purchases, returned": returns.tail(90_000),
        "55 % of the pairs, returned": returns.merge(pairs.sample(frac=0.55, random_state=0)),
    }


def main() -> None:
    data_directory = get_data_directory() / "online-retail"
    events = create_database(data_directory / "transactions.csv.gz", implicit=True).sql(
        "select user_id, item_id, weight, happened_at as time "
        "from (from event_history union all by name from negative_events) "
        "order by time, user_id, item_id, weight"
    )
    past = events[events.time < FIRST_NIGHT]
    future = events[events.time >= FIRST_NIGHT]
    real_nights = list(future.groupby(future.time.dt.date))[:N_NIGHTS]
    corrupt_nights = build_corrupt_nights(past, future)
    db = create_database(past.iloc[:-1], data_directory / "products.csv", implicit=True)
    one_row_batch = append_events(db, past.iloc[-1:])
    db.train("blend", all=True, top_n=0)

    corrupt_rows = []
    for name, night in corrupt_nights.items():
        copy = copy_database(db)
        append_events(copy, night)
        corrupt_rows.append([name, *run_refresh(copy)])
    copy = copy_database(db)
    corrupt_batch = append_events(copy, corrupt_nights["60,000 random purchases"])
    copy.drop(ingest=one_row_batch)
    # A forced refresh still records its reason. The recovery below starts from its run.
    outcome = run_refresh(copy, force=True)
    corrupt_rows.append(["60,000 random purchases, and a drop of one row", *outcome])
    print_table(["Corrupt night", *METRICS, "Outcome"], corrupt_rows)

    append_events(copy, real_nights[0][1])
    copy.drop(ingest=corrupt_batch)
    real_rows = [["A real night, after forcing and dropping a corrupt one", *run_refresh(copy)]]
    for date, night in real_nights:
        append_events(db, night)
        real_rows.append([str(date), *run_refresh(db)])
    print_table(["Night", *METRICS, "Outcome"], real_rows)
    has_false_negative = any(row[-1] == DEPLOYED for row in corrupt_rows)
    has_false_positive = any(row[-1] != DEPLOYED for row in real_rows)
    sys.exit(has_false_negative or has_false_positive)


if __name__ == "__main__":
    main()
