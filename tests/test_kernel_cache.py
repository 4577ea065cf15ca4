"""A cached kernel is used only while it is intact and its sources are unchanged."""

import importlib
import sys
from pathlib import Path

import pytest

from recsql.kernels import cache

HELPER_SOURCE = """
from recsql.kernels.compiler import compile_inline
@compile_inline
def add_offset(value):
    return value + {}
"""
KERNEL_SOURCE = """
from recsql.kernels.compiler import compile_kernel
from tiny.constants import SCALE
from tiny.helpers import add_offset
@compile_kernel
def compute_result(value):
    return SCALE * add_offset(value)
"""


@pytest.fixture
def kernel_runner(tmp_path, monkeypatch):
    """A function that reimports and calls the kernel, and returns its result and cache hits."""
    Path("tiny").mkdir()
    Path("tiny/kernels.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "compiled"))

    def call_kernel(offset=1, scale=1):
        Path("tiny/helpers.py").write_text(HELPER_SOURCE.format(offset))
        Path("tiny/constants.py").write_text(f"SCALE = {scale}")
        cache._hash_file.cache_clear()
        importlib.invalidate_caches()
        kernel = importlib.import_module("tiny.kernels").compute_result
        try:
            return kernel(1), kernel.stats.cache_hits.total()
        finally:
            for name in ("tiny", "tiny.kernels", "tiny.helpers", "tiny.constants"):
                del sys.modules[name]

    return call_kernel


def test_changed_dependency_invalidates_cache(kernel_runner):
    assert [
        kernel_runner(),
        kernel_runner(),
        kernel_runner(offset=2),
        kernel_runner(offset=2, scale=2),
    ] == [(2, 0), (2, 1), (3, 0), (6, 0)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corruption", ["emptied", "changed"])
def test_corrupted_cache_entry_is_recompiled(kernel_runner, suffix, corruption):
    kernel_runner()
    [entry] = Path("compiled").rglob(f"*.{suffix}")
    content = entry.read_bytes()
    midpoint = len(content) // 2
    entry.write_bytes(
        b""
        if corruption == "emptied"
        else content[:midpoint] + bytes(64) + content[midpoint + 64 :]
    )
    assert [kernel_runner(), kernel_runner()] == [(2, 0), (2, 1)]
