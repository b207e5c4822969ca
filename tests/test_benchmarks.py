"""The code that the benchmarks run in other processes, which no import of theirs checks."""

import ast
from pathlib import Path

import pytest

from benchmarks import timing


def test_measure_command_reports_subprocess_usage(monkeypatch):
    monkeypatch.chdir(Path(timing.__file__).parent.parent)
    usage = timing.measure_command("--help")
    assert usage.seconds > 0
    assert 0.001 < usage.gigabytes < 2


@pytest.mark.parametrize("script", ["peers.py", "cotengra_peer.py"])
def test_peer_script_imports_existing_timing_functions(script):
    """The scripts need the peer virtual environment, so they are parsed instead of imported."""
    tree = ast.parse(Path(timing.__file__).with_name(script).read_text(encoding="utf-8"))
    (statement,) = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "timing"]
    assert {alias.name for alias in statement.names} <= set(vars(timing))
