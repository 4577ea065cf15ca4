"""Downloads the MovieLens datasets by name into the user's cache directory."""

import logging
import os
import zipfile
import zlib
from pathlib import Path

lazy import pooch

from recsql.common.errors import InputError
from recsql.common.messages import log_warning
from recsql.common.progress import track_progress

DATASET_NAMES = ("ml-latest-small", "ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m")
BASE_URL = "https://files.grouplens.org/datasets/movielens"


def _is_valid_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error:
        return False


def fetch_dataset(name: str) -> Path:
    """Return the path of the dataset's zip file, downloading it unless a valid copy is cached."""
    cache_directory = Path(os.environ.get("RECSQL_CACHE") or pooch.os_cache("recsql"))
    zip_path = cache_directory / f"{name}.zip"
    if not _is_valid_zip(zip_path):
        url = f"{os.environ.get('RECSQL_MOVIELENS_URL', BASE_URL).rstrip('/')}/{zip_path.name}"
        log_warning(f"Downloading {url}")
        zip_path.unlink(missing_ok=True)
        pooch.get_logger().setLevel(logging.WARNING)
        try:
            with track_progress(f"Downloading {zip_path.name}"):
                pooch.retrieve(url, None, zip_path.name, cache_directory)
            # A response without Content-Length can be truncated without an error.
            if not _is_valid_zip(zip_path):
                raise ValueError("the zip file is corrupt")
        except (OSError, ValueError) as error:
            zip_path.unlink(missing_ok=True)
            raise InputError(
                f"The download of {url} failed: {error}. Try again, set RECSQL_MOVIELENS_URL to "
                "a mirror, or download the zip file manually and pass its path."
            ) from error
    log_warning(
        f"{name} is a GroupLens dataset. Its license is in the README inside {zip_path}, "
        "and at https://grouplens.org/datasets/movielens/"
    )
    return zip_path
