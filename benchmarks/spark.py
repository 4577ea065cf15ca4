"""`make bench-spark`: compare spark-als with biased-mf, and measure the Python process's memory."""

import json
import resource
import sys

from benchmarks.measurement import (
    MAXRSS_UNIT_BYTES,
    THREAD_COUNT,
    Result,
    ingest_and_split,
    measure_command,
    prepare_workload,
    report_and_exit,
    run_recsql,
)
from recsql import Database


def train_spark_als(db_path: str) -> None:
    """Train, and print the peak memory of this process. A parent's value would include the JVM."""
    run = Database(db_path, threads=int(THREAD_COUNT), memory_limit="1GB").train("spark-als")
    assert not isinstance(run, list)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES / 1e6
    print(json.dumps([run.metrics | {"fit_seconds": run.fit_seconds, "megabytes": megabytes}]))


def compare_with_biased_mf(workload: str = "large") -> None:
    db_path, _ = ingest_and_split("spark", prepare_workload(workload))
    local = run_recsql(db_path, "train", "biased-mf")
    spark = measure_command(sys.executable, "-m", "benchmarks.spark", "train", db_path)
    local_rmse = local.output["rmse"]
    spark_rmse = spark.output["rmse"]
    rmse_label = f"RMSE {spark_rmse:.4f}, relative to biased-mf's {local_rmse:.4f}"
    report_and_exit(
        [
            Result(rmse_label, spark_rmse / local_rmse, "×", maximum=1.02),
            Result("spark-als, Python peak memory", spark.output["megabytes"], "MB", maximum=1000),
            Result("spark-als, total", spark.seconds, "s"),
            Result("spark-als, staging and fit", spark.output["fit_seconds"], "s"),
            Result("biased-mf, total", local.seconds, "s"),
            Result("biased-mf, fit", local.output["fit_seconds"], "s"),
            Result("biased-mf, peak memory", local.peak_megabytes, "MB"),
        ]
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train_spark_als(sys.argv[2])
    else:
        compare_with_biased_mf(*sys.argv[1:])
