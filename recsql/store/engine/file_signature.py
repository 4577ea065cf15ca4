"""Detects changes to the database file without opening it."""

from pathlib import Path


def get_file_signature(path: Path) -> tuple[tuple[int, ...], ...]:
    """Return the inode, size and modification times of `path` and its WAL.

    The inode is included because `erase` replaces the file.
    """
    return _stat_file(path), _stat_file(Path(f"{path.resolve()}.wal"))


def _stat_file(path: Path) -> tuple[int, ...]:
    try:
        file_stat = path.stat()
    except OSError:
        return ()
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
