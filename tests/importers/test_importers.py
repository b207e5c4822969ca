"""Ansätze imported from PennyLane, Qiskit and OpenQASM match their source circuits."""

import re

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter
from qiskit.circuit.library import PermutationGate, efficient_su2, real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector

import qnngp_pl as qg

QUBIT_COUNT = 8
WIRES = range(QUBIT_COUNT)
BRICK_PAIRS = [[k, k + 1] for start in (0, 1) for k in range(start, QUBIT_COUNT - 1, 2)]


def compose_circuit(embedding, template, **options):
    """Return a quantum function that applies ``embedding``, with ``options``, and then ``template``."""

    def qfunc(weights, x):
        embedding(x, WIRES, **options)
        template(weights, WIRES)

    return qfunc


def apply_ry_layer(weights, wires):
    qml.AngleEmbedding(weights, wires, "Y")


def apply_two_design(weights, wires):
    qml.SimplifiedTwoDesign(weights[:QUBIT_COUNT], weights[QUBIT_COUNT:].reshape(1, QUBIT_COUNT - 1, 2), wires)


def apply_cz_entanglers(weights, wires):
    qml.StronglyEntanglingLayers(weights, wires, imprimitive=qml.CZ)


def apply_signed_and_offset_angles(weights, x):
    qml.RX(x[0] - weights[1] + 0.2, 0)
    qml.CRY(np.pi / 3, [0, 1])
    qml.RZ(-weights[0], 1)
    qml.IsingXX(qml.math.sqrt(x[1]), [1, 2])
    qml.RY(weights[3], 7)
    qml.U3(*weights[4:], wires=3)
    qml.Toffoli([3, 4, 5])
    qml.H(6)


def measure_input_dependent_observable(weights, x):
    qml.RX(weights[0], 0)
    return qml.expval(x[0] * qml.Z(0))


@pytest.mark.parametrize(
    ("qfunc", "shape", "max_cone_width"),
    [
        (compose_circuit(qml.AngleEmbedding, apply_ry_layer), (QUBIT_COUNT,), 1),
        (compose_circuit(qml.AngleEmbedding, apply_two_design), (QUBIT_COUNT + 2 * (QUBIT_COUNT - 1),), 4),
        (compose_circuit(qml.IQPEmbedding, apply_ry_layer, pattern=BRICK_PAIRS), (QUBIT_COUNT,), 3),
        (compose_circuit(qml.IQPEmbedding, apply_ry_layer), (QUBIT_COUNT,), QUBIT_COUNT),
        (compose_circuit(qml.AngleEmbedding, qml.StronglyEntanglingLayers), (2, QUBIT_COUNT, 3), QUBIT_COUNT),
        (compose_circuit(qml.AngleEmbedding, apply_cz_entanglers), (2, QUBIT_COUNT, 3), 3),
        (compose_circuit(qml.AngleEmbedding, qml.BasicEntanglerLayers), (2, QUBIT_COUNT), QUBIT_COUNT),
        (
            compose_circuit(qml.AngleEmbedding, lambda w, wires: qml.RandomLayers(w, wires, seed=1)),
            (2, QUBIT_COUNT),
            None,
        ),
        (apply_signed_and_offset_angles, (7,), 3),
    ],
)
def test_from_pennylane_matches_source_template(qfunc, shape, max_cone_width):
    ansatz = qg.from_pennylane(qfunc, shape, features=QUBIT_COUNT)

    @qml.qnode(qml.device("default.qubit"))
    def original(weights, x):
        qfunc(weights, x)
        return qml.expval(qml.sum(*map(qml.Z, WIRES)) / np.sqrt(QUBIT_COUNT))

    weights = pnp.array(ansatz.random_weights(seed=0))
    x = pnp.array(np.linspace(0.3, 3, QUBIT_COUNT))
    imported = qg.qnode(ansatz, qml.device("qnngp.lightcone"))
    assert ansatz.weight_shape == shape
    if max_cone_width is not None:
        assert ansatz.cones.max_width == max_cone_width
    assert qg.sample(ansatz, weights, x)[0, 0] == pytest.approx(original(weights, x), abs=1e-10)
    for gradient, expected in zip(qml.grad(imported)(weights, x), qml.grad(original)(weights, x), strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("data_entanglement", "template", "entanglement", "is_local"),
    [
        ("pairwise", efficient_su2, "pairwise", True),
        ("linear", real_amplitudes, "pairwise", True),
        ("full", real_amplitudes, "pairwise", False),
        *(
            ("pairwise", template, entanglement, False)
            for template in (efficient_su2, real_amplitudes)
            for entanglement in ("reverse_linear", "linear", "circular")
        ),
    ],
)
def test_from_qiskit_matches_source_template(data_entanglement, template, entanglement, is_local):
    encoder = zz_feature_map(QUBIT_COUNT, reps=1, entanglement=data_entanglement)
    body = template(QUBIT_COUNT, entanglement=entanglement, reps=1)
    circuit = encoder.compose(body)
    ansatz = qg.from_qiskit(circuit)
    weights = ansatz.random_weights(seed=0)
    x = np.linspace(0.2, 2.9, QUBIT_COUNT)
    values = dict(zip(encoder.parameters, x, strict=True)) | dict(zip(body.parameters, weights, strict=True))
    observable = SparsePauliOp.from_sparse_list([("Z", [k], QUBIT_COUNT**-0.5) for k in WIRES], QUBIT_COUNT)
    expected = Statevector(circuit.assign_parameters(values)).expectation_value(observable).real
    assert qg.sample(ansatz, weights, x)[0, 0] == pytest.approx(expected, abs=1e-10)
    assert (ansatz.cones.max_width < QUBIT_COUNT) == is_local


def test_from_qiskit_openqasm_matches_source_circuit():
    circuit = zz_feature_map(4, reps=1, entanglement="pairwise").compose(real_amplitudes(4, entanglement="pairwise"))
    circuit.measure_all()
    direct = qg.from_qiskit(circuit, weight_shape=(4, 4))
    parsed = qg.from_qiskit(qasm3.dumps(circuit), weight_shape=(4, 4))
    weights = direct.random_weights(2, seed=0)
    x = np.linspace(0, 3, 8).reshape(2, 4)
    np.testing.assert_allclose(qg.sample(parsed, weights, x), qg.sample(direct, weights, x), atol=1e-10)


@pytest.mark.parametrize(
    ("qfunc", "shape", "message"),
    [
        (measure_input_dependent_observable, 1, "observable changes"),
        (
            qml.transforms.merge_rotations(qml.QNode(lambda w, x: qml.probs(0), qml.device("default.qubit"))),
            1,
            "has transforms",
        ),
        (lambda w, x: qml.QubitUnitary(qml.RX.compute_matrix(w[0]), 0), 1, "QubitUnitary.*the gate itself"),
        (lambda w, x: qml.AmplitudeDamping(0.1, 0), 1, "not made of unitary gates"),
        (lambda w, x: qml.RX(x[0], 0), 1, "no weights"),
        (lambda w, x: qml.RX(w[5], 0), 2, r"weights of shape \(2,\)"),
    ],
)
def test_from_pennylane_raises_for_unsupported_circuit(qfunc, shape, message):
    with pytest.raises(qg.InputError, match=message):
        qg.from_pennylane(qfunc, shape, features=2)


@pytest.mark.parametrize(
    ("qfunc", "shape", "reason"),
    [
        (lambda w, x: qml.QAOAEmbedding(x, w, range(3)), (1, 6), r"MultiRZ on wires \[0, 1\].*trainable two-qubit"),
        (lambda w, x: qml.CRX(w[0], [2, 0]), 1, r"CRX on wires \[2, 0\].*trainable two-qubit"),
        (lambda w, x: [qml.RX(w[0], 0), qml.RY(w[0], 1)], 1, r"RY on wires \[1\].*shares weights\[0\] with RX"),
        (lambda w, x: qml.RX(w[0] * x[0], 0), 1, "RX.*multiplies a weight by the data"),
        (lambda w, x: qml.RX(w[0] * np.sign(x[0]), 0), 1, "RX.*multiplies a weight by the data"),
        (lambda w, x: qml.RX(2 * w[0], 0), 1, "one weight, unscaled"),
        (lambda w, x: qml.RX(w[0] + w[1], 0), 2, "one weight, unscaled"),
    ],
)
def test_from_pennylane_reports_gate_outside_theorem(qfunc, shape, reason):
    assert re.search(reason, qg.from_pennylane(qfunc, shape, features=2).outside_theorem)


def test_from_pennylane_preserves_observable_and_piecewise_linear_encoding():
    @qml.qnode(qml.device("default.qubit"))
    def original(weights, x):
        qml.RX(np.minimum(x[0], 2.0), "b")
        qml.RY(weights[0], "a")
        qml.CNOT(["a", "b"])
        return qml.expval(3 * qml.X("a") - qml.Y("b") + qml.Z("b"))

    ansatz = qg.from_pennylane(original, 1, features=1)
    np.testing.assert_allclose(qg.sample(ansatz, [0.8], [0.5, 3.0])[0], [original([0.8], [x]) for x in (0.5, 3.0)])


def test_diagnose_reports_gates_of_global_cones():
    ansatz = qg.from_pennylane(
        compose_circuit(qml.AngleEmbedding, qml.StronglyEntanglingLayers), (2, QUBIT_COUNT, 3), features=QUBIT_COUNT
    )
    finding = qg.diagnose(ansatz, np.eye(QUBIT_COUNT)[:2]).findings[0]
    assert "does not apply" in finding
    assert "7 CNOT gates" in finding


def test_discontinuous_encoding_matches_source_or_raises():
    def import_ansatz(predicate):
        return qg.from_pennylane(lambda w, x: [qml.RX(np.pi * predicate(x[0]), 0), qml.RY(w[0], 0)], 1, features=1)

    np.testing.assert_allclose(qg.sample(import_ansatz(lambda x: x == 1), [0.0], [0.0, 1.0]), [[1, -1]])
    with pytest.raises(qg.InputError, match=r"RX.*at x = \[12345.\]"):
        qg.sample(import_ansatz(lambda x: x == 12345), [0.0], [12345.0])


def test_linear_encoding_is_stored_as_matrix():
    ansatz = qg.from_pennylane(compose_circuit(qml.AngleEmbedding, apply_ry_layer), QUBIT_COUNT, features=QUBIT_COUNT)
    np.testing.assert_allclose(
        ansatz.encoding.detach_source(np.ones((1, QUBIT_COUNT))).frequencies, np.eye(QUBIT_COUNT)
    )


def test_from_qiskit_synthesizes_operation_without_definition():
    circuit = QuantumCircuit(3)
    circuit.rx(Parameter("x"), 0)
    circuit.append(PermutationGate([2, 0, 1]), range(3))
    circuit.ry(Parameter("w"), 1)
    ansatz = qg.from_qiskit(circuit, observables="IZI")
    assert qg.sample(ansatz, [0.4], [1.0])[0, 0] == pytest.approx(np.cos(0.4) * np.cos(1))
