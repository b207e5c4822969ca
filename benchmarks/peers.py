"""Time TensorCircuit and qulacs for the gradient benchmark, in the peer virtual environment: peers.py CASE OUT.

CASE is a pickled dict of plain values, since qnngp_pl is not installed here:

- ``shapes``: the light cones, grouped by shape, as ``(width, gates, columns, coefficients)``. A gate is
  ``(axis, matrix, qubits, rotation)``, where ``rotation`` counts the cone's rotations and a fixed gate has no axis.
  ``columns`` has shape (cones, rotations) and holds the column index of each angle.
- ``angles``: shape (rows, columns)
- ``parameters``: the number of leading columns that are trainable
- ``batch``: the number of rows per JAX call
- ``training``, only to time gradient descent: ``(labels, rate, steps)``

OUT receives each peer's seconds per row and outputs, keyed by name.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import qulacs
import tensorcircuit as tc
from timing import measure_seconds

tc.set_backend("jax")
tc.set_dtype("complex128")

MAX_QULACS_CONE_COUNT = 3200
"""The limit on rows times light cones for qulacs, which simulates one light cone at a time."""


def build_tensorcircuit_function(case):
    """Return a function that maps rows of angles to values and gradients with TensorCircuit."""

    def build_cone_function(width, gates):
        def compute_expectation(angles):
            circuit = tc.Circuit(width)
            for axis, matrix, qubits, rotation in gates:
                if axis:
                    getattr(circuit, "r" + axis.lower())(*qubits, theta=angles[rotation])
                else:
                    circuit.any(*qubits, unitary=matrix)
            return tc.backend.real(circuit.expectation_ps(z=[0]))

        return jax.vmap(compute_expectation)

    cones = [
        (build_cone_function(width, gates), columns, coefficients)
        for width, gates, columns, coefficients in case["shapes"]
    ]

    def compute_output(weights, data):
        row = jax.numpy.concatenate([weights, data])
        return sum(values(row[columns]) @ coefficients for values, columns, coefficients in cones)

    compiled = jax.jit(jax.vmap(jax.value_and_grad(compute_output)))
    parameter_count = case["parameters"]

    def compute_gradients(angles):
        batches = np.split(angles, max(1, len(angles) // case["batch"]))
        outputs = [compiled(batch[:, :parameter_count], batch[:, parameter_count:]) for batch in batches]
        values, gradients = zip(*outputs, strict=True)
        return [np.concatenate(values), np.concatenate(gradients)]

    return compute_gradients


def build_qulacs_function(case):
    """Return a function that maps rows of angles to values and gradients with qulacs."""
    cones = []
    for width, gates, columns, coefficients in case["shapes"]:
        circuit = qulacs.ParametricQuantumCircuit(width)
        observable = qulacs.Observable(width)
        observable.add_operator(1.0, "Z 0")
        for axis, matrix, qubits, _ in gates:
            if len(axis) == 1:
                getattr(circuit, f"add_parametric_R{axis}_gate")(qubits[0], 0)
            elif axis:
                circuit.add_parametric_multi_Pauli_rotation_gate(qubits, ["IXYZ".index(letter) for letter in axis], 0)
            else:
                circuit.add_dense_matrix_gate(qubits[::-1], matrix)
        cones.append((circuit, observable, qulacs.QuantumState(width), columns, coefficients))

    def compute_gradients(angles):
        values = np.zeros(len(angles))
        gradients = np.zeros(angles.shape)
        for row, row_angles in enumerate(-angles):  # qulacs uses the opposite sign for rotation angles
            for circuit, observable, state, columns, coefficients in cones:
                for cone_columns, coefficient in zip(columns, coefficients, strict=True):
                    for index, angle in enumerate(row_angles[cone_columns].tolist()):
                        circuit.set_parameter(index, angle)
                    state.set_zero_state()
                    circuit.update_quantum_state(state)
                    values[row] += coefficient * observable.get_expectation_value(state).real
                    gradients[row, cone_columns] -= coefficient * np.array(circuit.backprop(observable))
        return values, gradients[:, : case["parameters"]]

    return compute_gradients


def train_weights(function, case):
    """Return the weights after plain gradient descent on the inputs of ``case``."""
    parameter_count = case["parameters"]
    labels, learning_rate, steps = case["training"]
    angles = case["angles"].reshape(-1, len(labels), case["angles"].shape[1]).copy()
    for _ in range(steps):
        values, gradients = function(angles.reshape(case["angles"].shape))
        residuals = values.reshape(-1, len(labels)) - labels
        gradient = np.einsum("ka,kai->ki", residuals, gradients.reshape(*residuals.shape, parameter_count)) / len(
            labels
        )
        angles[:, :, :parameter_count] -= learning_rate * gradient[:, None]
    return [angles[:, 0, :parameter_count]]


def time_function(function, case, row_count=None):
    """Return the seconds per row and step, and the outputs, for the first ``row_count`` rows (default: all)."""
    angles = case["angles"][:row_count]
    is_training = "training" in case
    steps = case["training"][-1] if is_training else 1
    outputs = None

    def run_workload():
        nonlocal outputs
        outputs = train_weights(function, case) if is_training else function(angles)

    seconds_per_row = measure_seconds(run_workload, 3) / len(angles) / steps
    return seconds_per_row, outputs


def time_tensorcircuit(case):
    """Return the result of ``time_function`` for the faster of two contractors."""
    tc.set_contractor("greedy", preprocessing=True)
    greedy = time_function(build_tensorcircuit_function(case), case)
    tc.set_contractor("plain")
    plain = time_function(build_tensorcircuit_function(case), case)
    return min(greedy, plain, key=lambda timing: timing[0])


if __name__ == "__main__":
    case = pickle.loads(Path(sys.argv[1]).read_bytes())
    results = {"TensorCircuit": time_tensorcircuit(case)}
    if "training" not in case:
        cones_per_row = sum(len(coefficients) for *_, coefficients in case["shapes"])
        results["qulacs"] = time_function(
            build_qulacs_function(case), case, row_count=max(1, MAX_QULACS_CONE_COUNT // cones_per_row)
        )
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
