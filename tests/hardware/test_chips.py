"""Chips: layouts, the noise model, readout flips, crosstalk and the fitted damping."""

from itertools import pairwise

import numpy as np
import pennylane as qml
import pytest
import rustworkx as rx
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from qnngp_pl.backends.qiskit_circuits import build_native_circuit
from qnngp_pl.circuits.noise import add_chip_noise, find_circuit_layout
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.evaluation.regression import fit_damping
from qnngp_pl.hardware.path_search import find_best_path
from qnngp_pl.simulation.sampling.sampler import get_sampler
from qnngp_pl.utils.rng import RandomStream
from tests.support.runs import CONFIGS
from tests.support.systems import assert_within_errors

CHIP_NAMES = ["fake_fez", "fake_torino", "fake_marrakesh", "fake_sherbrooke"]


@given(seed=st.integers(0, 2**32), node_count=st.integers(3, 9))
def test_path_search_matches_brute_force(seed, node_count):
    rng = np.random.default_rng(seed)
    graph = rx.undirected_gnp_random_graph(node_count, 0.4, seed=seed)
    node_costs = dict(enumerate(rng.random(node_count)))
    edge_costs = {tuple(sorted(edge)): rng.random() for edge in graph.edge_list()}
    paths = []
    for paths_by_end in rx.all_pairs_all_simple_paths(graph).values():
        for paths_to_one_end in paths_by_end.values():
            paths.extend(map(list, paths_to_one_end))

    def compute_cost(path):
        return sum(node_costs[node] for node in path) + sum(edge_costs[min(pair), max(pair)] for pair in pairwise(path))

    assert len(find_best_path(node_costs, edge_costs, None)) == max(map(len, paths), default=0)
    for length in range(2, node_count + 1):
        min_cost = min((compute_cost(path) for path in paths if len(path) == length), default=0)
        assert compute_cost(find_best_path(node_costs, edge_costs, length)) == pytest.approx(min_cost)


@pytest.mark.parametrize("chip_name", CHIP_NAMES)
def test_layout_uses_working_couplers_without_swaps(chip_name):
    chip = qg.chip(chip_name)
    assert any(coupler.error == 1 for coupler in chip.couplers)
    for ansatz in (qg.hardware_native(chip, 4, qubits=110), qg.brick_wall(50, 3)):
        circuit = ansatz.measured_circuit.circuit
        physical_qubits = find_circuit_layout(circuit, chip)
        body = build_native_circuit(circuit, chip, True).body
        two_qubit_gates = [gate for gate in body.data if len(gate.qubits) == 2]
        used_couplers = [[body.find_bit(qubit).index for qubit in gate.qubits] for gate in two_qubit_gates]
        assert len(set(physical_qubits)) == ansatz.qubits
        assert len(used_couplers) == sum(len(gate.qubits) == 2 for gate in circuit.gates)
        assert max(chip.coupler_error(*pair) for pair in used_couplers) <= 0.1
        assert max(chip.qubits[physical_qubit].readout_error for physical_qubit in physical_qubits) <= 0.15


def test_layout_reports_widest_chain_if_embedding_fails():
    chip = qg.chip("fake_fez")
    with pytest.raises(qg.InputError, match=r"widest chain that would has (\d+)") as raised:
        find_circuit_layout(qg.brick_wall(140, 3).measured_circuit.circuit, chip)
    max_qubit_count = int(str(raised.value).split("would has ")[1].split()[0])
    assert len(find_circuit_layout(qg.brick_wall(max_qubit_count, 3).measured_circuit.circuit, chip)) == max_qubit_count
    for ansatz in (qg.brick_wall(max_qubit_count + 1, 3), qg.grid(3, 3, 5)):
        with pytest.raises(qg.InputError, match="without SWAPs"):
            find_circuit_layout(ansatz.measured_circuit.circuit, chip)


def test_layout_embeds_ring_of_12_qubits():
    chip = qg.chip("fake_fez")
    assert len(find_circuit_layout(qg.brick_wall(12, 3, ring=True).measured_circuit.circuit, chip)) == 12


@pytest.mark.slow
@pytest.mark.parametrize("chip_name", CHIP_NAMES[:3])
def test_lightcone_noise_model_matches_aer_on_8_qubits(chip_name):
    ansatz = qg.brick_wall(8, 4)
    weights = ansatz.random_weights(6, seed=0)
    inputs = [0.4, 2.0]
    lightcone_outputs = qg.sample(ansatz, weights, inputs, device=qml.device("qnngp.lightcone", backend=chip_name))
    aer_outputs = qg.sample(ansatz, weights, inputs, device=qml.device("qnngp.aer", backend=chip_name))
    ideal_outputs = qg.sample(ansatz, weights, inputs)
    prior_std = np.sqrt(qg.kernels(ansatz, inputs).prior_variance)
    assert np.abs(lightcone_outputs - aer_outputs).max() < 0.03 * prior_std
    assert np.abs(lightcone_outputs - aer_outputs).max() < np.abs(ideal_outputs - aer_outputs).max() / 3


def test_aer_noisy_shots_match_density_matrix():
    ansatz = qg.brick_wall(4, 3)
    device = qml.device("qnngp.aer", backend="fake_torino", seed=0)
    weights = ansatz.random_weights(2, seed=0)
    shot_count = 20_000
    measured = qg.sample(ansatz, weights, [1.0], device=device, shots=shot_count)
    exact = qg.sample(ansatz, weights, [1.0], device=device)
    assert_within_errors(measured, exact, 1.5 / shot_count**0.5)
    with pytest.raises(qg.LimitError, match="manages 20 qubits, not 40"):
        qg.sample(qg.brick_wall(40, 3), np.zeros((3, 40)), [1.0], device=device, shots=10)


def test_readout_flipping_cancels_bias():
    chip = qg.chip("fake_marrakesh")
    ansatz = qg.hardware_native(chip, 3)
    shot_count = 100_000
    weights = ansatz.random_weights(1, seed=0)
    exact = qg.sample(ansatz, weights, [1.0], device=qml.device("qnngp.lightcone", backend=chip))[0, 0]
    angles = build_parameter_sets(ansatz, ansatz.filled(weights), ansatz.encoded(np.ones((1, 1))))
    circuit = add_chip_noise(ansatz.measured_circuit.circuit, chip)
    bias = (
        sum(readout_error_1 - readout_error_0 for readout_error_0, readout_error_1 in circuit.readout_errors)
        / ansatz.normalization
    )
    assert abs(bias) > 10 / np.sqrt(shot_count)
    for flip, expected in ((True, exact), (False, exact + bias)):
        bits = get_sampler(circuit).sample_bits(angles, RandomStream(0).generate_row_keys(0, 1), shot_count, flip)[0]
        outputs = (1 - 2.0 * bits).sum(axis=1) / ansatz.normalization
        assert_within_errors(outputs.mean(), expected, outputs.std() / np.sqrt(shot_count))


def test_crosstalk_check_passes_clean_chip_and_detects_leak():
    from experiments.chip_noise.study import LeakyBackend

    chip = qg.chip("fake_fez")
    ansatz = qg.hardware_native(chip, 3, qubits=40)
    weights = ansatz.random_weights(seed=0)
    device = qml.device("qnngp.lightcone", backend=chip, seed=0)
    clean = qg.crosstalk(ansatz, weights, [1.0], device=device, shots=20_000)
    leaky = qg.crosstalk(ansatz, weights, [1.0], device=LeakyBackend(ansatz, chip), shots=20_000)
    assert leaky.p_value < 1e-6
    assert clean.p_value > 1e-3
    gradient = qml.grad(qg.qnode(ansatz, device))(qml.numpy.array(weights), [1.0])
    assert_within_errors(clean.single, gradient.ravel()[clean.slots], clean.error)


@pytest.mark.parametrize("damping", [0.7, 0.95])
def test_damping_interval_has_nominal_coverage_with_offset(damping):
    generator = np.random.default_rng(0)
    trial_count = 400
    ideal = generator.normal(1, 1, (trial_count, 100, 3))
    measured = damping * ideal + 0.3 + generator.normal(0, 0.2, (trial_count, 100, 1))
    is_covered = [fitted.low <= damping <= fitted.high for fitted in map(fit_damping, measured, ideal, strict=True)]
    assert_within_errors(np.mean(is_covered), 0.95, np.sqrt(0.95 * 0.05 / trial_count))


@pytest.mark.slow
@pytest.mark.parametrize("measure_at", [[], [0]])
def test_fitted_damping_matches_calibration_at_finite_width(measure_at, tmp_path, no_report):
    overrides = {
        "device": {"name": "lightcone", "backend": "fake_fez"},
        "shots": {"policy": "exact"},
        "ensemble.networks": 10_000,
        "training.measure_at": measure_at,
    }
    fitted, calibration = qg.run(CONFIGS / "ibm_open_plan.yaml", tmp_path, overrides).damping
    assert fitted.high - fitted.low < (0.02 if measure_at else 0.06)
    assert_within_errors(fitted.estimate, calibration, (fitted.high - fitted.low) / 4)


def test_hardware_native_rejects_chip_name():
    with pytest.raises(qg.InputError, match=r"qnngp_pl.chip\('fake_fez'\)"):
        qg.hardware_native("fake_fez", 3)
