"""Recovers the database file from an interrupted checkpoint.

A DuckDB checkpoint overwrites the metadata blocks in place, and then switches headers. If the
process is killed during one of those writes, the block is torn: its checksum is wrong and the file
no longer opens. A writer therefore first copies the blocks and the headers to a journal next to the
file. Until a new header is written, those copies and the WAL restore the complete database.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from io import FileIO
from operator import xor
from pathlib import Path

import duckdb

from recsql.common.atomic_files import sync_directory
from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.store.engine import file_locks

_HEADER_SIZE = 4096
_HEADER_OFFSETS = (_HEADER_SIZE, 2 * _HEADER_SIZE)
_FIRST_BLOCK_OFFSET = 3 * _HEADER_SIZE
# In a header, the checkpoint counter follows the 8-byte checksum.
_CHECKPOINT_COUNT_SLICE = slice(8, 16)
# The constants of DuckDB's block checksum.
_CHECKSUM_SEED = 5381
_CHECKSUM_MULTIPLIER = 0xBF58476D1CE4E5B9
# Precedes each block in the journal: its offset in the database file, and its size.
_ENTRY_HEADER = struct.Struct("<QQ")
_METADATA_BLOCKS_QUERY = """
    select block_id, block_size from pragma_metadata_info(), pragma_database_size()
    where database_name = current_database()
"""

BlocksByOffset = dict[int, bytes]


def get_journal_path(path: Path) -> Path:
    return Path(f"{path.resolve()}.journal")


def get_damaged_path(path: Path) -> Path:
    """Return the path of the backup, in journal format, of blocks that recovery overwrites."""
    return Path(f"{path.resolve()}.damaged")


def has_wal(path: Path) -> bool:
    return Path(f"{path.resolve()}.wal").exists()


def read_checkpoint_count(path: Path) -> int:
    """Return the number of checkpoints since the database at `path` was created."""
    with FileIO(path) as file:
        headers = _read_headers(file).values()
    return max(int.from_bytes(header[_CHECKPOINT_COUNT_SLICE], "little") for header in headers)


class Journal:
    """The journal of a write connection. Close it last, since that releases the file lock."""

    def __init__(self, path: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self._path = path
        self._connection = connection
        self._saved_headers: BlocksByOffset = {}
        self._file: FileIO | None = None
        # On Windows, a file that DuckDB has open for writing can't be opened again.
        with suppress(PermissionError):
            self._file = FileIO(path)

    def save_blocks(self) -> None:
        """Write the headers and metadata blocks to the journal, unless it is up to date."""
        if self._file is None:
            return
        headers = _read_headers(self._file)
        if headers == self._saved_headers:
            return
        rows = self._connection.execute(_METADATA_BLOCKS_QUERY).fetchall()
        sizes_by_offset = {_FIRST_BLOCK_OFFSET + block_id * size: size for block_id, size in rows}
        blocks = _read_blocks(self._file, sizes_by_offset)
        journal_path = get_journal_path(self._path)
        journal_path.unlink(missing_ok=True)
        _append_blocks(journal_path, headers | blocks, self._path)
        self._saved_headers = headers

    def remove_file(self) -> None:
        """Delete the journal, unless closing the database will still trigger a checkpoint."""
        if not has_wal(self._path):
            get_journal_path(self._path).unlink(missing_ok=True)

    def close(self) -> None:
        if self._file:
            self._file.close()


def recover_file(path: Path) -> bool:
    """Restore torn blocks of `path` from the journal, and return whether there were any."""
    if not get_journal_path(path).exists() or file_locks.find_open_descriptors(path):
        return False
    with FileIO(path) as file:
        if not _find_blocks_to_restore(file, path):
            return False
    try:
        file = FileIO(path, "r+")
    except OSError as error:
        raise RecsqlError(
            f"A write to {path} was interrupted, and repairing the file needs write permission."
        ) from error
    with file:
        file_locks.lock_for_writing(file)
        # Without the lock, a write in progress may have looked like a torn one.
        saved_blocks = _find_blocks_to_restore(file, path)
        if not saved_blocks:
            return False
        torn_blocks = _read_blocks(file, _get_block_sizes(saved_blocks))
        _append_blocks(get_damaged_path(path), torn_blocks, path)
        for offset, block in saved_blocks.items():
            file.seek(offset)
            file.write(block)
        os.fsync(file.fileno())
    log_warning(
        f"A write to {path.name} was interrupted, and the file is now repaired. That step is "
        "either fully committed or rolled back. The corrupt blocks are saved in "
        f"{get_damaged_path(path).name}."
    )
    return True


def _find_blocks_to_restore(file: FileIO, path: Path) -> BlocksByOffset:
    """Return the journal's copies of the torn blocks, or nothing if the journal is stale."""
    saved_blocks = {
        offset: block
        for offset, block in _read_entries(get_journal_path(path))
        if _has_valid_checksum(block)
    }
    if not saved_blocks.keys() >= set(_HEADER_OFFSETS):
        return {}
    current_blocks = _read_blocks(file, _get_block_sizes(saved_blocks))
    changed_offsets = {
        offset for offset, block in saved_blocks.items() if current_blocks[offset] != block
    }
    torn_offsets = {
        offset for offset in changed_offsets if not _has_valid_checksum(current_blocks[offset])
    }
    changed_headers = changed_offsets.intersection(_HEADER_OFFSETS)
    # A completed checkpoint removes the WAL. Restoring the old header would then lose data.
    is_header_torn = len(changed_headers) == 1 and changed_headers <= torn_offsets and has_wal(path)
    if changed_headers and not is_header_torn:
        return {}
    return {offset: saved_blocks[offset] for offset in torn_offsets}


def _has_valid_checksum(block: bytes) -> bool:
    """Return whether `block` starts with DuckDB's checksum of its other 64-bit words."""
    checksum, *words = struct.unpack_from(f"<{len(block) // 8}Q", block) or [0]
    word_hashes = (word * _CHECKSUM_MULTIPLIER for word in words)
    return checksum == reduce(xor, word_hashes, _CHECKSUM_SEED) % 2**64


def _get_block_sizes(blocks: BlocksByOffset) -> dict[int, int]:
    return {offset: len(block) for offset, block in blocks.items()}


def _read_headers(file: FileIO) -> BlocksByOffset:
    return _read_blocks(file, dict.fromkeys(_HEADER_OFFSETS, _HEADER_SIZE))


def _read_blocks(file: FileIO, sizes_by_offset: dict[int, int]) -> BlocksByOffset:
    blocks = {}
    for offset, size in sizes_by_offset.items():
        file.seek(offset)
        blocks[offset] = file.read(size)
    return blocks


def _append_blocks(target: Path, blocks: BlocksByOffset, database: Path) -> None:
    """Append `blocks` to `target`. It gets the mode of `database`, as blocks may contain ids."""
    target.touch(database.stat().st_mode & 0o666)
    with target.open("ab") as file:
        for offset, block in blocks.items():
            file.write(_ENTRY_HEADER.pack(offset, len(block)) + block)
        file.flush()
        os.fsync(file.fileno())
    sync_directory(target.parent)


def _read_entries(journal_path: Path) -> Iterator[tuple[int, bytes]]:
    # The writer may just have finished and removed the journal.
    with suppress(FileNotFoundError), journal_path.open("rb") as file:
        while len(entry_header := file.read(_ENTRY_HEADER.size)) == _ENTRY_HEADER.size:
            offset, size = _ENTRY_HEADER.unpack(entry_header)
            yield offset, file.read(size)
