"""Shared support for numba kernels: compiler options, threading, sorting and SIMD."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
