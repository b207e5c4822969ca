"""The exact engines, the path sum and the samplers, compared with PennyLane's simulators and known values."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from qnngp_pl.circuits.circuit import PAULI_Z_INDEX, Circuit, Observables
from qnngp_pl.circuits.gates import Gate, build_fixed_kind, get_rotation_kind
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.simulation.pauli.paths import PathSum
from qnngp_pl.simulation.sampling.sampler import ShotSampler
from qnngp_pl.simulation.simulator import Simulator, get_simulator
from tests.support.systems import (
    SEEDS,
    A,
    add_random_noise,
    build_pauli_operator,
    build_reference_chain,
    build_reference_weights,
    generate_circuit,
    generate_word,
    run_reference_simulator,
)


def build_random_observable(rng, qubit_count):
    return [(generate_word(rng, qubit_count), rng.normal()) for _ in range(3)]


def build_expval(terms):
    coefficients = [coefficient for _, coefficient in terms]
    operators = [build_pauli_operator(word) for word, _ in terms]
    return qml.expval(qml.dot(coefficients, operators))


def check_against_pennylane(rng, circuit):
    """Compare two random observables and their Jacobian with PennyLane's parameter shifts."""
    observables = [build_random_observable(rng, circuit.qubit_count) for _ in range(2)]
    trainable = np.flatnonzero(rng.random(circuit.column_count) < 0.8)
    measured_circuit = MeasuredCircuit(circuit, Observables.from_terms(observables), trainable)
    angles = rng.uniform(-20, 20, (1, circuit.column_count))
    exact_simulator = Simulator(measured_circuit)
    values, entries = exact_simulator.compute_derivatives(angles)
    jacobian = np.zeros((len(observables), circuit.column_count))
    jacobian[measured_circuit.jacobian_entries] = entries[0]

    shifts = np.pi / 2 * np.eye(circuit.column_count)[trainable]
    shifted_angles = np.vstack([angles, angles + shifts, angles - shifts])
    measurements = [build_expval(terms) for terms in observables]
    expected = np.reshape(run_reference_simulator(circuit, shifted_angles, measurements), (len(observables), -1))
    plus_values, minus_values = np.split(expected[:, 1:], 2, axis=1)
    np.testing.assert_allclose(values[0], expected[:, 0], atol=1e-10)
    np.testing.assert_allclose(jacobian[:, trainable], (plus_values - minus_values) / 2, atol=1e-10)


@pytest.mark.parametrize(
    ("qubit_count", "layer_count", "value", "norm", "max_future", "max_past"),
    [(100, 3, -0.4565445662, 0.5858629024, 4, 7), (156, 4, 0.6182326710, 0.4877162482, 6, 13)],
)
def test_simulator_matches_reference_chain_values(qubit_count, layer_count, value, norm, max_future, max_past):
    ansatz = build_reference_chain(qubit_count, layer_count)
    angles = build_parameter_sets(ansatz, ansatz.filled(build_reference_weights(ansatz)), ansatz.encoded(A[None]))
    values, gradient = get_simulator(ansatz.measured_circuit).compute_derivatives(angles)
    assert values[0, 0] / ansatz.normalization == pytest.approx(value, abs=1e-9)
    assert np.linalg.norm(gradient) / ansatz.normalization == pytest.approx(norm, abs=1e-9)
    assert (ansatz.cones.max_future, ansatz.cones.max_past, ansatz.layers) == (max_future, max_past, layer_count)


@pytest.mark.parametrize("commuting", [False, True])
@given(seed=SEEDS, qubit_count=st.integers(1, 10), gate_count=st.integers(0, 45))
def test_simulator_matches_default_qubit_on_random_circuits(commuting, seed, qubit_count, gate_count):
    rng = np.random.default_rng(seed)
    check_against_pennylane(rng, generate_circuit(rng, qubit_count, gate_count, commuting))


@pytest.mark.slow
@given(seed=SEEDS, commuting=st.booleans())
def test_simulator_matches_density_matrix_with_noise(seed, commuting):
    rng = np.random.default_rng(seed)
    check_against_pennylane(rng, add_random_noise(rng, generate_circuit(rng, 4, 12, commuting)))


def test_path_sum_raises_above_path_limit():
    ansatz = qg.brick_wall(20, 9)
    path_sum = PathSum(ansatz.measured_circuit, ansatz.parameters)
    assert not path_sum.is_feasible
    with pytest.raises(ValueError, match="cannot be listed"):
        list(path_sum.iterate_paths(np.zeros((1, 0))))


def test_simulator_matches_closed_form_of_cnot_ladder_with_global_cone():
    rotations = [Gate(get_rotation_kind("Y"), (k,), k) for k in range(80)]
    ladder = [Gate(build_fixed_kind("CNOT"), (k, k + 1)) for k in range(79)]
    last_z = ((79, PAULI_Z_INDEX),)
    measured_circuit = MeasuredCircuit(
        Circuit(80, (*rotations, *ladder), 80), Observables.from_terms([[(last_z, 1.0)]]), np.arange(80)
    )
    angles = np.linspace(0, 0.3, 80)
    assert get_simulator(measured_circuit).compute_values(angles[None])[0, 0] == pytest.approx(np.prod(np.cos(angles)))


@pytest.mark.slow
def test_exact_simulation_raises_above_cone_width_limit():
    ansatz = qg.grid(10, 10, 13)
    with pytest.raises(qg.LimitError, match=r"cone of \d+ qubits.*Alternatives: fewer layers"):
        qg.sample(ansatz, ansatz.random_weights(seed=0), [0.0])


@pytest.mark.slow
def test_sampler_raises_above_live_qubit_limit():
    with pytest.raises(qg.LimitError, match="qubits alive at once, and the limit is 18"):
        ShotSampler(qg.grid(30, 30, 5).measured_circuit.circuit)
