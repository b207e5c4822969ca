"""Every exact engine matches reference values, and the selector picks a suitable one."""

from copy import replace
from functools import partial

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from benchmarks.deep_circuits import (
    apply_kicked_ising,
    apply_qaoa,
    build_ansatz_workload,
    build_function_workload,
    build_weight_17_observable,
    generate_regular_graph,
)
from benchmarks.depth import PUBLISHED_VALUES
from qnngp_pl.circuits.circuit import Observables
from qnngp_pl.circuits.gates import DEPHASING_NOISE, DEPOLARIZING_NOISE, Gate
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.simulation.engine import EngineWorkload
from qnngp_pl.simulation.pauli import cost
from qnngp_pl.simulation.pauli.cost import PauliPropagationCandidate
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.simulation.statevector.engine import ConeStateVectorEngine, StateVectorCandidate
from qnngp_pl.simulation.tensor_network.engine import TensorNetworkCandidate, TensorNetworkEngine
from qnngp_pl.simulation.term_groups import group_terms
from tests.support.systems import (
    build_pauli_operator,
    build_reference_chain,
    build_reference_weights,
    generate_circuit,
    generate_word,
    run_reference_simulator,
)

pytestmark = pytest.mark.slow

ENGINES = {
    "Pauli graph": PauliPropagationCandidate,
    "contraction": TensorNetworkCandidate,
    "state vector per cone": ConeStateVectorEngine,
    "state vector": None,
}
NOISY_ENGINES = ["Pauli graph", "contraction"]


def run_engine(engine_name, measured_circuit, angles):
    """Return the values and the dense Jacobian. A cone without gates always uses a Pauli graph."""
    candidates = [StateVectorCandidate(measured_circuit)]
    if ENGINES[engine_name]:
        candidates = [
            (ENGINES[engine_name] if group.shape else PauliPropagationCandidate)(measured_circuit, group)
            for group in group_terms(measured_circuit)
        ]
    values = np.zeros((len(angles), measured_circuit.observables.observable_count))
    entries = np.zeros((len(angles), len(measured_circuit.jacobian_entries.observable_indices)))
    for candidate in candidates:
        candidate.refine_estimate(EngineWorkload(len(angles), 100, 3), np.inf)
        candidate.compile_engine().accumulate_results(angles, values, entries)
    jacobian = np.zeros((*values.shape, angles.shape[1]))
    jacobian[:, *measured_circuit.jacobian_entries] = entries
    return values, jacobian


def add_random_noise(rng, circuit):
    gates = []
    rates = []
    for gate in circuit.gates:
        gates.append(gate)
        if rng.random() < 0.3:
            gates.append(
                Gate(
                    DEPHASING_NOISE if len(gate.qubits) == 1 and rng.random() < 0.5 else DEPOLARIZING_NOISE,
                    gate.qubits,
                    len(rates),
                )
            )
            rates.append(rng.uniform(0, 1))
    return replace(circuit, gates=tuple(gates), noise_rates=tuple(rates))


@pytest.mark.parametrize(
    ("engine_name", "is_noisy"),
    [*((engine_name, False) for engine_name in ENGINES), *((engine_name, True) for engine_name in NOISY_ENGINES)],
)
@given(
    seed=st.integers(0, 10**6),
    qubit_count=st.integers(1, 5),
    gate_count=st.integers(0, 30),
    row_count=st.sampled_from([1, 19]),
)
def test_engine_matches_pennylane_on_random_circuits(engine_name, is_noisy, seed, qubit_count, gate_count, row_count):
    rng = np.random.default_rng(seed)
    circuit = generate_circuit(rng, qubit_count, gate_count, commuting=seed % 2)
    circuit = add_random_noise(rng, circuit) if is_noisy else circuit
    observables = [[(generate_word(rng, qubit_count), rng.normal()) for _ in range(3)] for _ in range(2)]
    measured_circuit = MeasuredCircuit(circuit, Observables.from_terms(observables), np.arange(circuit.column_count))
    angles = rng.uniform(-7, 7, (row_count, circuit.column_count))
    values, jacobian = run_engine(engine_name, measured_circuit, angles)

    def compute_expected(row):
        return np.array(
            run_reference_simulator(
                circuit,
                row,
                [
                    qml.expval(qml.sum(*(coefficient * build_pauli_operator(word) for word, coefficient in terms)))
                    for terms in observables
                ],
            )
        )

    np.testing.assert_allclose(values[-1], compute_expected(angles[-1]), atol=1e-11)
    for column in rng.permutation(circuit.column_count)[:2]:
        shift = np.pi / 2 * np.eye(circuit.column_count)[column]
        np.testing.assert_allclose(
            jacobian[-1, :, column],
            (compute_expected(angles[-1] + shift) - compute_expected(angles[-1] - shift)) / 2,
            atol=1e-11,
        )


@pytest.mark.parametrize("engine_name", [engine_name for engine_name in ENGINES if ENGINES[engine_name]])
def test_engine_matches_reference_chain_values(engine_name):
    ansatz = build_reference_chain(156, 4)
    angles = build_parameter_sets(
        ansatz, ansatz.filled(build_reference_weights(ansatz)), ansatz.encoded(np.array([[0.3, 1.1]]))
    )
    values, jacobian = run_engine(engine_name, ansatz.measured_circuit, angles)
    np.testing.assert_allclose(
        [values.item(), np.linalg.norm(jacobian)], np.array([0.6182326710, 0.4877162482]) * 156**0.5, rtol=1e-9
    )


def test_pauli_engine_matches_state_vector_with_unpacked_strings(monkeypatch):
    measured_circuit, angles = build_ansatz_workload(qg.brick_wall(7, 4, seed=1), 2)
    monkeypatch.setattr("qnngp_pl.simulation.pauli.graph.MAX_PACKED_QUBITS", 1)
    monkeypatch.setattr(cost, "compile_graph", cost.compile_graph.__wrapped__)
    for actual, expected in zip(
        run_engine("Pauli graph", measured_circuit, angles),
        run_engine("state vector", measured_circuit, angles),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_tensor_network_engine_matches_state_vector_with_blas_steps():
    measured_circuit, angles = build_ansatz_workload(qg.brick_wall(14, 16), 1)
    for actual, expected in zip(
        run_engine("contraction", measured_circuit, angles),
        run_engine("state vector", measured_circuit, angles),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-11)


def test_simulator_row_result_is_independent_of_batch():
    measured_circuit, angles = build_ansatz_workload(qg.brick_wall(100, 4), 20)
    for single_result, batch_result in zip(
        get_simulator(measured_circuit).compute_derivatives(angles[3:4]),
        get_simulator(measured_circuit).compute_derivatives(angles),
        strict=True,
    ):
        np.testing.assert_array_equal(single_result[0], batch_result[3])


@pytest.mark.parametrize("name", PUBLISHED_VALUES)
def test_device_matches_published_kicked_ising_values(name):
    function, reference = PUBLISHED_VALUES[name]
    assert qml.QNode(function, qml.device("qnngp.lightcone"))() == pytest.approx(reference, abs=1e-12)


def test_device_simulates_wide_cones_only_at_clifford_angles():
    def build_qnode(kick):
        return qml.QNode(partial(apply_kicked_ising, 12, qml.Z(62), kick), qml.device("qnngp.lightcone"))

    assert build_qnode(np.pi)() == pytest.approx(1)
    # At π/2, five steps make the weight-17 observable a stabilizer, with the value -1 (Kim et al., Figure 3c).
    stabilizer = qml.QNode(
        partial(apply_kicked_ising, 5, build_weight_17_observable(), np.pi / 2), qml.device("qnngp.lightcone")
    )
    assert (stabilizer(), build_qnode(np.pi / 2)()) == pytest.approx((-1, 0))
    with pytest.raises(qg.LimitError, match="Alternatives"):
        build_qnode(0.7)()


def test_device_matches_default_qubit_at_trainable_clifford_angles():
    def circuit(angles):
        qml.StronglyEntanglingLayers(angles, range(3))
        return qml.expval(qml.Z(0))

    angles = qml.numpy.array(np.random.default_rng(0).integers(4, size=(2, 3, 3, 3)) * np.pi / 2)
    lightcone_qnode, reference_qnode = (
        qml.QNode(circuit, qml.device(device_name)) for device_name in ("qnngp.lightcone", "default.qubit")
    )
    for row_angles in angles:
        np.testing.assert_allclose(lightcone_qnode(row_angles), reference_qnode(row_angles), atol=1e-12)
        np.testing.assert_allclose(
            qml.grad(lightcone_qnode)(row_angles), qml.grad(reference_qnode)(row_angles), atol=1e-12
        )


def test_selector_compiles_only_selected_graphs(monkeypatch):
    compiled_keys = []
    compile_graph = cost.compile_graph
    monkeypatch.setattr(cost, "compile_graph", lambda *key: compiled_keys.append(key) or compile_graph(*key))
    measured_circuit, angles = build_ansatz_workload(qg.brick_wall(100, 12), 1)
    assert TensorNetworkEngine in map(type, get_simulator(measured_circuit).select_engines(angles, 3))
    assert all(width < 10 for _, _, width in compiled_keys)


def test_group_terms_merges_cones_with_reordered_commuting_gates():
    measured_circuit, _ = build_function_workload(partial(apply_qaoa, np.ones((1, 2)), generate_regular_graph(100)), 1)
    assert len(group_terms(measured_circuit)) <= 3 < len({cone.shape for cone in measured_circuit.cones})
