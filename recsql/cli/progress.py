"""Shows progress on stderr: bars on a terminal or in Jupyter, plain lines elsewhere."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

from recsql.common import progress
from recsql.common.messages import escape_control_characters
from recsql.common.progress import Advance

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
_INDETERMINATE_FORMAT = "{desc}… {elapsed}"
_MAX_BAR_WIDTH = 72
# A step that finishes within the delay shows no progress.
_BAR_DELAY_SECONDS = 0.4
_BAR_INTERVAL_SECONDS = 0.2
_LINE_DELAY_SECONDS = 3
_LINE_INTERVAL_SECONDS = 10


def show_progress(shown: bool = True) -> None:
    """Enable or disable the progress display of long-running steps.

    Args:
        shown: Whether to display progress on stderr from now on.
    """
    progress.set_display(_display_progress if shown else None)


def print_message(text: str) -> None:
    """Print `text` on stderr without corrupting a progress bar."""
    tqdm.write(text, file=sys.stderr)


@contextmanager
def _display_progress(label: str, total: int | None) -> Iterator[Advance]:
    """Display a step's progress, and yield a callback that adds to its completed count."""
    completed_count = 0
    finished_event = threading.Event()

    def add_progress(amount: int) -> None:
        nonlocal completed_count
        completed_count += amount

    def draw_bar() -> None:
        if finished_event.wait(_BAR_DELAY_SECONDS):
            return
        # Without an explicit size, tqdm draws nothing on a terminal that reports none.
        width, height = shutil.get_terminal_size()
        with tqdm(
            desc=escape_control_characters(label),
            total=total,
            initial=completed_count,
            bar_format=_BAR_FORMAT if total else _INDETERMINATE_FORMAT,
            leave=False,
            ncols=min(width - 1, _MAX_BAR_WIDTH),
            nrows=height,
        ) as progress_bar:
            while not finished_event.wait(_BAR_INTERVAL_SECONDS):
                progress_bar.n = min(completed_count, total or 0)
                progress_bar.refresh()

    def print_lines() -> None:
        start_time = time.monotonic()
        timeout = _LINE_DELAY_SECONDS
        while not finished_event.wait(timeout):
            percentage = f"{completed_count / total:.0%} after " if total else ""
            elapsed_seconds = time.monotonic() - start_time
            print_message(
                f"{escape_control_characters(label)}: {percentage}{elapsed_seconds:.0f} s"
            )
            timeout = _LINE_INTERVAL_SECONDS

    # A separate thread updates the display while DuckDB or a kernel blocks this one.
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    thread = threading.Thread(target=draw_bar if is_interactive else print_lines, daemon=True)
    thread.start()
    try:
        yield add_progress
    finally:
        finished_event.set()
        thread.join()
