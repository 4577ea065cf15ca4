"""Parses the thread and memory limits, and divides the memory between DuckDB and the models."""

import os
import re
from dataclasses import dataclass
from functools import cache

import duckdb

from recsql.common.errors import OptionError

_UNIT_PREFIXES = "KMGT"
_MAX_THREADS = 1024
_MIN_MEMORY_BYTES = 100 * 10**6
# The memory of the interpreter and its libraries, without any data.
PROGRAM_BYTES = 300 * 10**6
# Applies even if the memory limit is below PROGRAM_BYTES.
_MIN_WORKING_BYTES = 150 * 10**6
# DuckDB spills to disk above this size, which leaves the remaining memory to the models.
_DEFAULT_DUCKDB_BYTES = 3 * 10**9


@dataclass(frozen=True)
class ResourceLimits:
    threads: int | None = None
    memory_bytes: int | None = None

    @classmethod
    def parse(cls, threads: int | None, memory_limit: str | None) -> ResourceLimits:
        if threads is not None and not 1 <= threads <= _MAX_THREADS:
            raise OptionError(f"`threads` must be between 1 and {_MAX_THREADS}, not {threads}.")
        memory_bytes = None if memory_limit is None else parse_size(memory_limit)
        if memory_bytes is not None and memory_bytes < _MIN_MEMORY_BYTES:
            raise OptionError(f"`memory_limit` must be at least 100MB, not {memory_limit}.")
        return cls(threads, memory_bytes)

    @property
    def thread_count(self) -> int:
        return self.threads or _count_usable_cores()

    def get_working_bytes(self, machine_bytes: int = _DEFAULT_DUCKDB_BYTES) -> int:
        """Return the memory limit minus `PROGRAM_BYTES`, or `machine_bytes` without a limit."""
        if self.memory_bytes is None:
            return machine_bytes
        return max(self.memory_bytes - PROGRAM_BYTES, min(self.memory_bytes, _MIN_WORKING_BYTES))

    def get_duckdb_bytes(self, machine_bytes: int) -> int:
        working_bytes = self.get_working_bytes(machine_bytes)
        if self.memory_bytes is None:
            return min(working_bytes, _DEFAULT_DUCKDB_BYTES)
        return max(working_bytes // 2, min(working_bytes, _MIN_WORKING_BYTES))


@cache
def _count_usable_cores() -> int:
    """Return the number of usable cores. DuckDB's default respects a container's CPU quota."""
    with duckdb.connect() as connection:
        [(core_count,)] = connection.execute("select current_setting('threads')").fetchall()
    if hasattr(os, "sched_getaffinity"):
        return min(int(core_count), len(os.sched_getaffinity(0)))
    return int(core_count)


def parse_size(text: str, option: str = "memory_limit") -> int:
    """Return a size such as "4GB" in bytes. `option` is the name for the error message."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B?", str(text).strip().upper())
    if not match:
        raise OptionError(f"`{option}` needs a size such as 4GB or 500MB, not {text!r}.")
    base: int = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** (_UNIT_PREFIXES.index(match[2]) + 1))


def format_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
