"""Reports the progress of long steps to the display, if one is set."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from recsql.common import interrupts

Advance = Callable[[int], object]
ProgressDisplay = Callable[[str, int | None], AbstractContextManager[Advance]]

_display: ProgressDisplay | None = None


def set_display(display: ProgressDisplay | None) -> None:
    global _display
    _display = display


def track_progress(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Return a context manager for a long step, which yields a callback for completed work.

    Args:
        label: The text to display.
        total: The number of work units, or None if it is unknown.
    """
    interrupts.resume_signals()
    return nullcontext(lambda _: None) if _display is None else _display(label, total)
