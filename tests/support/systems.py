"""Circuits with known values, random circuits, and PennyLane's simulators as the reference for both."""

from copy import replace

import numpy as np
import pennylane as qml
from hypothesis import strategies as st
from scipy.stats import unitary_group

import qnngp_pl as qg
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import (
    DEPHASING_NOISE,
    DEPOLARIZING_NOISE,
    NAMED_GATE_MATRICES,
    PAULI_LETTERS,
    Gate,
    build_fixed_kind,
    get_rotation_kind,
)

A, B, C = np.array([[0.3, 1.1], [2.0, 0.7], [1.2, 2.6]])
REFERENCE_INPUTS = np.array([A, B, C])
"""The three inputs, of two features each, at which the reference values are known."""


def build_reference_chain(qubit_count, layer_count):
    """Build a deterministic chain of RY weights, RX encodings and CZ bricks. The last layer has only weights."""

    def build_encoding_gate(qubit, layer):
        feature = (qubit + layer) % 2
        frequency = 0.5 + 0.25 * ((qubit + 2 * layer) % 5)
        return qg.Encoded("X", (qubit,), np.eye(2)[feature] * frequency)

    def build_layer_gates(layer):
        bricks = [qg.Fixed("CZ", (k, k + 1)) for k in range(layer % 2, qubit_count - 1, 2)]
        return [build_encoding_gate(qubit, layer) for qubit in range(qubit_count)] + bricks

    body = [qg.Layer("Y" * qubit_count, build_layer_gates(layer)) for layer in range(layer_count - 1)]
    return qg.from_layers([*body, qg.Layer("Y" * qubit_count, [])], 2)


def build_reference_weights(ansatz):
    """Return the irregular, deterministic weights at which the reference values are known."""
    return ((1 + 0.7 * np.arange(ansatz.parameters) ** 2) % (2 * np.pi)).reshape(ansatz.weight_shape)


def generate_circuit(rng, qubit_count, gate_count, commuting=False):
    """Generate rotations, named gates and random unitaries. With ``commuting``, cone analysis can prune most."""
    letters = list("ZZZZXY" if commuting else "XYZ")
    circuit_gates = []
    column_count = 0
    for _ in range(gate_count):
        gate_width = int(rng.integers(1, min(qubit_count, 2) + 1))
        target_qubits = tuple(rng.choice(qubit_count, gate_width, replace=False).tolist())
        draw = rng.random()
        if draw < 0.55:
            axis = "".join(rng.choice(letters, gate_width))
            circuit_gates.append(Gate(get_rotation_kind(axis), target_qubits, column_count))
            column_count += 1
        elif draw < 0.92 or commuting:
            names = [name for name, matrix in NAMED_GATE_MATRICES.items() if len(matrix) == 2**gate_width]
            circuit_gates.append(Gate(build_fixed_kind(str(rng.choice(names))), target_qubits))
        else:
            circuit_gates.append(
                Gate(build_fixed_kind(unitary_group.rvs(2**gate_width, random_state=rng)), target_qubits)
            )
    return Circuit(qubit_count, tuple(circuit_gates), column_count)


def generate_word(rng, qubit_count):
    """Generate a Pauli word on up to three qubits, as (qubit, Pauli) pairs."""
    target_qubits = np.sort(rng.choice(qubit_count, rng.integers(1, min(qubit_count, 3) + 1), replace=False))
    return tuple((int(qubit), int(rng.integers(1, 4))) for qubit in target_qubits)


def generate_ansatz(rng, qubit_count, layer_count, feature_count=2):
    """Generate an ansatz with every gate type, empty weight slots and a random observable on each qubit."""

    def generate_layer():
        order = rng.permutation(qubit_count).tolist()
        gates = [
            qg.Encoded(str(rng.choice(list("XYZ"))), (k,), rng.normal(size=feature_count), 0.4) for k in order[::2]
        ]
        for pair in zip(order[::2], order[1::2], strict=False):
            options = [
                qg.Fixed("CZ", pair),
                qg.Fixed("CNOT", pair),
                qg.Fixed(unitary_group.rvs(4, random_state=rng), pair),
                qg.Encoded("ZX", pair, rng.normal(size=feature_count)),
            ]
            gates.append(options[rng.integers(4)])
        return qg.Layer("Y" + "".join(rng.choice(list("XYZ-"), qubit_count - 1)), gates)

    directions = rng.normal(size=(qubit_count, 3))
    directions *= rng.uniform(0.3, 1, (qubit_count, 1)) / np.linalg.norm(directions, axis=1, keepdims=True)
    return qg.from_layers([generate_layer() for _ in range(layer_count)], feature_count, directions)


def apply_circuit(circuit, angles):
    """Queue the circuit's gates in PennyLane, with each noise gate as a depolarizing channel."""
    for kind, qubits, column in circuit.gates:
        if kind == DEPHASING_NOISE:
            qml.PhaseFlip(circuit.noise_rates[column] / 2, qubits)
        elif kind == DEPOLARIZING_NOISE:
            words = list(qml.pauli.pauli_group(len(qubits)))
            word_probability = circuit.noise_rates[column] / len(words)
            kraus = [np.sqrt(word_probability) * qml.matrix(word, wire_order=range(len(qubits))) for word in words]
            qml.QubitChannel([np.sqrt(1 - circuit.noise_rates[column]) * np.eye(2 ** len(qubits)), *kraus], qubits)
        elif kind.axis:
            qml.PauliRot(angles[..., column], kind.axis, qubits)
        else:
            qml.QubitUnitary(kind.matrix, qubits)


def build_pauli_operator(word):
    """Convert ``word``, a sequence of (qubit, Pauli) pairs, to a PennyLane operator."""
    return qml.pauli.PauliWord({qubit: PAULI_LETTERS[pauli] for qubit, pauli in word}).operation()


def run_reference_simulator(circuit, angles, measurements):
    """Return ``measurements`` from ``default.qubit``, or from ``default.mixed`` if ``circuit`` is noisy."""
    with qml.queuing.AnnotatedQueue() as queue:
        apply_circuit(circuit, angles)
    tape = qml.tape.QuantumScript(queue.queue, measurements)
    device = qml.device("default.mixed" if circuit.noise_rates else "default.qubit", circuit.qubit_count)
    return qml.execute([tape], device)[0]


def assert_within_errors(estimate, expected, standard_error, sigmas=4.5):
    """Assert that each estimate is within ``sigmas`` standard errors. At 4.5, the false alarm rate is 1 in 150,000."""
    z_scores = np.abs(np.asarray(estimate) - expected) / (np.asarray(standard_error) + 1e-12)
    assert z_scores.max() < sigmas, f"estimate differs by {z_scores.max():.1f} standard errors, limit {sigmas}"


SEEDS = st.integers(0, 2**32)
"""Seeds for the generators of random circuits."""


def add_random_noise(rng, circuit):
    """Return ``circuit`` with a noise gate of random rate after each gate."""
    gates = []
    for index, gate in enumerate(circuit.gates):
        gates += [gate, Gate(DEPOLARIZING_NOISE, gate.qubits, index)]
    rates = rng.uniform(0, 0.15, len(circuit.gates))
    return replace(circuit, gates=tuple(gates), noise_rates=tuple(rates))
