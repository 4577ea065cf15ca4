"""Preserves POSIX locks on the database file in cases that DuckDB does not handle.

A POSIX lock belongs to the process, and closing any descriptor of the file releases it. A read by
recsql would therefore release the lock of a connection that the calling program has open.
"""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# DuckDB locks the whole file, so a lock on one byte past its end also excludes others.
_SENTINEL_OFFSET = 2**62


class LockConflictError(Exception):
    """Another process holds the file lock. The message identifies that process."""


def is_held_by_ancestor(conflict: LockConflictError) -> bool:
    """Return whether the lock holder is the parent process or, on Linux, any ancestor."""
    pid = os.getppid()
    while pid and f"(PID {pid})" not in str(conflict):
        try:
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        except OSError:
            return False
    return bool(pid)


def lock_for_writing(file: FileIO) -> None:
    """Acquire the same exclusive lock as DuckDB. Closing `file` releases it."""
    if sys.platform != "win32":
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            raise LockConflictError("another process") from None


def find_open_descriptors(path: Path) -> list[int]:
    """Return this process's open descriptors of `path`. On Windows the list is empty."""
    try:
        file_stat = path.stat()
        descriptors = [int(entry.name) for entry in Path("/dev/fd").iterdir()]
    except OSError:
        return []
    return [descriptor for descriptor in descriptors if _is_same_file(descriptor, file_stat)]


def _is_same_file(descriptor: int, file_stat: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), file_stat)
    except OSError:
        return False


@contextmanager
def preserve_lock(path: Path) -> Iterator[None]:
    """Preserve this process's locks on `path` while the block opens or closes a descriptor."""
    locked_descriptors = {
        descriptor: os.fstat(descriptor)
        for descriptor in find_open_descriptors(path)
        if _has_lock(descriptor)
    }
    for descriptor in locked_descriptors:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, _SENTINEL_OFFSET)
        _lock_sentinel_byte(
            descriptor, fcntl.F_WRLCK if _is_writable(descriptor) else fcntl.F_RDLCK
        )
    try:
        yield
    finally:
        for descriptor, file_stat in locked_descriptors.items():
            if not _is_same_file(descriptor, file_stat):
                continue
            lock_type = fcntl.LOCK_EX if _is_writable(descriptor) else fcntl.LOCK_SH
            with suppress(BlockingIOError):
                fcntl.lockf(descriptor, lock_type | fcntl.LOCK_NB, _SENTINEL_OFFSET)
            _lock_sentinel_byte(descriptor, fcntl.F_UNLCK)


def _has_lock(descriptor: int) -> bool:
    """Return whether `descriptor` holds a lock. Only Linux reports it, so elsewhere assume so."""
    try:
        return "lock:" in Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    except OSError:
        return sys.platform != "linux"


def _is_writable(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY


def _lock_sentinel_byte(descriptor: int, lock_type: int) -> None:
    """Set an open file description lock on the sentinel byte. This is a no-op except on Linux."""
    if sys.platform == "linux":
        with suppress(BlockingIOError):
            lock = struct.pack("hhqqi", lock_type, os.SEEK_SET, _SENTINEL_OFFSET, 1, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, lock)
