"""A seeded sample of the differential tests, which their own modules run in full."""

import numpy as np
import pennylane as qml
import pytest

from tests.support.differential import devices, importers
from tests.support.differential.operations import NOT_QUBIT_GATES, OPERATIONS

QUICK_CASES = [case for case in devices.CASES if "QRAM" not in case.operation]
SAMPLED_CASES = [QUICK_CASES[index] for index in np.random.default_rng(0).choice(len(QUICK_CASES), 40, replace=False)]
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def iterate_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iterate_subclasses(subclass)


def test_examples_cover_all_pennylane_qubit_operations():
    modules = tuple(
        f"pennylane.{name}" for name in ("ops.qubit", "ops.op_math", "ops.meta", "ops.identity", "templates")
    )
    exported_names = {
        gate.__name__
        for gate in iterate_subclasses(qml.operation.Operator)
        if gate.__module__.startswith(modules)
        and gate in (getattr(namespace, gate.__name__, 0) for namespace in (qml, qml.templates))
    }
    assert len(exported_names) > 120
    assert exported_names - NOT_QUBIT_GATES - set(OPERATIONS) == set()


@pytest.mark.parametrize("case", SAMPLED_CASES, ids=str)
def test_operation_matches_default_qubit_or_raises(case):
    if case.check == "torch":
        pytest.importorskip("torch")
    assert set(devices.run_case(case)) <= {"agrees", "refused", "no reference"}


def test_operation_raises_for_undeclared_batch():
    assert set(devices.run_case(devices.Case("QSVT", "pow 0.5", "batch"))) == {"refused"}


def test_comparison_detects_incorrect_decomposition(monkeypatch):
    case = devices.Case("RY", "ctrl by 2", "autograd")
    assert set(devices.run_case(case)) == {"agrees"}
    monkeypatch.setattr("qnngp_pl.importers.decomposition.decompose_controlled_rotation", lambda *_: [])
    assert all(outcome.startswith("gave") for outcome in devices.run_case(case))


@pytest.mark.parametrize("kind", importers.KINDS)
def test_random_imports_match_sources(kind):
    assert [importers.run_case(kind, seed) for seed in range(8)] == ["agrees"] * 8
