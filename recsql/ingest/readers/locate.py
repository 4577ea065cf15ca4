"""Resolves a file, directory, archive or dataset name to uncompressed regular files."""

import re
import shutil
from pathlib import Path, PurePosixPath

from recsql.common import urls
from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.ingest.readers import archives, download

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DATA_SUFFIX_PATTERN = r"\.(csv|tsv|txt|dat|data|parquet|xlsx|jsonl|ndjson|json)(\.gz)?"
# In order of precedence: the first pattern that matches any file is used.
_RATINGS_FILE_PATTERNS = (
    rf"ratings{_DATA_SUFFIX_PATTERN}|u\.data",
    rf".*ratings?.*{_DATA_SUFFIX_PATTERN}",
    rf".*{_DATA_SUFFIX_PATTERN}",
)
_ITEM_FILE_PATTERN = rf"(movies|items|titles){_DATA_SUFFIX_PATTERN}|u\.item"
_IGNORED_FILE_PATTERN = re.compile(
    r"(.*/)?(__MACOSX/|\.[^./]|~\$|readme|licen[cs]e)", re.IGNORECASE
)
_MAX_LISTED_FILES = 10
_ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"


def find_source_files(source: str | Path, temp_directory: Path) -> tuple[Path, Path | None]:
    """Return the ratings file, and the item file if `source` is a directory or zip with one."""
    path = Path(source).expanduser()
    if str(source) in download.DATASET_NAMES and not path.exists():
        path = download.fetch_dataset(str(source))
    path = _copy_if_pipe(path, temp_directory)
    if not _is_container(path):
        return _decompress_if_gzip(path, temp_directory), None
    file_names = _list_data_files(path)
    item_names = _filter_names(file_names, _ITEM_FILE_PATTERN) if len(file_names) > 1 else []
    other_names = [name for name in file_names if name not in item_names]
    matches = (_filter_names(other_names, pattern) for pattern in _RATINGS_FILE_PATTERNS)
    ratings_names = next(filter(None, matches), other_names)
    if len(ratings_names) != 1:
        listing = ", ".join(ratings_names[:_MAX_LISTED_FILES]) or "no data file"
        raise InputError(f"{path} contains {listing}. Pass the path of the ratings file itself.")
    item_path = None
    if len(item_names) == 1:
        item_path = _extract_file(path, item_names[0], temp_directory)
    elif item_names:
        log_warning(
            f"Several files could be the item file: {', '.join(item_names)}. "
            "Choose one with `items`."
        )
    return _extract_file(path, ratings_names[0], temp_directory), item_path


def find_file(source: str | Path, temp_directory: Path) -> Path:
    """Return `source` uncompressed. For a directory or zip, return its item file or only file."""
    path = _copy_if_pipe(Path(source).expanduser(), temp_directory)
    if not _is_container(path):
        return _decompress_if_gzip(path, temp_directory)
    file_names = _list_data_files(path)
    file_names = _filter_names(file_names, _ITEM_FILE_PATTERN) or file_names
    if len(file_names) != 1:
        raise InputError(
            f"{path} contains {len(file_names)} files. Pass the path of the one to read."
        )
    return _extract_file(path, file_names[0], temp_directory)


def has_magic_bytes(path: Path, magic_bytes: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic_bytes)) == magic_bytes


def require_existing_path(path: Path) -> None:
    if urls.is_url(path):
        raise InputError(
            "A URL with a password is not a file path. A database can be the `source` of an "
            "ingest, with `table`, `query` or `items_query`."
        )
    if not path.exists():
        message = f"{path} does not exist."
        if str(path).startswith("ml"):
            message += f" The downloadable datasets are {', '.join(download.DATASET_NAMES)}."
        raise InputError(message)


def _copy_if_pipe(path: Path, temp_directory: Path) -> Path:
    require_existing_path(path)
    if not path.is_fifo():
        return path
    # A pipe can be read only once.
    copy_path = temp_directory / path.name
    with path.open("rb") as pipe, copy_path.open("wb") as output_file:
        shutil.copyfileobj(pipe, output_file)
    return copy_path


def _is_container(path: Path) -> bool:
    """Return whether `path` is a directory, or a zip file other than a workbook."""
    if path.is_dir():
        return True
    return path.suffix.lower() not in WORKBOOK_SUFFIXES and has_magic_bytes(path, _ZIP_MAGIC)


def _list_data_files(container: Path) -> list[str]:
    if container.is_dir():
        file_names = [path.name for path in container.iterdir() if path.is_file()]
    else:
        file_names = archives.list_members(container)
    return sorted(name for name in file_names if not _IGNORED_FILE_PATTERN.match(name))


def _filter_names(file_names: list[str], pattern: str) -> list[str]:
    return [name for name in file_names if re.fullmatch(pattern, PurePosixPath(name).name.lower())]


def _extract_file(container: Path, file_name: str, temp_directory: Path) -> Path:
    if container.is_dir():
        path = container / file_name
    else:
        path = archives.extract_member(container, file_name, temp_directory)
    return _decompress_if_gzip(path, temp_directory)


def _decompress_if_gzip(path: Path, temp_directory: Path) -> Path:
    if has_magic_bytes(path, _GZIP_MAGIC):
        return archives.decompress_gzip(path, temp_directory)
    return path
