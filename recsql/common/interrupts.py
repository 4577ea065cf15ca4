"""Converts SIGINT, SIGTERM and SIGHUP to KeyboardInterrupt, but never during a commit.

Signals are deferred from the start of a commit until the next step begins. An interrupted command
has therefore either rolled back its current step or committed all of it.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from recsql.common.messages import log_warning

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
# Closing a terminal sends SIGHUP twice, and the second signal must not interrupt the cleanup.
_CLEANUP_SECONDS = 2


@dataclass
class _SignalHandler:
    is_deferring: bool = False
    has_pending_signal: bool = False
    interrupted_at: float | None = None
    cancel_callbacks: list[Callable[[], object]] = field(default_factory=list)

    def __call__(self, *_: object) -> None:
        if self.is_deferring:
            self.has_pending_signal = True
        elif not self._is_cleaning_up():
            self.interrupted_at = time.monotonic()
            for cancel in self.cancel_callbacks:
                cancel()
            raise KeyboardInterrupt

    def _is_cleaning_up(self) -> bool:
        if self.interrupted_at is None:
            return False
        return time.monotonic() <= self.interrupted_at + _CLEANUP_SECONDS


_handler: _SignalHandler | None = None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handle_signals(*, is_cli_command: bool = False) -> Iterator[None]:
    """Install the signal handler for the duration of the block.

    A signal that the application handles or ignores itself, as under nohup, keeps its handler.

    Args:
        is_cli_command: Handle all `STOP_SIGNALS`, not only those that already raise
            KeyboardInterrupt. A signal that is still pending when the command ends is dropped.
    """
    global _handler
    if _handler or not _is_main_thread():
        yield
        return
    default_handlers: list[object] = [signal.default_int_handler]
    if is_cli_command:
        default_handlers.append(signal.SIG_DFL)
    previous_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in STOP_SIGNALS
        if signal.getsignal(signal_number) in default_handlers
    }
    handler = _SignalHandler()
    _handler = handler
    try:
        for signal_number in previous_handlers:
            signal.signal(signal_number, handler)
        yield
        if not is_cli_command:
            resume_signals()
    except Exception:
        # DuckDB and numba wrap a KeyboardInterrupt in their own exception types.
        if handler.interrupted_at is None:
            raise
        raise KeyboardInterrupt from None
    finally:
        _handler = None
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)


@contextmanager
def cancel_on_signal(cancel: Callable[[], object]) -> Iterator[None]:
    """Call `cancel` on a signal, since KeyboardInterrupt does not stop DuckDB's threads."""
    with handle_signals():
        callbacks = _handler.cancel_callbacks if _handler and _is_main_thread() else []
        callbacks.append(cancel)
        try:
            yield
        finally:
            callbacks.remove(cancel)


def defer_signals() -> None:
    """Defer signals until `resume_signals` is called. Call this just before a commit."""
    if _handler and _is_main_thread():
        _handler.is_deferring = True


def resume_signals() -> None:
    """Stop deferring signals, and raise KeyboardInterrupt if one is pending."""
    if _handler and _handler.is_deferring and _is_main_thread():
        _handler.is_deferring = False
        if _handler.has_pending_signal:
            _handler.has_pending_signal = False
            log_warning("Stopping. The last completed step is saved.")
            _handler()
