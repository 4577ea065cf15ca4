"""`make bench`: compare recsql with peer libraries, on the same data and thread count."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import (
    THREAD_COUNT,
    Measurement,
    ingest_and_split,
    measure_command,
    prepare_workload,
    print_table,
    run_in_process_job,
    run_peer,
    run_recsql,
)

TRAIN_BIASED_MF = (
    *("train", "biased-mf", "--factors", 64, "--epochs", 20),
    *("--tolerance", 0, "--top-n", 0),
)
_METRIC_TOLERANCE = 0.005
_MAX_BIASED_MF_RMSE = 0.72
_INGEST_ROUND_COUNT = 5
_STARTUP_ROUND_COUNT = 15


class Comparison(NamedTuple):
    label: str
    peer_name: str
    recsql: Measurement
    peer: Measurement
    min_speedup: float
    metric: str | None = None

    @property
    def speedup(self) -> float:
        return self.peer.seconds / self.recsql.seconds

    @property
    def is_on_target(self) -> bool:
        """Whether `min_speedup` is reached without a worse `metric` than the peer's."""
        if self.metric is None:
            return self.speedup >= self.min_speedup
        sign = -1 if self.metric.startswith("ndcg") else 1
        improvement = sign * (self.peer.output[self.metric] - self.recsql.output[self.metric])
        return self.speedup >= self.min_speedup and improvement >= -_METRIC_TOLERANCE

    def format_row(self) -> list[str]:
        accuracy = ""
        if self.metric:
            recsql_score = self.recsql.output[self.metric]
            peer_score = self.peer.output[self.metric]
            accuracy = f"{self.metric} {recsql_score:.4f} / {peer_score:.4f}"
        return [
            self.label,
            self.peer_name,
            f"{self.recsql.seconds:.2f} / {self.peer.seconds:.2f}",
            f"{self.speedup:.2f}×" + ("" if self.is_on_target else " MISSED"),
            f"{self.min_speedup:.2g}×",
            accuracy,
            f"{self.recsql.peak_megabytes:,.0f} / {self.peer.peak_megabytes:,.0f}",
        ]


def run_comparisons() -> Iterator[Comparison]:
    large_csv = prepare_workload("large")
    medium_csv = prepare_workload("medium")
    medium_db, _ = ingest_and_split("medium", medium_csv)
    for model in ("biased-mf", "implicit-als", "item-knn"):  # Warm the cache of compiled kernels.
        run_recsql(medium_db, "train", model)

    recsql_samples = []
    peer_samples = []
    for _ in range(_INGEST_ROUND_COUNT):
        large_db, preparation = ingest_and_split("large", large_csv)
        recsql_samples.append(preparation)
        peer_samples.append(run_peer("run_pandas_split", large_csv))
    preparation = _select_median(recsql_samples)
    peer = _select_median(peer_samples)
    assert all(preparation.output[name] == count for name, count in peer.output.items())
    yield Comparison("`ingest` + `split`", "pandas", preparation, peer, 2)

    training = run_recsql(large_db, *TRAIN_BIASED_MF)
    peer = run_peer("run_cornac_mf", large_csv, db_path=large_db)
    assert training.output["rmse"] <= _MAX_BIASED_MF_RMSE
    fit = training.get_step("fit_seconds")
    yield Comparison("`biased-mf` fit", "Cornac MF", fit, peer.get_step("fit_seconds"), 3, "rmse")
    pipeline = preparation.add_step(training)
    peer = run_peer("run_surprise_svd", large_csv)
    yield Comparison("CSV to MAE", "pandas + Surprise SVD", pipeline, peer, 9, "mae")

    peer = run_peer("run_surprise_knn", medium_csv, db_path=medium_db)
    for model in ("item-knn", "user-knn"):
        training = run_recsql(medium_db, "train", model, "--top-n", 0)
        label = f"`train {model}`, medium"
        yield Comparison(label, "Surprise item k-NN", training, peer, 10, "rmse")

    training = run_recsql(large_db, "train", "implicit-als", "--factors", 64, "--epochs", 10)
    peer = run_peer("run_implicit_als", large_csv, db_path=large_db)
    fit = training.get_step("fit_seconds")
    peer_fit = peer.get_step("fit_seconds")
    yield Comparison("`implicit-als` fit", "implicit", fit, peer_fit, 1, "ndcg_at_10")
    scoring = run_in_process_job("time_batch_scoring", large_db).get_step("list_seconds")
    yield Comparison("Top 10 for every user", "implicit", scoring, peer.get_step("list_seconds"), 1)

    yield compare_startup("`recsql recommend 1`", large_db)
    run_recsql(medium_db, "train", "ease")
    yield compare_startup("The same from `ease`, with reasons, medium", medium_db)


def compare_startup(label: str, db_path: Path) -> Comparison:
    """Compare the median times of `recsql recommend 1` and `import duckdb`, run alternately."""
    recsql_samples = []
    peer_samples = []
    for _ in range(_STARTUP_ROUND_COUNT):
        recsql_samples.append(run_recsql(db_path, "recommend", 1))
        peer_samples.append(measure_command(sys.executable, "-c", "import duckdb"))
    recsql_median = _select_median(recsql_samples)
    return Comparison(label, "`import duckdb`", recsql_median, _select_median(peer_samples), 1 / 3)


def _select_median(samples: Sequence[Measurement]) -> Measurement:
    return sorted(samples, key=lambda sample: sample.seconds)[len(samples) // 2]


def main() -> None:
    comparisons = []
    for comparison in run_comparisons():
        print(*comparison.format_row(), sep="  ", file=sys.stderr)
        comparisons.append(comparison)
    print(f"\n{THREAD_COUNT} threads. Pairs are recsql / peer.\n")
    columns = ["Job", "Peer", "Seconds", "Speed-up", "Target", "Accuracy", "Peak MB"]
    print_table(columns, [comparison.format_row() for comparison in comparisons])
    sys.exit(not all(comparison.is_on_target for comparison in comparisons))


if __name__ == "__main__":
    main()
