"""Progress messages of long computations."""

import logging

from qnngp_pl.utils import progress


def test_progress_logs_remaining_time_of_outer_loop_only(monkeypatch, caplog):
    clock = iter(range(0, 10**4, 2))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with caplog.at_level(logging.WARNING):
        items = [
            inner
            for _ in progress.log_progress(range(10), "Outer")
            for inner in progress.log_progress(range(3), "Inner")
        ]
    assert len(items) == 30
    assert caplog.messages[0] == "Outer: 20% done, about 16 s left."
    assert not any("Inner" in message for message in caplog.messages)


def test_progress_logger_excludes_work_done_before_resume(monkeypatch, caplog):
    times = iter([0, 10, 60])
    monkeypatch.setattr(progress.work_clock, "get_time", lambda: next(times))
    log_update = progress.create_progress_logger()
    with caplog.at_level(logging.WARNING):
        for completed_count in (50, 60, 100):
            log_update("Training", completed_count, 100)
    assert caplog.messages == ["Training: 60% done, about 40 s left."]


def test_subtask_logs_only_after_raised_delay(monkeypatch, caplog):
    times = iter([0, 10, 40])
    monkeypatch.setattr(progress.work_clock, "get_time", lambda: next(times))
    with progress.first_log_delay.set(30), caplog.at_level(logging.WARNING):
        log_update = progress.create_progress_logger()
        for completed_count in (0, 10, 40):
            log_update("Subtask", completed_count, 100)
    assert caplog.messages == ["Subtask: 40% done, about 60 s left."]
