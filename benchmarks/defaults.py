"""`make bench-defaults`: time commands with default options. Arguments select keys of `JOBS`."""

import sys
from collections.abc import Iterator

from benchmarks import shop
from benchmarks.measurement import (
    WORK_DIRECTORY,
    Result,
    get_data_directory,
    ingest_and_split,
    measure_command,
    prepare_workload,
    report_and_exit,
    reset_database,
    run_in_process_job,
    run_recsql,
)

_COMMANDS = (
    *("stats", "runs", "compare 1 2", "recommend 1", "recommend 1 --variety 0.5", "predict 1 1"),
    *("similar 1", "similar 1 --together", "trending", "audience 1", "scenario home -n 5"),
    *("recommend --all-users --scenario home --record -o {}.parquet", "results"),
    *("report -o {}.html", "refresh", "publish {}.duckdb", "erase --user 2"),
    "split --method rolling",
)


def measure_small_run() -> Iterator[Result]:
    source = get_data_directory() / "ml-latest-small"
    for _ in range(2):  # The first iteration warms the cache of compiled kernels.
        db_path = reset_database("small")
        run = run_recsql(db_path, "run", source)
    yield Result("`run`, ml-latest-small", run.seconds, "s", maximum=12)
    yield Result("File size", db_path.stat().st_size / 1e6, "MB", maximum=30)


def measure_large_run() -> Iterator[Result]:
    db_path = reset_database("large")
    run = run_recsql(db_path, "run", prepare_workload("large"))
    yield Result("`run`, large", run.seconds, "s", maximum=300)
    yield Result("File size", db_path.stat().st_size / 1e6, "MB")
    for statistic, seconds in run_in_process_job("time_recommend", db_path).output.items():
        yield Result(f"`db.recommend`, large, {statistic}", 1000 * seconds, "ms", maximum=50)


def measure_sparse_runs() -> Iterator[Result]:
    for name, max_seconds in (("sparse", 60), ("hub", 180), ("whale", 180)):
        db_path = reset_database(name)
        run = run_recsql(db_path, "run", prepare_workload(name))
        yield Result(f"`run`, {name}", run.seconds, "s", maximum=max_seconds)
        yield Result("File size", db_path.stat().st_size / 1e6, "MB", maximum=350)


def measure_fits() -> Iterator[Result]:
    db_path, _ = ingest_and_split("large", prepare_workload("large"))
    for arguments in (["mf"], ["mf", "--factors", "100"], ["bayes"]):
        output = run_recsql(db_path, "train", *arguments, "--top-n", 0).output
        label = f"`{' '.join(arguments)}` fit, RMSE {output['rmse']:.4f}"
        yield Result(label, output["fit_seconds"], "s")


def measure_commands() -> Iterator[Result]:
    """Time each of `_COMMANDS` once on a small database and once on a large one."""
    sources = {
        "small": get_data_directory() / "ml-latest-small",
        "large": prepare_workload("large"),
    }
    for name, source in sources.items():
        db_path, _ = ingest_and_split("commands", source)
        run_recsql(db_path, "train", "popular")
        run_recsql(db_path, "train", "biased-mf")
        reset_database("out")
        for template in _COMMANDS:
            arguments = template.format(WORK_DIRECTORY / "out").split()
            command = (sys.executable, "-m", "recsql", *arguments, "--db", db_path)
            seconds = measure_command(*command, is_json=False).seconds
            yield Result(f"`{template.format('FILE')}`, {name}", seconds, "s")


def measure_marketplace_training() -> Iterator[Result]:
    _, training = shop.train_blend("marketplace")
    yield Result("`train blend --all`, marketplace", training.seconds, "s", maximum=300)
    yield Result("Peak memory", training.peak_megabytes, "MB", maximum=6000)


JOBS = {
    "small": measure_small_run,
    "large": measure_large_run,
    "shapes": measure_sparse_runs,
    "fits": measure_fits,
    "commands": measure_commands,
    "marketplace": measure_marketplace_training,
}


def main() -> None:
    selected_names = sys.argv[1:] or list(JOBS)
    results = []
    for name, job in JOBS.items():
        if name not in selected_names:
            continue
        for result in job():
            print(*result.format_row(), sep="  ", file=sys.stderr)
            results.append(result)
    report_and_exit(results)


if __name__ == "__main__":
    main()
