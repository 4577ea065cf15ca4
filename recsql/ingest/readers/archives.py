"""Extracts gzip files and zip members into a temporary directory, with a size limit."""

import gzip
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from recsql.common.errors import InputError

MAX_UNCOMPRESSED_BYTES = 64 * 10**9
# Ratings compress about 5 to 1. A far higher ratio means a corrupt archive or a zip bomb.
MAX_COMPRESSION_RATIO = 200
# Output up to this size is accepted at any compression ratio.
_RATIO_EXEMPT_BYTES = 100 * 10**6
_CHUNK_BYTES = 2**22
_ZIP_ENCRYPTED_FLAG = 1


def _check_size(name: str, uncompressed_bytes: int, compressed_bytes: int) -> None:
    ratio_limit = max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)
    if uncompressed_bytes > min(MAX_UNCOMPRESSED_BYTES, ratio_limit):
        raise InputError(
            f"{name} decompresses to more than the limit of 64 GB or {MAX_COMPRESSION_RATIO} "
            "times its compressed size. If the archive is valid, extract it and pass the "
            "extracted file."
        )


def check_zip_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    _check_size(path.name, uncompressed_bytes, path.stat().st_size)


def _create_output_path(temp_directory: Path, member_name: str) -> Path:
    """Return a path in `temp_directory`. Only the base name is used, to prevent path traversal."""
    base_name = Path(PurePosixPath(member_name).name).name
    return Path(tempfile.mkdtemp(dir=temp_directory)) / base_name


def list_members(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [member.filename for member in archive.infolist() if not member.is_dir()]


def extract_member(path: Path, member_name: str, temp_directory: Path) -> Path:
    output_path = _create_output_path(temp_directory, member_name)
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(member_name)
        if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise InputError(f"{path.name} is password-protected. Extract it first.")
        # zipfile stops at the declared size, so that size can be trusted.
        _check_size(path.name, member.file_size, min(member.compress_size, path.stat().st_size))
        with archive.open(member) as input_file, output_path.open("wb") as output_file:
            shutil.copyfileobj(input_file, output_file, _CHUNK_BYTES)
    return output_path


def decompress_gzip(path: Path, temp_directory: Path) -> Path:
    output_name = path.stem if path.suffix.lower() == ".gz" else path.name
    output_path = _create_output_path(temp_directory, output_name)
    with (
        path.open("rb") as compressed_file,
        gzip.open(compressed_file) as input_file,
        output_path.open("wb") as output_file,
    ):
        while chunk := input_file.read(_CHUNK_BYTES):
            output_file.write(chunk)
            _check_size(path.name, output_file.tell(), compressed_file.tell())
    return output_path
