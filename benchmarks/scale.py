"""`make bench-scale`: measure scaling from 10 to 100 million ratings, latency and file size."""

from itertools import pairwise
from pathlib import Path

import duckdb

from benchmarks.measurement import (
    ingest_and_split,
    prepare_workload,
    print_table,
    reset_database,
    run_in_process_job,
    run_recsql,
)
from benchmarks.speed import TRAIN_BIASED_MF


def get_used_bytes(db_path: Path) -> int:
    with duckdb.connect(db_path, read_only=True) as connection:
        query = "select used_blocks * block_size from pragma_database_size()"
        return int(connection.execute(query).fetchall()[0][0])


def report_pipeline_scaling() -> None:
    rows = []
    total_seconds = []
    for name in ("large", "large", "huge"):  # The first iteration warms the caches.
        source = prepare_workload(name)
        db_path = reset_database(name)
        sizes = [0]
        steps = []
        for command in (("ingest", source), ("split",), TRAIN_BIASED_MF):
            steps.append(run_recsql(db_path, *command))
            sizes.append(get_used_bytes(db_path))
        n_ratings = steps[0].output["n_loaded"]
        total_seconds.append(sum(step.seconds for step in steps))
        bytes_per_rating = [(after - before) / n_ratings for before, after in pairwise(sizes)]
        rows.append(
            [
                f"{n_ratings:,}",
                *(f"{step.seconds:.1f} s, {step.peak_megabytes:,.0f} MB" for step in steps),
                f"{total_seconds[-1]:.1f} s",
                f"{steps[-1].output['rmse']:.4f}",
                " / ".join(f"{size:.1f}" for size in bytes_per_rating),
            ]
        )
    size_column = "Bytes per rating: data / split / run"
    print_table(["Ratings", "ingest", "split", "train", "Total", "RMSE", size_column], rows[1:])
    print(f"Ten times the ratings took {total_seconds[2] / total_seconds[1]:.1f} times as long.\n")
    reset_database("huge")


def report_knn_training() -> None:
    db_path, _ = ingest_and_split("large", prepare_workload("large"))
    rows = []
    for model in ("item-knn", "user-knn"):
        training = run_recsql(db_path, "train", model, "--top-n", 0)
        rows.append([model, f"{training.seconds:.1f}", f"{training.peak_megabytes:,.0f}"])
    print_table(["Fit and predict, large", "Seconds", "Peak MB"], rows)


def report_macro_latency() -> None:
    db_path, _ = ingest_and_split("wide", prepare_workload("wide"))
    rows = []
    for model in ("biased-mf", "ease"):
        initial_bytes = get_used_bytes(db_path)
        training = run_recsql(db_path, "train", model, "--all", "--top-n", 0)
        latencies = run_in_process_job("time_macros", db_path, training.output["run_id"]).output
        rows.append(
            [
                model,
                f"{training.output['fit_seconds']:.0f} s, {training.peak_megabytes:,.0f} MB",
                f"{(get_used_bytes(db_path) - initial_bytes) / 1e6:.0f} MB",
                f"{1000 * latencies['recommend']:.0f} ms",
            ]
        )
    print_table(["60,000 items", "Fit", "Stored", "`recommend` macro"], rows)


if __name__ == "__main__":
    report_pipeline_scaling()
    report_knn_training()
    report_macro_latency()
