"""Decorators that compile kernels with numba, cache them on disk and report progress."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, cast

import numba
from numba.core import event

from recsql.common.progress import track_progress
from recsql.kernels.cache import KernelCache

# Reassociation lets sums use SIMD instructions. NaN and infinity keep their IEEE semantics, so
# that a diverging fit is detected.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_JIT_OPTIONS = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}
_HELPER_OPTIONS = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    **_JIT_OPTIONS,
}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call from Python, and cache the machine code on disk."""
    dispatcher = numba.njit(**_JIT_OPTIONS)(function)
    # If neither the package directory nor the user's cache directory is writable, do not cache.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call and that allocates no memory."""
    return cast(Function, numba.njit(forceinline=False, **_HELPER_OPTIONS)(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as `compile_helper` does, and inline it into its callers."""
    return cast(Function, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


class _CompileProgressListener(event.Listener):  # type: ignore[misc]
    """Shows a progress message while numba compiles a recsql kernel."""

    def __init__(self) -> None:
        self._nesting_depth = 0
        self._exit_stack = ExitStack()

    def on_start(self, start_event: Any) -> None:
        self._nesting_depth += 1
        function = start_event.data["dispatcher"].py_func
        if self._nesting_depth == 1 and (function.__module__ or "").startswith("recsql."):
            self._exit_stack.enter_context(track_progress("Compiling kernels (first use only)"))

    def on_end(self, _end_event: Any) -> None:
        self._nesting_depth -= 1
        if self._nesting_depth == 0:
            self._exit_stack.close()


event.register("numba:compile", _CompileProgressListener())
