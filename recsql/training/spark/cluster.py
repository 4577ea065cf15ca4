"""Validates the Spark setup, creates a job directory, and runs job.py in a subprocess."""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recsql.common.errors import OptionError, RecsqlError

_LOCAL_MASTER_PATTERN = re.compile(r"local(\[(\*|[1-9]\d*)\])?|local-cluster\[\d+, *\d+, *\d+\]")
_STANDALONE_MASTER_PATTERN = re.compile(r"spark://[\w.-]+:\d{1,5}(,[\w.-]+:\d{1,5})*")
_LOOPBACK_ADDRESS = "127.0.0.1"
_CONNECT_TIMEOUT_SECONDS = 5
_JAVA_TIMEOUT_SECONDS = 60
_MIN_JAVA_VERSION = 17
# The Hadoop in pyspark 4.0 and 4.1 calls Subject.getSubject, which fails from this Java version on.
_JAVA_VERSION_WITHOUT_GET_SUBJECT = 23
_ERROR_MESSAGE_BY_STAGE = {
    "start": "Spark did not start, so nothing was stored. Check `master`, and that this "
    "pyspark supports your Java.",
    "workers": "The Spark master gave this job no worker, so nothing was stored. Check that it has "
    "free workers, and that they can reach this machine.",
    "directory": "Spark's workers can't use the staging directory, so nothing was stored. Set "
    "`staging` to a directory that all workers can read and write at the same path.",
    "fit": "Spark's fit failed, and nothing was stored.",
}


@dataclass(frozen=True)
class Cluster:
    master: str
    staging_directory: Path
    driver_gigabytes: int

    @classmethod
    def from_options(
        cls, master: str, staging: str | None, default_directory: Path, driver_gigabytes: int
    ) -> Cluster:
        """Validate `master`, `staging`, pyspark and Java, before any data is written."""
        cluster = cls(master, Path(staging or default_directory), driver_gigabytes)
        if not (cluster.is_local or _STANDALONE_MASTER_PATTERN.fullmatch(master)):
            raise OptionError(f"`master` must be spark://HOST:PORT or local[N], not {master!r}.")
        if not (cluster.is_local or staging):
            raise OptionError("A cluster needs `staging`: a directory shared by all its workers.")
        if not cluster.staging_directory.is_dir():
            raise RecsqlError(
                f"The directory {cluster.staging_directory} does not exist. Check `staging`."
            )
        _require_pyspark_and_java()
        addresses = master.removeprefix("spark://").split(",")
        if not (cluster.is_local or any(map(_is_listening, addresses))):
            raise RecsqlError(f"No Spark master answers at {master}. Check `master`.")
        return cluster

    @property
    def is_local(self) -> bool:
        return bool(_LOCAL_MASTER_PATTERN.fullmatch(self.master))

    @contextmanager
    def create_job_directory(self) -> Iterator[Path]:
        """Yield a private temporary directory. On a cluster, it inherits group permissions."""
        directory = Path(tempfile.mkdtemp(prefix="recsql-spark-", dir=self.staging_directory))
        try:
            if not self.is_local:
                group_mode = self.staging_directory.stat().st_mode & (stat.S_IRWXG | stat.S_ISGID)
                directory.chmod(stat.S_IRWXU | group_mode)
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def run_job(self, directory: Path, als_arguments: dict[str, Any]) -> None:
        """Run job.py in `directory` and wait for it. `als_arguments` go to pyspark's ALS."""
        temp_directory = directory.resolve() / "tmp"
        log_path = directory / "spark.log"
        temp_directory.mkdir()
        job_config = {
            "directory": str(directory),
            "settings": self._build_spark_settings(temp_directory),
            "als": als_arguments,
        }
        environment = os.environ | {
            "TMPDIR": str(temp_directory),
            "SPARK_LOCAL_DIRS": str(temp_directory),
        }
        if self.is_local:
            environment |= {
                "SPARK_LOCAL_IP": _LOOPBACK_ADDRESS,
                "SPARK_LOCAL_HOSTNAME": _LOOPBACK_ADDRESS,
            }
        with (
            log_path.open("wb") as log_file,
            subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("job.py"), json.dumps(job_config)],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=environment,
                start_new_session=True,
            ) as process,
        ):
            try:
                process.wait()
            finally:
                # Java and any local executors are in the job's process group.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            raise RecsqlError(_describe_failure(directory / "failure.json"))

    def _build_spark_settings(self, temp_directory: Path) -> dict[str, str]:
        settings = {
            "master": self.master,
            "app.name": "recsql",
            "ui.enabled": "false",
            "ui.showConsoleProgress": "false",
            "driver.memory": f"{self.driver_gigabytes}g",
            "driver.extraJavaOptions": f'-XX:+UseParallelGC "-Djava.io.tmpdir={temp_directory}"',
            "sql.warehouse.dir": f"file://{temp_directory}/warehouse",
            "hadoop.fs.permissions.umask-mode": "007",
        }
        if self.is_local:
            settings |= {
                "driver.host": _LOOPBACK_ADDRESS,
                "driver.bindAddress": _LOOPBACK_ADDRESS,
                # Prevents other local users from connecting to the driver's ports.
                "authenticate": str("cluster" not in self.master).lower(),
                # Shuffles are local, so compression and long waits are unnecessary.
                "shuffle.compress": "false",
                "shuffle.io.retryWait": "1s",
                "locality.wait": "0s",
            }
        return {f"spark.{name}": value for name, value in settings.items()}


def _describe_failure(failure_path: Path) -> str:
    if not failure_path.exists():
        return _ERROR_MESSAGE_BY_STAGE["fit"]
    stage, cause = json.loads(failure_path.read_text())
    message = _ERROR_MESSAGE_BY_STAGE[stage]
    return f"{message} Cause: {cause}" if cause else message


def _require_pyspark_and_java() -> None:
    if os.name != "posix":
        raise RecsqlError("spark-als runs on Linux and macOS. On Windows, use WSL.")
    if find_spec("pyspark") is None:
        raise RecsqlError(
            'spark-als needs pyspark. In the recsql directory, run: pip install ".[spark]"'
        )
    java_home = os.environ.get("JAVA_HOME")
    if not (java_path := shutil.which(Path(java_home, "bin", "java") if java_home else "java")):
        raise RecsqlError(
            f"spark-als needs Java 17 or 21, and there is none in {java_home or 'PATH'}. "
            "Install it, or set JAVA_HOME to its directory."
        )
    _validate_java_version(java_path)


def _validate_java_version(java_path: str) -> None:
    """Raise an error if Spark can't run on `java_path`. An unknown version is accepted."""
    try:
        process = subprocess.run(
            [java_path, "-version"], capture_output=True, timeout=_JAVA_TIMEOUT_SECONDS
        )
        pyspark_version = metadata.version("pyspark")
    except OSError, subprocess.TimeoutExpired, metadata.PackageNotFoundError:
        return
    if not (version_match := re.search(rb'version "(?:1\.)?(\d+)', process.stderr)):
        return
    java_version = int(version_match[1])
    advice = "Set JAVA_HOME to the directory of Java 17 or 21"
    if java_version < _MIN_JAVA_VERSION:
        raise RecsqlError(f"Spark does not run on Java {java_version}, at {java_path}. {advice}.")
    if java_version >= _JAVA_VERSION_WITHOUT_GET_SUBJECT and pyspark_version.startswith(
        ("4.0.", "4.1.")
    ):
        raise RecsqlError(
            f"pyspark {pyspark_version} does not run on Java {java_version}, at {java_path}. "
            f"{advice}, or run: pip install --upgrade pyspark"
        )


def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError, OverflowError):
        socket.create_connection((host, int(port)), _CONNECT_TIMEOUT_SECONDS).close()
        return True
    return False
