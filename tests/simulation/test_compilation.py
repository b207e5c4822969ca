"""Compilation is announced once, does not count as work, and needs no writable directory."""

import logging
import shutil
import subprocess
import sys

import numba
import pytest
from numba.core import caching

from qnngp_pl.simulation.jit import decorators
from qnngp_pl.utils import progress
from tests.support.runs import ROOT


def compile_new_function(module_name):
    def increment(value):
        return value + 1

    increment.__module__ = module_name
    return numba.njit(increment)(1)


@pytest.fixture
def notices(monkeypatch, caplog):
    monkeypatch.setattr(decorators._listener, "_is_announced", False)
    monkeypatch.setattr(decorators._listener, "notice", decorators.COMPILATION_NOTICE)
    caplog.set_level(logging.WARNING, progress.log.name)
    return caplog


def test_compilation_is_announced_once(notices):
    compile_new_function("qnngp_pl.progress")
    compile_new_function("qnngp_pl.progress")
    assert notices.messages == [decorators.COMPILATION_NOTICE]


def test_compilation_of_user_function_is_not_announced(notices):
    compile_new_function(__name__)
    assert notices.messages == []


def test_work_clock_excludes_nested_pauses(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    clock = progress.WorkClock()
    for action in (clock.pause, clock.pause, clock.resume, clock.resume):
        now[0] += 1
        action()
    now[0] += 10
    assert clock.get_time() == 11


def test_progress_estimate_excludes_compilation(notices, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress, "work_clock", progress.WorkClock())
    original_warning = progress.log.warning

    def announce_slow_compilation(*arguments):
        now[0] += 1000
        original_warning(*arguments)

    for index in progress.log_progress(range(10), "Work"):
        if index == 0:
            with monkeypatch.context() as patch:
                patch.setattr(progress.log, "warning", announce_slow_compilation)
                compile_new_function("qnngp_pl.progress")
        now[0] += 1
    assert notices.messages[1] == "Work: 40% done, about 6 s left."


def test_function_compiles_without_writable_cache_directory(notices, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])

    def double(value):
        return 2 * value

    double.__module__ = "qnngp_pl.progress"
    assert decorators.jit_cached(double)(2) == 4
    assert notices.messages == [decorators.UNCACHED_COMPILATION_NOTICE]


CALLER_SOURCE = f"""
from qnngp_pl.simulation.jit import decorators
from qnngp_pl.simulation.callee import constant
@decorators.{decorators.jit_cached.__name__}
def caller():
    return constant()
print(caller())
"""


def test_jit_cache_is_invalidated_when_inlined_function_changes(tmp_path):
    package_directory = shutil.copytree(
        ROOT / "qnngp_pl", tmp_path / "qnngp_pl", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package_directory / "simulation/caller.py").write_text(CALLER_SOURCE)
    for value in (1, 22):
        callee_source = (
            "from qnngp_pl.simulation.jit import decorators\n"
            f"@decorators.{decorators.jit_inline.__name__}\ndef constant():\n    return {value}\n"
        )
        (package_directory / "simulation/callee.py").write_text(callee_source)
        arguments = [sys.executable, "-m", "qnngp_pl.simulation.caller"]
        assert subprocess.check_output(arguments, cwd=tmp_path, text=True) == f"{value}\n"
    assert list(package_directory.rglob("*.nbi"))
