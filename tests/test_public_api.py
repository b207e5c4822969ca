"""Docstrings, examples and type information of the public API."""

import ast
import doctest
import inspect
import shutil
import textwrap
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pennylane as qml
import pytest
from mypy import api as mypy

import qnngp_pl as qg
from tests.support.runs import ROOT

pytestmark = pytest.mark.slow

PACKAGE = ROOT / "qnngp_pl"
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}
PUBLIC_NAMES = [name for name in qg.__all__ if name != "__version__"]
PUBLIC_FUNCTIONS = [name for name in PUBLIC_NAMES if name.islower()]
CONSTRUCTED_CLASSES = ["Encoded", "Fixed", "Gaussian", "Layer", "LayerQubit", "QNNClassifier", "QNNRegressor", "Shots"]
"""The classes that users instantiate. The others are results and exceptions, which need no example."""


def read_source_docstring(definition):
    """Return the docstring in the source. Dataclasses and named tuples generate a ``__doc__`` if it is missing."""
    source = textwrap.dedent(inspect.getsource(inspect.unwrap(getattr(definition, "tape_transform", definition))))
    return ast.get_docstring(ast.parse(source).body[0]) or ""


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_has_docstring_and_manual_entry(name):
    assert read_source_docstring(getattr(qg, name))
    assert f"`{name}" in (ROOT / "docs/python.md").read_text()


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS + CONSTRUCTED_CLASSES)
def test_public_callable_has_example(name):
    assert ">>>" in read_source_docstring(getattr(qg, name))


@dataclass
class Undocumented:
    size: int


def test_read_source_docstring_ignores_generated_docstring():
    assert Undocumented.__doc__
    assert not read_source_docstring(Undocumented)


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Yield a working directory with the starter configs and the run that the example of ``qg.run`` writes."""
    directory = shutil.copytree(ROOT / "configs", tmp_path_factory.mktemp("examples") / "work")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(qg.Run, "write_report", lambda *_: None)
        patch.setattr(qg.Sweep, "write_report", lambda *_: None)
        doctest.run_docstring_examples(qg.run, {"qg": qg})
        yield directory


@pytest.mark.parametrize("module", [module for module, source in SOURCES.items() if ">>>" in source])
def test_docstring_examples_pass(module, example_directory):
    result = doctest.testmod(import_module(module), extraglobs={"np": np, "qg": qg, "qml": qml}, report=False)
    assert result.attempted >= SOURCES[module].count(">>> ")
    assert not result.failed


def test_mypy_detects_misuse_of_public_names(monkeypatch):
    monkeypatch.chdir(ROOT)
    program = "import qnngp_pl as qg\nqg.trian\nqg.brick_wall('4', 2)\nqg.brick_wall(4, 2).qubits + 1"
    errors = mypy.run(["--config-file=", "--follow-imports=silent", "--no-site-packages", "-c", program])[0]
    assert [line.split(":")[1] for line in errors.splitlines() if ": error" in line] == ["2", "3"]
