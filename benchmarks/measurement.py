"""Run a benchmark job in a subprocess, and measure its wall time and peak memory."""

import json
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

ROOT_DIRECTORY = Path(__file__).parents[1]
WORK_DIRECTORY = ROOT_DIRECTORY / "benchmarks" / "work"
THREAD_COUNT = os.environ.get("THREADS", str(os.cpu_count()))
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_MIN_VALUE_WITHOUT_DECIMALS = 20


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float
    # The first row of the job's JSON output.
    output: dict[str, Any] = field(default_factory=dict)

    def add_step(self, step: Measurement) -> Measurement:
        """Return the total time and peak memory of both measurements, with `step.output`."""
        peak_megabytes = max(self.peak_megabytes, step.peak_megabytes)
        return Measurement(self.seconds + step.seconds, peak_megabytes, step.output)

    def get_step(self, key: str) -> Measurement:
        """Return the measurement of a step whose duration the job reported in `output[key]`."""
        return Measurement(self.output[key], self.peak_megabytes, self.output)


def measure_command(*command: Any, is_json: bool = True, **overrides: Any) -> Measurement:
    """Run `command` with the environment variables in `overrides`, and exit if it fails."""
    thread_variables = {"THREADS": THREAD_COUNT, "OMP_NUM_THREADS": THREAD_COUNT}
    environment = os.environ | thread_variables | overrides
    start_time = time.perf_counter()
    arguments = [str(argument) for argument in command]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, cwd=ROOT_DIRECTORY, env=environment
    ) as process:
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"Command failed: {' '.join(arguments)}")
    rows = json.loads(stdout or "[]") if is_json else []
    peak_bytes = usage.ru_maxrss * MAXRSS_UNIT_BYTES
    return Measurement(seconds, peak_bytes / 1e6, rows[0] if rows else {})


def run_recsql(db_path: Path, *arguments: Any, **overrides: Any) -> Measurement:
    executable = Path(sys.executable).with_name("recsql")
    options = ["--db", db_path, "--threads", THREAD_COUNT, "--format", "json"]
    return measure_command(executable, *arguments, *options, **overrides)


def run_peer(
    job: str, *arguments: Any, db_path: Path | None = None, split: str = "default"
) -> Measurement:
    """Run the function `job` of peers.py in the peer library's virtual environment.

    With `db_path`, also evaluate its results on `split`. Writing and evaluating them is not timed.
    """
    results_path = WORK_DIRECTORY / "peer-results.csv"
    results_path.unlink(missing_ok=True)
    venv_name = ".venv-implicit" if "implicit" in job else ".venv-peers"
    python = ROOT_DIRECTORY / venv_name / "bin" / "python"
    command = (python, "-m", "benchmarks.peers", job, *arguments)
    # implicit has its own thread pool, and recommends a single BLAS thread.
    peer = measure_command(*command, OPENBLAS_NUM_THREADS="1", RESULTS=str(results_path))
    seconds = peer.seconds - peer.output.pop("writing_seconds")
    metrics = {}
    if db_path:
        evaluation = run_recsql(db_path, "evaluate", results_path, "--name", job, "--split", split)
        metrics = evaluation.output
    return Measurement(seconds, peer.peak_megabytes, metrics | peer.output)


def run_in_process_job(job: str, *arguments: Any) -> Measurement:
    """Run the function `job` of in_process.py in a new interpreter."""
    return measure_command(sys.executable, "-m", "benchmarks.in_process", job, *arguments)


def prepare_workload(name: str) -> Path:
    """Return the CSV path of the workload `name`, generating the file if it is missing."""
    measure_command(sys.executable, "-m", "benchmarks.workloads", name)
    return WORK_DIRECTORY / f"{name}.csv"


def get_data_directory() -> Path:
    return Path(os.environ["RECSQL_TEST_DATA"]).absolute()


def reset_database(name: str) -> Path:
    """Delete the files of the database `name`, and return its path."""
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for stale_path in WORK_DIRECTORY.glob(f"{name}.duckdb*"):
        if stale_path.is_file():
            stale_path.unlink()
    return WORK_DIRECTORY / f"{name}.duckdb"


def ingest_and_split(name: str, source: Path) -> tuple[Path, Measurement]:
    """Create the database `name` with the default split. Return its path and the total cost."""
    db_path = reset_database(name)
    ingest = run_recsql(db_path, "ingest", source)
    return db_path, ingest.add_step(run_recsql(db_path, "split"))


def print_table(columns: list[str], rows: list[list[Any]]) -> None:
    print(tabulate(rows, columns, tablefmt="github", disable_numparse=True), end="\n\n", flush=True)


class Result(NamedTuple):
    """A measured value and its optional target bounds."""

    label: str
    value: float
    unit: str
    minimum: float = 0
    maximum: float = math.inf

    @property
    def is_on_target(self) -> bool:
        return self.minimum <= self.value <= self.maximum

    def format_row(self) -> list[str]:
        target = ""
        if self.minimum:
            target = f"{self.minimum:,g}"
        elif self.maximum < math.inf:
            target = f"{self.maximum:,g}"
        format_spec = ",.0f" if self.value >= _MIN_VALUE_WITHOUT_DECIMALS else ".3g"
        suffix = "" if self.is_on_target else " MISSED"
        return [self.label, f"{self.value:{format_spec}} {self.unit}{suffix}", target]


def report_and_exit(results: list[Result]) -> None:
    """Print `results`, and exit with status 1 if any misses its target."""
    print_table(["Job", "Measured", "Target"], [result.format_row() for result in results])
    sys.exit(not all(result.is_on_target for result in results))
