"""The ``LayerQubit`` template and ``qg.qnode``, on the plugin's devices and on PennyLane's."""

import pickle

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane import numpy as pnp

import qnngp_pl as qg
from tests.support.systems import A, build_reference_chain, build_reference_weights, generate_ansatz


@pytest.mark.parametrize("seed", [0, 1])
def test_template_is_valid_with_both_decomposition_systems(seed):
    ansatz = generate_ansatz(np.random.default_rng(seed), 3, 2)
    op = qg.LayerQubit(ansatz.random_weights(seed=0), A, ansatz, wires=["a", 7, "c"])
    assert qml.list_decomps(qg.LayerQubit)
    qml.ops.functions.assert_valid(op, skip_capture=True)


@given(seed=st.integers(0, 2**32), qubit_count=st.integers(1, 8), is_graph_enabled=st.booleans())
@settings(max_examples=10)
def test_random_ansatz_matches_default_qubit(seed, qubit_count, is_graph_enabled):
    rng = np.random.default_rng(seed)
    ansatz = generate_ansatz(rng, qubit_count, 3)
    wires = [f"q{k}" for k in rng.permutation(qubit_count)]
    weights = pnp.array(ansatz.random_weights(seed=seed))
    x = pnp.array(rng.uniform(0, 3, (2, 2)))
    node = qg.qnode(ansatz, qml.device("qnngp.lightcone", wires=wires))
    reference = qg.qnode(ansatz, qml.device("default.qubit", wires=wires))
    with qml.decomposition.toggle_graph_ctx(is_graph_enabled):
        np.testing.assert_allclose(node(weights, x), reference(weights, x), atol=1e-10)
        np.testing.assert_allclose(qg.sample(ansatz, weights, x)[0], reference(weights, x), atol=1e-10)
        for jacobian, expected in zip(qml.jacobian(node)(weights, x), qml.jacobian(reference)(weights, x), strict=True):
            np.testing.assert_allclose(jacobian, expected, atol=1e-10)


@pytest.mark.parametrize("device", ["qnngp.lightcone", "qnngp.aer"])
def test_qnode_matches_reference_value(device):
    ansatz = build_reference_chain(100, 3)
    model = qg.qnode(ansatz, qml.device(device, wires=100))
    assert model(build_reference_weights(ansatz), A) == pytest.approx(-0.4565445662, abs=1e-9)


def test_qnode_broadcasts_over_weights():
    ansatz = qg.brick_wall(5, 2)
    weights = ansatz.random_weights(3, seed=0)
    outputs = qg.qnode(ansatz, qml.device("qnngp.lightcone"))(weights, [0.3])
    np.testing.assert_allclose(outputs, qg.qnode(ansatz, qml.device("default.qubit"))(weights, [0.3]))


def test_cache_distinguishes_different_ansatzes():
    first = qg.brick_wall(3, 2, seed=0)
    second = qg.brick_wall(3, 2, seed=1)
    weights = first.random_weights(seed=0)
    device = qml.device("default.qubit")
    cache = {}
    assert qg.qnode(first, device, cache=cache)(weights, [1.0]) != qg.qnode(second, device, cache=cache)(weights, [1.0])
    assert qg.LayerQubit(weights, [1.0], first).hash != qg.LayerQubit(weights, [1.0], second).hash


def test_template_draws_as_single_box_or_decomposed_gates():
    ansatz = qg.brick_wall(3, 2)
    model = qg.qnode(ansatz, qml.device("default.qubit"))
    assert "LayerQubit(L=2)" in qml.draw(model)(ansatz.random_weights(seed=0), [0.5])
    assert qml.draw(model, level="device")(ansatz.random_weights(seed=0), [0.5]).count("RY") == 6


@pytest.mark.slow
def test_torch_layer_gradient_matches_default_qubit():
    torch = pytest.importorskip("torch")
    ansatz = qg.brick_wall(6, 2, features=2)

    def compute_layer_gradient(device):
        @qml.qnode(qml.device(device))
        def circuit(inputs, weights):
            qg.LayerQubit(weights, inputs, ansatz)
            return qml.expval(ansatz.observable())

        torch.manual_seed(0)
        classical = torch.nn.Linear(3, 2)
        quantum = qml.qnn.TorchLayer(circuit, {"weights": ansatz.weight_shape})
        model = torch.nn.Sequential(classical, quantum)
        model(torch.rand(5, 3)).square().sum().backward()
        return torch.cat([parameter.grad.ravel() for parameter in model.parameters()])

    actual = compute_layer_gradient("qnngp.lightcone")
    assert actual.abs().max() > 0.01
    np.testing.assert_allclose(actual, compute_layer_gradient("default.qubit"), atol=1e-4)


def test_template_reports_expected_and_actual_shapes():
    ansatz = qg.brick_wall(4, 2)
    with pytest.raises(qg.InputError, match=r"shape \(2, 4\) or \(batch, 2, 4\), got \(4, 2\)"):
        qg.LayerQubit(np.zeros((4, 2)), [0.0], ansatz)
    with pytest.raises(qg.InputError, match=r"x must have shape \(1,\)"):
        qg.LayerQubit(np.zeros((2, 4)), [0.0, 1.0], ansatz)
    with pytest.raises(qg.InputError, match="needs 4 wires, got 3"):
        qg.LayerQubit(np.zeros((2, 4)), [0.0], ansatz, wires=range(3))


def test_qnode_survives_pickling():
    ansatz = qg.brick_wall(4, 2)
    model = qg.qnode(ansatz, qml.device("qnngp.lightcone"))
    weights = ansatz.random_weights(seed=0)
    assert pickle.loads(pickle.dumps(model))(weights, [0.3]) == model(weights, [0.3])


def test_template_keeps_class_name_in_specs_and_drawings():
    ansatz = qg.brick_wall(3, 2)
    node, arguments = qg.qnode(ansatz, qml.device("default.qubit")), (ansatz.random_weights(seed=0), [0.4])
    resources = qml.specs(node, level="top")(*arguments).resources
    assert (resources.gate_types, resources.gate_sizes, resources.depth) == ({"LayerQubit": 1}, {3: 1}, 1)
    assert "LayerQubit" in qml.draw(node)(*arguments)
    assert repr(qg.LayerQubit(*arguments, ansatz)).startswith("LayerQubit(")
