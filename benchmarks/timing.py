"""Time and memory measurement on a limited number of cores."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


def measure_seconds(function: Callable[[], object], repeat_count: int = 5, warm_up: bool = True) -> float:
    """Return the median wall time of ``repeat_count`` calls. With ``warm_up``, an untimed call comes first."""
    if warm_up:
        function()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


@contextmanager
def limit_cores(count: int) -> Iterator[None]:
    """Restrict every thread of this process, and its child processes, to ``count`` cores."""
    import numba  # imported lazily: the peer scripts import this module in an environment without it

    def set_affinity(cpu_ids: list[int]) -> None:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):  # the thread has exited since it was listed
                os.sched_setaffinity(int(thread.name), cpu_ids)

    available_cpu_ids = sorted(os.sched_getaffinity(0))
    thread_count = numba.config.NUMBA_NUM_THREADS
    set_affinity(available_cpu_ids[:count])
    numba.config.NUMBA_NUM_THREADS = count
    try:
        yield
    finally:
        set_affinity(available_cpu_ids)
        numba.config.NUMBA_NUM_THREADS = thread_count


def get_peak_gigabytes() -> float:
    """Return the peak resident memory of this process in GB.

    Unlike ``getrusage``, this excludes the memory that the parent process had when it started this one.
    """
    status = dict(
        line.split(":") for line in Path("/proc/self/status").read_text().splitlines() if line.count(":") == 1
    )
    return int(status["VmHWM"].split()[0]) / 1e6


class ProcessUsage(NamedTuple):
    """The wall time and the peak memory of a process."""

    seconds: float
    gigabytes: float


def measure_command(*arguments: object, code: int = 0, **environment: str) -> ProcessUsage:
    """Run qnngp with ``arguments`` in a subprocess, assert exit code ``code``, and return its resource usage."""
    program = (
        "import atexit; from benchmarks.timing import get_peak_gigabytes; from qnngp_pl.cli import main; "
        "atexit.register(lambda: print(get_peak_gigabytes())); main()"
    )
    start_time = time.perf_counter()
    command = [sys.executable, "-c", program, *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert process.returncode == code, process.stderr
    return ProcessUsage(time.perf_counter() - start_time, float(process.stdout.splitlines()[-1]))


def _format_significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def format_duration(value: float) -> str:
    """Format ``value`` seconds to three significant digits, in the largest unit that does not exceed it."""
    for unit_seconds, unit_name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if value >= unit_seconds:
            return f"{_format_significant(value / unit_seconds, 3):g} {unit_name}"
    return f"{_format_significant(value / 1e-9, 3):g} ns"


def format_ratio(value: float) -> str:
    """Format the factor ``value``, for example as "1.8x" or "4,600x"."""
    if value >= 20:
        return f"{_format_significant(value, 2):,.0f}x"
    return f"{value:.1f}x"
