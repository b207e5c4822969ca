"""Progress logging for long computations."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

log = logging.getLogger("qnngp_pl.progress")
"""Logs at WARNING, the lowest level that Python shows by default. Set its level to ERROR to disable it."""

FIRST_LOG_DELAY_SECONDS = 3.0
"""The delay before the first progress message."""
MAX_LOG_INTERVAL_SECONDS = 30.0
"""The maximum interval between progress messages. The interval doubles until it reaches this value."""

first_log_delay = ContextVar("first_log_delay", default=FIRST_LOG_DELAY_SECONDS)
"""The delay for loggers created in this context. A task that reports its own progress raises it for its subtasks."""

type ProgressCallback = Callable[[str, int, int], None]
"""A callback that receives a task's name, its completed work and its total work."""

_outermost_loop_lock = threading.Lock()
"""Held by the outermost ``log_progress`` loop, so that nested loops on any thread log nothing."""


class WorkClock:
    """A monotonic clock that does not advance while it is paused, so that compilation does not count as work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pause_depth = 0
        self._pause_start = 0.0
        self._paused_seconds = 0.0

    def get_time(self) -> float:
        """Return ``time.monotonic()`` minus the seconds for which the clock has been paused."""
        with self._lock:
            now = self._pause_start if self._pause_depth else time.monotonic()
            return now - self._paused_seconds

    def pause(self) -> None:
        """Stop the clock until the matching ``resume``. Calls may be nested."""
        with self._lock:
            if not self._pause_depth:
                self._pause_start = time.monotonic()
            self._pause_depth += 1

    def resume(self) -> None:
        """End the innermost ``pause``."""
        with self._lock:
            self._pause_depth -= 1
            if not self._pause_depth:
                self._paused_seconds += time.monotonic() - self._pause_start


work_clock = WorkClock()
"""The clock used for every estimate of the remaining time."""


def _format_duration(seconds: float) -> str:
    for unit_seconds, unit_name in ((3600, "h"), (60, "min")):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit_name}"
    return f"{seconds:.0f} s"


def create_progress_logger() -> Callable[[str, float, float], None]:
    """Return a progress callback that logs the remaining time, at the rate of the work since its first call."""
    start_time: float | None = None
    initial_completed_work = 0.0
    next_log_seconds = first_log_delay.get()

    def log_update(name: str, completed_work: float, total: float) -> None:
        nonlocal start_time, initial_completed_work, next_log_seconds
        now = work_clock.get_time()
        if start_time is None:
            start_time, initial_completed_work = now, completed_work
        elapsed = now - start_time
        if elapsed > next_log_seconds and initial_completed_work < completed_work < total:
            remaining_seconds = elapsed * (total - completed_work) / (completed_work - initial_completed_work)
            log.warning(
                "%s: %.0f%% done, about %s left.",
                name,
                100 * completed_work / total,
                _format_duration(remaining_seconds),
            )
            next_log_seconds = elapsed + min(elapsed, MAX_LOG_INTERVAL_SECONDS)

    return log_update


def log_progress[Item](
    items: Sequence[Item], name: str, relative_durations: Sequence[float] | None = None
) -> Iterator[Item]:
    """Yield ``items`` and periodically log the remaining time, weighting each item by ``relative_durations``."""
    if len(items) < 2 or not _outermost_loop_lock.acquire(blocking=False):
        yield from items
        return
    try:
        relative_durations = relative_durations or [1.0] * len(items)
        total = sum(relative_durations)
        log_update = create_progress_logger()
        completed_work = 0.0
        for item, duration in zip(items, relative_durations, strict=True):
            log_update(name, completed_work, total)
            yield item
            completed_work += duration
    finally:
        _outermost_loop_lock.release()
