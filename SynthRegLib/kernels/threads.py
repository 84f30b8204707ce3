"""Parallel execution of kernels on a thread pool.

Kernels that release the GIL and run on Python threads compile several times faster than numba's parallel loops. They
are also safe to call from two threads, with any numba threading layer.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise

import numba
from threadpoolctl import ThreadpoolController

# The minimum per-voxel operation count for a thread. Below it, waking a thread costs more time than it saves.
_MIN_OPERATIONS_PER_THREAD = 40_000


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. A forked child inherits no threads, so each process needs a separate pool."""
    return ThreadPoolExecutor(thread_name_prefix="synthreg")


def get_thread_count() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. After each small matrix product, its threads would busy-wait on the kernels' cores."""
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield


def run_concurrently[T](first: Callable[[], T], second: Callable[[], T]) -> tuple[T, T]:
    """Return the results of `first` and `second`, run concurrently. Use it for mostly single-threaded tasks."""
    if get_thread_count() == 1:
        return first(), second()
    # Use a separate executor, because both tasks wait on the kernel thread pool.
    with ThreadPoolExecutor(1) as executor:
        second_future = executor.submit(second)
        return first(), second_future.result()


def parallel_for(kernel: Callable[..., None], count: int, *arguments: object, operation_count: int) -> None:
    """Call `kernel(start, stop, *arguments)` in parallel on ranges that partition `range(count)`.

    `operation_count` estimates the per-voxel operations, and limits the thread count. Each index must write to
    separate outputs, so that the result is independent of the thread count (`NUMBA_NUM_THREADS`).
    """
    range_count = min(get_thread_count(), count, operation_count // _MIN_OPERATIONS_PER_THREAD) or 1
    first_range, *other_ranges = pairwise(count * range_index // range_count for range_index in range(range_count + 1))
    futures = [_get_thread_pool(os.getpid()).submit(kernel, *index_range, *arguments) for index_range in other_ranges]
    try:
        kernel(*first_range, *arguments)
    finally:
        wait(futures)
    for future in futures:
        future.result()
