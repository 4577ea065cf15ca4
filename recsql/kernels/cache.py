"""A disk cache for kernels that detects changed dependencies and corrupted entries.

numba's cache is keyed by the kernel's source file only, and pip leaves it behind on an upgrade.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from numba.core import caching, serialize


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """A numba function cache that is keyed by a hash of all of the kernel's dependencies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_hash = _hash_dependencies(sys.modules[function.__module__])
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, source_hash
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            # Unpickling a corrupted file can raise any exception. None triggers a recompilation.
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)


class _ChecksummedCacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Cache files with a checksum, because corrupted machine code would still unpickle."""

    def _save_data(self, name: str, data: Any) -> None:
        payload = serialize.dumps(data)
        super()._save_data(name, (self._compute_checksum(payload), payload))

    def _load_data(self, name: str) -> Any:
        checksum, payload = super()._load_data(name)
        return pickle.loads(payload) if checksum == self._compute_checksum(payload) else None

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp + payload).digest()


def _hash_dependencies(module: ModuleType) -> bytes:
    """Hash all source files and constants that may be compiled into the kernels of `module`.

    Dependencies are found through `vars(module)`, so kernel modules must not use lazy imports.
    """
    package_name = module.__name__.partition(".")[0]
    hasher = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        hasher.update(_hash_file(path))
    dependencies = [module]
    for dependency in dependencies:
        hasher.update(_hash_file(Path(dependency.__file__ or "")))
        for name, value in vars(dependency).items():
            if isinstance(value, int | float):
                hasher.update(f"{name}={value}".encode())
                continue
            source_module = _find_source_module(value, package_name)
            if source_module and source_module not in dependencies:
                dependencies.append(source_module)
    return hasher.digest()


def _find_source_module(value: Any, package_name: str) -> ModuleType | None:
    """Return `value` if it is a module, or its defining module if it is a compiled function.

    Return None for any other value, and for a module outside `package_name`.
    """
    if type(value).__module__.startswith("numba."):
        value = sys.modules.get(value.__module__)
    if isinstance(value, ModuleType) and not hasattr(value, "__path__"):
        return value if value.__name__.partition(".")[0] == package_name else None
    return None


@cache
def _hash_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
