"""Creates a split, with a split method or from test files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from recsql.common.errors import OptionError
from recsql.common.progress import track_progress
from recsql.ingest.options import TEST_FILE_OPTIONS, ReadOptions
from recsql.splitting import split_writer
from recsql.splitting.methods import SplitOptions
from recsql.splitting.split_writer import SplitPlan
from recsql.store import event_log
from recsql.store.database_file import DatabaseFile
from recsql.store.splits import Split
lazy from recsql.splitting import test_file_reader


def split_events(
    file: DatabaseFile,
    name: str | None,
    options: dict[str, Any],
    test_files: Sequence[Any],
    is_filtered: bool | None,
) -> list[Split]:
    """Create a split, make it current, and return its folds.

    Args:
        options: The fields of SplitOptions, and the read options for `test_files`.
        test_files: Sources that list the test events, one per fold.
        is_filtered: Whether to use only the items in both partitions. None selects the default.
    """
    read_arguments = {key: value for key, value in options.items() if key in TEST_FILE_OPTIONS}
    split_arguments = {key: value for key, value in options.items() if key not in read_arguments}
    split_options = SplitOptions(**split_arguments)
    if test_files and split_options.get_overrides():
        raise OptionError("`test_file` lists the test set, so it takes no method or fraction.")
    if any(read_arguments.values()) and not test_files:
        raise OptionError("Options for reading a file need `test_file`.")
    plan = SplitPlan(name, split_options, is_filtered)
    with file.write() as session, track_progress("Splitting"):
        if test_files:
            read_options = ReadOptions(**read_arguments)
            is_implicit = event_log.load_event_log(session).is_implicit
            staged_files = [
                test_file_reader.read_test_file(session, source, read_options, is_implicit)
                for source in test_files
            ]
            plan = replace(plan, test_files=staged_files)
        with session.transaction():
            return split_writer.create_split(session, plan)
