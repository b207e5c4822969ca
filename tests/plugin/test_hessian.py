"""Second derivatives in each framework match PennyLane's simulators."""

from importlib.util import find_spec

import jax
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnngp_pl as qg
from tests.support.frameworks import create_qnode_pair

pytestmark = pytest.mark.slow

jax.config.update("jax_enable_x64", True)
WEIGHTS = np.random.default_rng(0).uniform(0, 6, (2, 5))
X = np.array([0.3, 1.2])


def apply_entangling_circuit(weights, x):
    """Apply a circuit with a batch, shared and scaled angles, and a variance measurement."""
    for wire in range(5):
        qml.RY(weights[0, wire] * x, wire)
    for wire in range(4):
        qml.CRX(weights[1, wire], [wire, wire + 1]) if wire % 2 else qml.IsingZZ(2 * weights[1, 0], [wire, wire + 1])
    return qml.expval(qml.X(0) + qml.Z(2) @ qml.Z(4)), qml.var(qml.Z(4))


def build_losses(**options):
    return [
        lambda weights, x, node=node: sum(qml.math.sum(result**2) for result in node(weights, x))
        for node in create_qnode_pair(apply_entangling_circuit, **options)
    ]


def test_autograd_second_and_mixed_derivatives_match_default_qubit():
    arguments = pnp.array(WEIGHTS), pnp.array(X)
    for argnums in (0, 1):
        actual, expected = (
            qml.jacobian(qml.grad(loss, argnums=0), argnums=argnums)(*arguments) for loss in build_losses(max_diff=2)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_jax_hessian_matches_default_qubit():
    loss, reference_loss = build_losses(max_diff=2)
    expected = qml.jacobian(qml.grad(reference_loss))(pnp.array(WEIGHTS), pnp.array(X, requires_grad=False))
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(WEIGHTS, X), expected, atol=1e-10)


@pytest.mark.skipif(not find_spec("torch"), reason="torch is optional")
def test_torch_hessian_matches_default_qubit():
    import torch

    actual, expected = (
        torch.autograd.functional.hessian(loss, (torch.tensor(WEIGHTS), torch.tensor(X)))
        for loss in build_losses(max_diff=2)
    )
    for actual_block, expected_block in zip(actual[0], expected[0], strict=True):
        np.testing.assert_allclose(actual_block, expected_block, atol=1e-10)


def test_max_diff_adds_no_executions_to_first_derivative():
    ansatz = qg.brick_wall(40, 3)
    device = qml.device("qnngp.lightcone")
    with qml.Tracker(device) as tracker:
        qml.grad(qg.qnode(ansatz, device, max_diff=2))(pnp.array(ansatz.random_weights(seed=0)), [0.5])
    assert tracker.totals["executions"] == 1
