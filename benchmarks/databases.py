"""`make bench-databases`: compare ingest from PostgreSQL with `pandas.read_sql`, and time export.

Set RECSQL_TEST_POSTGRES to a server URL. The schema recsql_benchmark is created and dropped there.
"""

import os
import resource
import sys
from collections.abc import Callable

from benchmarks.measurement import (
    Measurement,
    Result,
    measure_command,
    print_table,
    report_and_exit,
    reset_database,
    run_recsql,
)
from recsql.common.remote_database import RemoteDatabase

ROUND_COUNT = int(os.environ.get("ROUNDS", "3"))
CREATE_ORDERS_SQL = """
    create table recsql_benchmark.orders as
    select
        number as order_id,
        (random() * 100000)::int as customer_id,
        'SKU-' || (random() ^ 3 * 5000)::int as product_id,
        1 + (random() * 2)::int as quantity,
        (1 + random() * 99)::numeric(8, 2) as price,
        timestamptz '2024-01-01 00:00Z' + number * interval '30 seconds' as ordered_at
    from generate_series(1, 1000000) as number
"""
READ_SQL_SCRIPT = """
import os, pandas, sqlalchemy
url = sqlalchemy.make_url(os.environ["RECSQL_TEST_POSTGRES"]).set(drivername="postgresql+psycopg")
frame = pandas.read_sql("select * from recsql_benchmark.orders", sqlalchemy.create_engine(url))
assert len(frame) == 1_000_000
"""


def execute_statements(url: str, *statements: str) -> None:
    with RemoteDatabase(url).connect("Can't prepare the orders") as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
        connection.commit()


def measure_cpu_time(job: Callable[[], Measurement]) -> tuple[Measurement, float]:
    """Return the measurement of `job` and its CPU seconds, which exclude the server's."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measurement = job()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return measurement, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare_with_pandas(url: str) -> list[Result]:
    source = (url, "--table", "recsql_benchmark.orders", "--implicit")
    jobs: dict[str, Callable[[], Measurement]] = {
        "pandas.read_sql": lambda: measure_command(sys.executable, "-c", READ_SQL_SCRIPT),
        "recsql ingest": lambda: run_recsql(reset_database("orders"), "ingest", *source),
    }
    samples: dict[str, list[tuple[Measurement, float]]] = {name: [] for name in jobs}
    for _ in range(ROUND_COUNT):
        for name, job in jobs.items():
            samples[name].append(measure_cpu_time(job))
    fastest = {name: min(samples[name], key=lambda sample: sample[0].seconds) for name in jobs}
    read_sql, _ = fastest["pandas.read_sql"]
    ingest, _ = fastest["recsql ingest"]
    assert ingest.output["n_loaded"] == 1_000_000
    if "ingest" not in sys.argv:
        db_path = reset_database("orders")
        export_options = ("--all-users", "-o", url, "--table", "recsql_benchmark.lists")
        fastest["recsql run"] = measure_cpu_time(lambda: run_recsql(db_path, "run", *source))
        fastest["recsql recommend -o"] = measure_cpu_time(
            lambda: run_recsql(db_path, "recommend", *export_options)
        )
    rows = [
        [
            name,
            f"{measurement.seconds:.1f}",
            f"{cpu_seconds:.1f}",
            f"{measurement.peak_megabytes:,.0f}",
        ]
        for name, (measurement, cpu_seconds) in fastest.items()
    ]
    print_table(["A million orders", "Seconds", "CPU seconds", "Peak MB"], rows)
    time_ratio = ingest.seconds / read_sql.seconds
    memory_ratio = ingest.peak_megabytes / read_sql.peak_megabytes
    return [
        Result("Time of ingest relative to read_sql", time_ratio, "×", maximum=1),
        Result("Memory of ingest relative to read_sql", memory_ratio, "×", maximum=1),
    ]


def main() -> None:
    url = os.environ.get("RECSQL_TEST_POSTGRES") or sys.exit(__doc__)
    execute_statements(
        url, "create schema recsql_benchmark", "select setseed(0)", CREATE_ORDERS_SQL
    )
    try:
        results = compare_with_pandas(url)
    finally:
        execute_statements(url, "drop schema recsql_benchmark cascade")
    report_and_exit(results)


if __name__ == "__main__":
    main()
