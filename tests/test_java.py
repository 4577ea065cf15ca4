"""An unsupported Java version is rejected before Spark starts."""

import os
from pathlib import Path

import pytest

import recsql
from recsql.training.spark.cluster import Cluster

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Spark needs Linux or macOS")


@pytest.mark.parametrize(
    ("pyspark_version", "java_version", "expected_error"),
    [
        ("4.0.1", "25.0.1", "pyspark 4.0.1 does not run on Java 25.*17 or 21.*upgrade pyspark"),
        ("4.3.0", "1.8.0_402", "does not run on Java 8,"),
        ("4.0.1", "21.0.4", None),
        ("4.3.0", "25", None),
    ],
)
def test_java_version_must_be_supported_by_pyspark(
    tmp_path, monkeypatch, pyspark_version, java_version, expected_error
):
    files = {
        "bin/java": f"#!/bin/sh\necho 'openjdk version \"{java_version}\" 2025-10-21' >&2\n",
        "pyspark/__init__.py": "",
        f"pyspark-{pyspark_version}.dist-info/METADATA": (
            f"Name: pyspark\nVersion: {pyspark_version}\n"
        ),
    }
    for name, text in files.items():
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    Path("bin/java").chmod(0o700)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if expected_error:
        with pytest.raises(recsql.RecsqlError, match=expected_error):
            Cluster.from_options("local[1]", None, tmp_path, 1)
    else:
        assert Cluster.from_options("local[1]", None, tmp_path, 1).is_local
