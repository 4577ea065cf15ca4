"""Writes files atomically, so that a crash or power failure never leaves a partial file."""

import glob
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from recsql.common import interrupts

if sys.platform != "win32":
    import fcntl

# Each temporary directory has this file. It is locked as long as the owning process is alive.
_LOCK_NAME = ".recsql-lock"
_TOKEN_LENGTH = 8
_TOKEN_PATTERN = "[a-z0-9_]" * _TOKEN_LENGTH


@contextmanager
def replace_atomically(target: Path, database: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename that file to `target` if the block succeeds."""
    with create_temp_directory(target, database) as directory:
        temp_path = directory / target.name
        yield temp_path
        sync_file(temp_path)
        if target.exists():
            temp_path.chmod(target.stat().st_mode)
        interrupts.defer_signals()
        temp_path.replace(target)
        sync_directory(target.parent)


@contextmanager
def create_temp_directory(target: Path, database: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory next to `target`, for data from `database`.

    A marker file next to `database` records `target`, so that `remove_abandoned_drafts` can find
    the directory if the process is killed.
    """
    remove_temp_directories(target)
    token = secrets.token_hex(_TOKEN_LENGTH // 2)
    directory = target.with_name(f".{target.name}.{token}")
    marker_path = Path(f"{database.resolve()}.draft-{token}")
    with ExitStack() as stack:
        stack.callback(_remove_marker, marker_path)
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        create_private_directory(directory)
        stack.enter_context(_hold_lock(directory / _LOCK_NAME))
        # A reader may have no write permission on the directory of `database`.
        with suppress(OSError):
            marker_path.write_bytes(os.fsencode(target))
        yield directory


def create_private_directory(directory: Path) -> None:
    # On Windows, mkdir(mode=0o700) sets an owner-only ACL, which a file keeps when it is moved
    # out. chmod preserves the inherited ACL.
    directory.mkdir()
    with suppress(PermissionError):
        directory.chmod(directory.stat().st_mode & ~(stat.S_IRWXG | stat.S_IRWXO))


def remove_abandoned_drafts(database: Path, targets: list[Path]) -> list[Path]:
    """Delete the temporary directories that killed processes left for `database` and `targets`.

    Return the directories that remain, because they are in use or can't be deleted.
    """
    database = database.resolve()
    remaining_directories = set()
    marker_pattern = f"{glob.escape(database.name)}.draft-{_TOKEN_PATTERN}"
    for marker_path in database.parent.glob(marker_pattern):
        with suppress(FileNotFoundError):
            target = Path(os.fsdecode(marker_path.read_bytes()))
            target_directories = remove_temp_directories(target)
            remaining_directories.update(target_directories)
            if not target_directories:
                _remove_marker(marker_path)
    for target in (database, *targets):
        remaining_directories.update(remove_temp_directories(target))
    return sorted(remaining_directories)


def remove_temp_directories(target: Path) -> list[Path]:
    """Delete the abandoned temporary directories of `target`, and return those that remain."""
    remaining_directories = []
    for directory in target.parent.glob(f".{glob.escape(target.name)}.{_TOKEN_PATTERN}"):
        try:
            if _is_temp_directory(directory, target):
                _require_unlocked(directory / _LOCK_NAME)
                shutil.rmtree(directory)
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError:
            remaining_directories.append(directory)
    return remaining_directories


def _is_temp_directory(directory: Path, target: Path) -> bool:
    """Return whether recsql created `directory`, as opposed to a user who chose a similar name."""
    names = {path.name for path in directory.iterdir()}
    if _LOCK_NAME in names:
        return True
    # Earlier releases wrote no lock file.
    return bool(names) and all(name == "whole" or target.name in name for name in names)


@contextmanager
def _hold_lock(lock_path: Path) -> Iterator[None]:
    # The file is renamed to `lock_path` only once it is locked. On Windows, an open file is locked.
    initial_path = lock_path if sys.platform == "win32" else lock_path.with_name("_")
    with initial_path.open("wb") as file:
        _acquire_lock(file.fileno())
        if initial_path != lock_path:
            initial_path.rename(lock_path)
        yield


def _require_unlocked(lock_path: Path) -> None:
    """Raise OSError if a running process holds `lock_path`."""
    with suppress(FileNotFoundError):
        with lock_path.open("r+b") as file:
            _acquire_lock(file.fileno())
        # Windows refuses to delete a file that is open.
        lock_path.unlink()


def _acquire_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        return
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        # An export may go to a file system that has no locks.
        return


def _remove_marker(marker_path: Path) -> None:
    with suppress(OSError):
        marker_path.unlink()


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, if the operating system supports it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
