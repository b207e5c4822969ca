"""A gradient does not depend on what the caller does with its arrays after the forward pass."""

import autograd
import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnngp_pl as qg
from tests.support.frameworks import import_jax

pytestmark = pytest.mark.slow

ANSATZ = qg.brick_wall(2, 2, features=2)


def embed_angles(weights, x):
    qml.AngleEmbedding(x, range(2))
    qml.BasicEntanglerLayers(weights, range(2), qml.RY)
    return qml.expval(qml.Z(0) + qml.X(1))


def embed_amplitudes(weights, x):
    qml.StatePrep(x, 0)
    qml.BasicEntanglerLayers(weights, range(2), qml.RY)
    return qml.expval(qml.Z(0) + qml.X(1))


def apply_template(weights, x):
    qg.LayerQubit(weights, x, ANSATZ)
    return qml.expval(ANSATZ.observable())


def apply_wrapped_gates(weights, x):
    qml.RY(x[..., 0], 0)
    qml.CRY(x[..., 1], [0, 1])
    qml.cond(qml.measure(0), qml.RY)(weights[0, 0, ...], 1)
    qml.adjoint(qml.RY(weights[1, 1, ...], 1))
    return qml.expval(qml.X(1))


CASES = {
    "wrapped gates": (apply_wrapped_gates, "qnngp.lightcone", "parameter-shift"),
    "angles": (embed_angles, "qnngp.lightcone", "best"),
    "state vector": (embed_amplitudes, "qnngp.lightcone", "best"),
    "template": (apply_template, "qnngp.lightcone", "best"),
    "parameter shift": (embed_angles, "qnngp.lightcone", "parameter-shift"),
    "light cone shift": (embed_angles, "default.qubit", qg.light_cone_shift),
    "template on default.qubit": (apply_template, "default.qubit", "parameter-shift"),
}


def run_forward(framework, node, weights, x):
    """Run the forward pass on tensors that share memory with the arrays, and return the backward pass."""
    if framework == "autograd":
        backward, _ = autograd.make_vjp(lambda weights: node(weights, x).sum())(weights)
        return lambda: backward(1.0)
    if framework == "torch":
        torch = pytest.importorskip("torch")
        tensor = torch.from_numpy(weights).requires_grad_()
        loss = node(tensor, torch.from_numpy(x)).sum()
        return lambda: torch.autograd.grad(loss, tensor)[0].numpy()
    _, backward = import_jax().vjp(lambda weights: node(weights, x).sum(), weights)
    return lambda: backward(1.0)[0]


@pytest.mark.parametrize("framework", ["autograd", "torch", "jax"])
@pytest.mark.parametrize("case", CASES)
@given(seed=st.integers(0, 2**32), shape=st.sampled_from([(2,), (3, 2)]))
@settings(max_examples=3, derandomize=True)
def test_gradient_ignores_later_array_mutation(case, framework, seed, shape):
    circuit, device, method = CASES[case]
    rng = np.random.default_rng(seed)
    weights, x = rng.uniform(0, 6, (2, 2)), rng.normal(size=shape)
    x /= np.linalg.norm(x, axis=-1, keepdims=True)
    expected = run_forward("autograd", qml.QNode(circuit, qml.device("default.qubit")), weights, x)()
    backward = run_forward(framework, qml.QNode(circuit, qml.device(device), diff_method=method), weights, x)
    for array in (weights, x):
        array[:] = rng.normal(size=array.shape)
    # PennyLane's parameter shift differentiates a conditional gate by finite differences.
    np.testing.assert_allclose(backward(), expected, atol=1e-6)


def test_execution_leaves_nested_operator_unchanged():
    coefficient = np.array(0.7)
    hamiltonian = qml.s_prod(coefficient, qml.X(1)) + qml.Z(1)
    node = qml.QNode(lambda: qml.PrepSelPrep(hamiltonian, [0]) and qml.state(), qml.device("qnngp.lightcone"))
    node()
    assert hamiltonian.data[0] is coefficient


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_torch_checkpoint_matches_closed_form(use_reentrant):
    torch = pytest.importorskip("torch")
    from torch.utils.checkpoint import checkpoint

    node = qml.QNode(lambda angle: qml.RX(angle, 0) and qml.expval(qml.Z(0)), qml.device("qnngp.lightcone"))
    angle = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    checkpoint(node, angle, use_reentrant=use_reentrant).backward()
    assert angle.grad.item() == pytest.approx(-np.sin(0.3))
