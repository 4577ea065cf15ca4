"""`make bench-shop`: measure blend on 10 million events, through export, SQL macros and HTTP."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import events
from benchmarks.measurement import (
    WORK_DIRECTORY,
    Measurement,
    Result,
    measure_command,
    prepare_workload,
    report_and_exit,
    reset_database,
    run_in_process_job,
    run_recsql,
)

N_USERS = events.EVENT_WORKLOAD_SIZES["shop"][0]
LOAD_TEST_SECONDS = 5
ITEM_FILTER = "in_stock and price < 20"
RULE_OPTIONS = (
    *("--where", ITEM_FILTER, "--boost", "case when price > 10 then 1.5 end"),
    *("--at-most", 8, "--per", "category", "--variety", 0.5),
)


def train_blend(workload: str) -> tuple[Path, Measurement]:
    """Ingest `workload` and train blend. Return the database path and the training measurement."""
    source = prepare_workload(workload)
    db_path = reset_database(workload)
    items_path = WORK_DIRECTORY / f"{workload}-items.csv"
    run_recsql(db_path, "ingest", source, "--implicit", "--repeats", "--items", items_path)
    return db_path, run_recsql(db_path, "train", "blend", "--all", "--top-n", 0)


@contextmanager
def start_server(db_path: Path, *flags: str) -> Iterator[tuple[str, list[Result]]]:
    """Start `recsql serve`, and yield its port and its start-up time and memory. Linux only."""
    command = [sys.executable, "-m", "recsql", "serve", "--db", str(db_path), "--port", "0", *flags]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            port = server.stdout.readline().rpartition(":")[2].strip()
            seconds = time.perf_counter() - start_time
            status = Path(f"/proc/{server.pid}/status").read_text()
            peak_megabytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
            startup_results = [
                Result("Start-up time", seconds, "s", maximum=4),
                Result("Peak memory at start-up", peak_megabytes, "MB", maximum=1500),
            ]
            yield port, startup_results
        finally:
            server.terminate()


def run_load_test(port: str, job: str, *scenarios: str) -> dict[str, float]:
    arguments = (port, N_USERS, LOAD_TEST_SECONDS, job, *scenarios)
    return measure_command(sys.executable, "-m", "benchmarks.http_load", *arguments).output


def export_lists(db_path: Path, *options: object) -> Measurement:
    output_path = WORK_DIRECTORY / "lists.parquet"
    return run_recsql(db_path, "recommend", "--all-users", *options, "-o", output_path)


def measure_recommendations(db_path: Path) -> Iterator[Result]:
    export = export_lists(db_path, "-n", 20, "--where", ITEM_FILTER)
    yield Result(
        "Filtered top 20 for every user", N_USERS / export.seconds, "users/s", minimum=5000
    )
    yield Result("Peak memory", export.peak_megabytes, "MB")
    for name, seconds in run_in_process_job("time_macros", db_path).output.items():
        yield Result(f"The macro `{name}`", 1000 * seconds, "ms", maximum=35)
    with start_server(db_path) as (port, startup_results):
        summary = run_load_test(port, "lists")
        yield Result("`serve`, 8 connections", summary["per_second"], "requests/s", minimum=1000)
        yield Result("p99 latency", summary["p99_ms"], "ms", maximum=25)
        yield from startup_results


def measure_rules(db_path: Path) -> Iterator[Result]:
    run_recsql(db_path, "scenario", "rules", "-n", 20, *RULE_OPTIONS)
    seconds = export_lists(db_path, "--scenario", "rules").seconds
    yield Result("With four rules, to a file", N_USERS / seconds, "users/s", minimum=6000)
    with start_server(db_path) as (port, _):
        throughput = run_load_test(port, "lists", "rules")["per_second"]
        yield Result("With four rules, served", throughput, "requests/s", minimum=2000)


def measure_recording(db_path: Path) -> Iterator[Result]:
    with start_server(db_path, "--record") as (port, _):
        throughput = run_load_test(port, "lists")["per_second"]
        yield Result("Lists while recording", throughput, "requests/s", minimum=2500)
        throughput = run_load_test(port, "events")["per_second"]
        yield Result("Events, one per request", throughput, "requests/s", minimum=1500)
        latency_ms = run_load_test(port, "both")["p99_ms"]
        yield Result("From an event to a list that reflects it, p99", latency_ms, "ms", maximum=25)


def main() -> None:
    db_path, training = train_blend("shop")
    report_and_exit(
        [
            Result("`train blend --all`", training.seconds, "s"),
            Result("Fit time", training.output["fit_seconds"], "s", maximum=40),
            Result("Peak memory", training.peak_megabytes, "MB"),
            *measure_recommendations(db_path),
            *measure_rules(db_path),
            *measure_recording(db_path),
        ]
    )


if __name__ == "__main__":
    main()
