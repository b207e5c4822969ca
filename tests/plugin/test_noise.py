"""Pauli channels and PennyLane's noise transforms match default.mixed."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from pennylane.exceptions import DeviceError

import qnngp_pl as qg
from tests.support.frameworks import create_qnode, create_qnode_pair
from tests.support.systems import assert_within_errors

ANSATZ = qg.brick_wall(3, 2)
WEIGHTS = ANSATZ.random_weights(seed=0)
NOISE_MODEL = qml.NoiseModel(
    {qml.noise.op_in([qml.CZ, qml.Rot, qml.Toffoli]): lambda op, **_: qml.DepolarizingChannel(0.2, op.wires[-1])}
)
NOISE_TRANSFORMS = {
    "add_noise": lambda target: qml.add_noise(target, NOISE_MODEL),
    "device level": lambda target: qml.add_noise(target, NOISE_MODEL, level="device"),
    "insert": lambda target: qml.noise.insert(target, qml.BitFlip, 0.05),
}


def apply_template(weights):
    qg.LayerQubit(weights, [0.4], ANSATZ)
    return qml.expval(ANSATZ.observable())


def apply_template_gates(weights):
    qg.LayerQubit.compute_decomposition(weights, np.array([0.4]), range(3), ANSATZ)
    return qml.expval(ANSATZ.observable())


def apply_composite_gates(weights):
    qml.StronglyEntanglingLayers(qml.math.stack([weights]), range(2))
    qml.Toffoli([0, 1, 2])
    return qml.expval(qml.Z(0) + qml.Z(2))


@pytest.mark.parametrize("transform", NOISE_TRANSFORMS)
@pytest.mark.parametrize(
    ("circuit", "reference_circuit"), [(apply_template, apply_template_gates), (apply_composite_gates,) * 2]
)
def test_noise_transforms_match_default_mixed(circuit, reference_circuit, transform):
    add_noise, weights = NOISE_TRANSFORMS[transform], pnp.array(WEIGHTS)
    reference = add_noise(create_qnode(reference_circuit, "default.mixed"))
    expected, expected_gradient = reference(weights), qml.grad(reference)(weights)
    assert abs(expected - create_qnode(reference_circuit)(weights)) > 1e-3
    assert add_noise(create_qnode(circuit, "default.mixed"))(weights) == pytest.approx(expected)
    for node in (add_noise(create_qnode(circuit)), qml.QNode(circuit, add_noise(qml.device("qnngp.lightcone")))):
        assert node(weights) == pytest.approx(expected)
        np.testing.assert_allclose(qml.grad(node)(weights), expected_gradient, atol=1e-9)


@pytest.mark.parametrize("is_graph_enabled", [False, True])
def test_template_supports_noise_folding_and_compilation(is_graph_enabled):
    def transform(node):
        return qml.noise.insert(qml.noise.fold_global(node, 3), qml.PhaseFlip, 0.02)

    with qml.decomposition.toggle_graph_ctx(is_graph_enabled):
        expected = transform(create_qnode(apply_template_gates, "default.mixed"))(WEIGHTS)
        assert transform(create_qnode(apply_template))(WEIGHTS) == pytest.approx(expected)
        for compiled in (
            qml.compile(create_qnode(apply_template)),
            qml.decompose(create_qnode(apply_template), gate_set={"RX", "RY", "RZ", "CZ", "GlobalPhase"}),
        ):
            assert compiled(WEIGHTS) == pytest.approx(create_qnode(apply_template_gates, "default.qubit")(WEIGHTS))


@pytest.mark.parametrize("probability", [5, -0.1, np.nan, 0.1j])
@pytest.mark.parametrize("channel", [qml.DepolarizingChannel, qml.BitFlip, qml.PhaseFlip, qml.PhaseDamping])
def test_channel_rejects_invalid_probability(channel, probability):
    with pytest.raises(qg.InputError, match=rf"{channel.__name__}.*\[0, 1\]"):
        create_qnode(lambda: channel(probability, 0) and qml.expval(qml.X(0)))()


CHANNELS = [
    lambda: qml.DepolarizingChannel(0.3, 0),
    lambda: qml.BitFlip(0.2, 1),
    lambda: qml.BitFlip(0.9, 1),
    lambda: qml.PhaseFlip(0.4, 0),
    lambda: qml.PhaseDamping(0.5, 2),
    lambda: qml.PauliError("YZX", 0.3, [2, 0, 1]),
]


@pytest.mark.parametrize("channel", CHANNELS)
def test_pauli_channel_matches_default_mixed_with_and_without_shots(channel):
    def circuit(weights):
        qml.StronglyEntanglingLayers(weights[:1], range(3))
        channel()
        qml.StronglyEntanglingLayers(weights[1:], range(3))
        return qml.probs()

    weights = pnp.array(np.random.default_rng(0).uniform(0, 6, (2, 3, 3)))
    node, reference = create_qnode_pair(circuit, "default.mixed")
    expected = reference(weights)
    np.testing.assert_allclose(qml.jacobian(node)(weights), qml.jacobian(reference)(weights), atol=1e-10)
    sampled = qml.QNode(circuit, qml.device("qnngp.lightcone", seed=0), shots=20_000)(weights)
    assert_within_errors(sampled, expected, np.sqrt(expected / 20_000))


def apply_bit_flip(probability):
    qml.BitFlip(probability, 0)
    return qml.expval(qml.Z(0))


def test_channel_raises_for_trainable_probability():
    with pytest.raises(DeviceError, match="cannot be differentiated"):
        qml.grad(qml.QNode(apply_bit_flip, qml.device("qnngp.lightcone")))(pnp.array(0.1))


def test_channel_raises_on_aer():
    with pytest.raises(DeviceError, match="BitFlip"):
        qml.QNode(apply_bit_flip, qml.device("qnngp.aer"))(0.1)


@pytest.mark.parametrize("device_name", ["default.mixed", "qnngp.lightcone"])
@pytest.mark.parametrize("transform", ["add_noise", "insert"])
def test_light_cone_shift_raises_on_device_with_noise_transform(device_name, transform):
    device = qml.transforms.cancel_inverses(NOISE_TRANSFORMS[transform](qml.device(device_name)))
    with pytest.raises(qg.InputError, match="noise would be lost"):
        qml.QNode(apply_composite_gates, device, diff_method=qg.light_cone_shift)(pnp.array(WEIGHTS))


def test_light_cone_shift_raises_with_device_level_noise():
    node = create_qnode(apply_composite_gates, "default.mixed", diff_method=qg.light_cone_shift)
    with pytest.raises(qg.InputError, match="noise would be lost"):
        NOISE_TRANSFORMS["device level"](node)(pnp.array(WEIGHTS))


def test_light_cone_shift_accepts_device_with_other_transform():
    device = qml.transforms.cancel_inverses(qml.device("default.qubit"))
    node = qml.QNode(apply_composite_gates, device, diff_method=qg.light_cone_shift)
    expected = qml.grad(create_qnode(apply_composite_gates, "default.qubit"))(pnp.array(WEIGHTS))
    np.testing.assert_allclose(qml.grad(node)(pnp.array(WEIGHTS)), expected, atol=1e-9)
