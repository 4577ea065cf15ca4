"""The Spark job: `python job.py CONFIG_JSON`. Reads pairs.parquet, and writes users/ and items/.

It is a script that does not import recsql. It saves an error's stage and cause in failure.json.
"""

import json
import os
import re
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

lazy from pyspark.ml.recommendation import ALS
lazy from pyspark.sql import SparkSession

_WORKER_TIMEOUT_SECONDS = 120
# Bounds the epochs to recompute after a worker fails, and the depth of Spark's lineage graph.
_EPOCHS_PER_CHECKPOINT = 5
_MAX_CAUSE_LENGTH = 300


def main(job_config: dict[str, Any]) -> None:
    directory = Path(job_config["directory"])
    stage = "start"
    threading.Thread(target=_exit_with_parent, args=[directory], daemon=True).start()
    try:
        spark = SparkSession.builder.config(map=job_config["settings"]).getOrCreate()
        timeout_timer = threading.Timer(
            _WORKER_TIMEOUT_SECONDS, _exit_with_error, [directory, "workers", ""]
        )
        timeout_timer.start()
        spark.range(1, numPartitions=1).collect()
        timeout_timer.cancel()
        stage = "directory"
        escaped_path = re.sub(r"([\\*?\[\]{}])", r"\\\1", f"file://{directory}/pairs.parquet")
        pairs = spark.read.schema("user int, item int, rating float").parquet(escaped_path)
        pairs.first()
        stage = "fit"
        spark.sparkContext.setCheckpointDir(f"file://{directory}/checkpoints")
        model = ALS(**job_config["als"], checkpointInterval=_EPOCHS_PER_CHECKPOINT).fit(pairs)
        model.userFactors.write.parquet(f"file://{directory}/users")
        model.itemFactors.write.parquet(f"file://{directory}/items")
        spark.stop()
    except Exception as error:
        message = str(error)
        is_path_error = stage == "fit" and re.search("FILE_NOT_EXIST|Mkdirs failed", message)
        causes = re.findall(r"^(?:Caused by)?: (.+)", message, re.MULTILINE)
        cause = causes[-1] if causes else message.strip().partition("\n")[0]
        _exit_with_error(directory, "directory" if is_path_error else stage, cause)


def _exit_with_error(directory: Path, stage: str, cause: str) -> NoReturn:
    (directory / "failure.json").write_text(json.dumps([stage, cause[:_MAX_CAUSE_LENGTH]]))
    os._exit(1)


def _exit_with_parent(directory: Path) -> None:
    """Delete the directory and stop Spark when stdin closes, which happens if recsql is killed."""
    os.read(0, 1)
    shutil.rmtree(directory, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
