"""Settings for all tests, and the collection of the manual's examples as tests."""

import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

from tests.support import isolation

pytest_plugins = ["tests.support.runs"]

isolation.isolate_process()
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Order files by their fraction of quick tests, so that no xdist worker starts a long file near the end."""
    test_counts = Counter(item.path for item in items)
    quick_counts = Counter(
        item.path for item in items if item.path.suffix == ".py" and not item.get_closest_marker("slow")
    )
    items.sort(key=lambda item: (quick_counts[item.path] / test_counts[item.path], item.path))


@pytest.fixture(autouse=True)
def assert_no_external_host():
    yield
    blocked_hosts = isolation.VIOLATIONS.copy()
    isolation.VIOLATIONS.clear()
    assert not blocked_hosts


@pytest.fixture(scope="module")
def manual_directory(tmp_path_factory):
    """Run a page's examples in a temporary directory with the starter configs and the fake IBM server."""
    from tests.support.ibm.fake_server import run_fake_server

    directory, previous_directory = tmp_path_factory.mktemp("manual"), Path.cwd()
    shutil.copytree(Path(__file__).parent / "configs", directory, dirs_exist_ok=True)
    os.chdir(directory)
    with run_fake_server():
        yield
    os.chdir(previous_directory)


def run_commands(example):
    from tests.support.runs import invoke_cli

    for line in example.parsed.replace("\\\n", "").splitlines():
        if line.startswith("qnngp "):
            assert invoke_cli(*shlex.split(line, comments=True)[1:]) == 0, line


def write_named_file(example):
    """Write a code block to the file that its first line names in a comment, for later examples to read."""
    if match := re.match(r"# (\S+\.\w+)\n", example.parsed):
        Path(match[1]).write_text(example.parsed)


parsers = [PythonCodeBlockParser(), CodeBlockParser("sh", run_commands), CodeBlockParser("yaml", write_named_file)]
manual = Sybil(parsers, patterns=["*.md"], fixtures=["manual_directory"])
pytest_collect_file = manual.pytest()
