"""Thread parallelism. NUMBA_NUM_THREADS sets the thread count, and nested calls run serially."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba

from qnngp_pl.simulation.cost_constants import MIN_STEPS_PER_THREAD
from qnngp_pl.utils.progress import log_progress

_WORKER_PREFIX = "qnngp"
"""Name prefix of the worker threads, by which a nested call is detected."""


def get_thread_count() -> int:
    """Return the number of threads that the caller may use, which is 1 inside a worker thread."""
    if threading.current_thread().name.startswith(_WORKER_PREFIX):
        return 1
    return int(numba.config.NUMBA_NUM_THREADS)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], progress_label: str = ""
) -> list[Result]:
    """Return ``function(item)`` for each of ``items``, in order, computed on the available threads.

    Progress is logged under ``progress_label`` unless it is empty.
    """
    iterate: Callable[[Sequence], Iterator] = partial(log_progress, name=progress_label) if progress_label else iter
    if min(get_thread_count(), len(items)) < 2:
        return [function(item) for item in iterate(items)]
    with ThreadPoolExecutor(get_thread_count(), _WORKER_PREFIX) as pool:
        futures = [pool.submit(function, item) for item in items]
        try:
            return [future.result() for future in iterate(futures)]
        finally:
            pool.shutdown(cancel_futures=True)


def run_in_parallel(item_count: int, steps_per_item: float, run_range: Callable[[int, int], None]) -> None:
    """Call ``run_range(start, stop)`` on ranges that cover ``item_count`` items of ``steps_per_item`` steps."""
    max_useful_threads = item_count * steps_per_item // MIN_STEPS_PER_THREAD
    range_count = max(1, int(min(get_thread_count(), item_count, max_useful_threads)))

    def run_indexed_range(range_index: int) -> None:
        run_range(item_count * range_index // range_count, item_count * (range_index + 1) // range_count)

    parallel_map(run_indexed_range, range(range_count))
