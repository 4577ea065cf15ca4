"""Parallel execution. Tasks depend only on the data, so the thread count never changes a result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from importlib import import_module
from itertools import pairwise

import numpy as np
from threadpoolctl import ThreadpoolController

from recsql.kernels import Array

_thread_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("thread_pool", default=None)
_thread_count: ContextVar[int] = ContextVar("thread_count", default=1)
# True inside a job of `run_jobs_concurrently`.
_is_pool_shared: ContextVar[bool] = ContextVar("is_pool_shared", default=False)


@cache
def _get_blas_controller() -> ThreadpoolController:
    """Return a controller of NumPy's and SciPy's BLAS libraries. Cached: the lookup is slow."""
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def use_thread_pool(thread_count: int) -> Iterator[None]:
    """Give `map_parallel` a pool of `thread_count` threads, and limit BLAS to one thread."""
    if _is_pool_shared.get():
        yield
        return
    pool = ThreadPoolExecutor(thread_count)
    pool_token = _thread_pool.set(pool if thread_count > 1 else None)
    count_token = _thread_count.set(thread_count)
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _thread_pool.reset(pool_token)
        _thread_count.reset(count_token)
        pool.shutdown(cancel_futures=True)


def enable_blas_threads() -> AbstractContextManager[object]:
    """Let BLAS use all threads, for one large operation outside `map_parallel`."""
    thread_count = 1 if _is_pool_shared.get() else _thread_count.get()
    limiter: AbstractContextManager[object] = _get_blas_controller().limit(limits=thread_count)
    return limiter


def map_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> list[Result]:
    """Apply `function` to `tasks` on the current thread pool. Return the results in order."""
    pool = _thread_pool.get()
    tasks = list(tasks)
    if pool is None or len(tasks) <= 1:
        return list(map(function, tasks))
    return list(pool.map(function, tasks))


def run_jobs_concurrently[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    """Run long jobs concurrently, starting with the last task. Return the results in order.

    The jobs share the thread pool, so that one job uses the threads that another leaves idle.
    """
    if _thread_count.get() == 1 or len(tasks) <= 1:
        return list(map(function, tasks))
    job_context = copy_context()
    job_context.run(_is_pool_shared.set, True)
    executor = ThreadPoolExecutor(_thread_count.get())
    try:
        futures = [
            executor.submit(job_context.copy().run, function, task) for task in reversed(tasks)
        ]
        return [future.result() for future in reversed(futures)]
    finally:
        # After an error or Ctrl-C the thread pool shuts down, which stops a job at its next task.
        executor.shutdown(wait=False, cancel_futures=True)


def map_prefetched[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """Yield `function(task)` for each task, computing the next result in a background thread."""
    pool = _thread_pool.get()
    tasks = list(tasks)
    if pool is None or len(tasks) <= 1:
        yield from map(function, tasks)
        return
    result = function(tasks[0])
    for task in tasks[1:]:
        future = pool.submit(function, task)
        yield result
        result = future.result()
    yield result


def split_range(length: int, batch_size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `batch_size` elements."""
    return [slice(start, min(start + batch_size, length)) for start in range(0, length, batch_size)]


def split_csr_rows(starts: Array, batch_size: int) -> list[slice]:
    """Split the rows of a CSR matrix into slices with about `batch_size` entries each."""
    row_count = len(starts) - 1
    entry_count = starts[-1]
    if entry_count <= batch_size:
        return [slice(0, row_count)] if row_count else []
    split_points = np.searchsorted(starts, np.arange(batch_size, entry_count, batch_size))
    boundaries = np.unique([0, *split_points, row_count]).tolist()
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
