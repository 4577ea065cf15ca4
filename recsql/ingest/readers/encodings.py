"""Detects the encoding of a text file."""

import codecs
import re
from pathlib import Path

import chardet

from recsql.common.errors import InputError

# The "surrogateescape" error handler maps each undecodable byte to one of these code points.
UNDECODABLE_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
_CHUNK_BYTES = 2**23
_SAMPLE_BYTES = 100_000
_NUL_SEARCH_BYTES = 100


def detect_encoding(path: Path) -> str:
    sample = _sample_lines(path)
    if _is_mostly_utf8(sample):
        return "utf-8"
    encoding_era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(sample, encoding_era=encoding_era, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError(
            f"{path.name} is not text. If it is, specify its encoding with `encoding`."
        )
    return encoding


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "ascii")


def _sample_lines(path: Path) -> bytes:
    """Return the first line and the non-ASCII lines, so that chardet sees even a rare accent."""
    with path.open("rb") as file:
        prefix = file.read(_SAMPLE_BYTES)
        if b"\0" in prefix[:_NUL_SEARCH_BYTES]:
            return prefix  # UTF-16 can't be split into lines before it is decoded.
        file.seek(0)
        sample = file.readline(_SAMPLE_BYTES // 2)
        while len(sample) < _SAMPLE_BYTES and (chunk := file.read(_CHUNK_BYTES)):
            chunk += file.readline(_CHUNK_BYTES)
            if not chunk.isascii():
                lines = chunk.splitlines(keepends=True)
                sample += b"".join(line for line in lines if not line.isascii())
    return sample


def _is_mostly_utf8(sample: bytes) -> bool:
    """Return whether `sample` is UTF-8 except for a few invalid bytes, which mislead chardet."""
    if b"\0" in sample[:_NUL_SEARCH_BYTES]:
        return False
    text = sample.decode("utf-8", "surrogateescape")
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    return 2 * len(UNDECODABLE_BYTE_PATTERN.findall(text)) <= non_ascii_count
