"""Exceptions that a user can act on. The CLI prints their message without a traceback."""


class RecsqlError(Exception):
    """An error that the caller can fix. The message says how."""


class InputError(RecsqlError):
    """A source can't be read, or its format is ambiguous."""


class OptionError(RecsqlError, ValueError):
    """An option has an invalid value."""


class BusyError(RecsqlError):
    """Another connection holds the lock on the database file."""


class BrokenFilterError(RecsqlError):
    """A named filter that was valid at startup no longer matches the database schema."""


class SpoolError(RecsqlError):
    """The spool is full, or can't be read or written."""


class RefreshCheckError(RecsqlError):
    """A refresh failed its checks, so the previous runs stay deployed."""


class DivergedError(RecsqlError):
    """Training produced NaN or infinite values."""


class TooLargeError(RecsqlError):
    """A model or its training data would exceed the memory limit."""
