"""The shot samplers match PennyLane's simulators and exact values."""

from copy import replace
from functools import partial, reduce

import numba
import numpy as np
import pennylane as qml
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import qnngp_pl as qg
from benchmarks.deep_circuits import apply_qaoa, generate_regular_graph
from qnngp_pl import limits
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import Gate, build_fixed_kind
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.simulation.jit import parallel
from qnngp_pl.simulation.sampling.mps import MPSSampler
from qnngp_pl.simulation.sampling.sampler import ShotSampler
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.utils.rng import RandomStream
from tests.support.systems import (
    SEEDS,
    add_random_noise,
    assert_within_errors,
    generate_circuit,
    run_reference_simulator,
)

pytestmark = pytest.mark.slow


def check_distribution(bits, probabilities):
    """Assert that no impossible outcome occurs and that the common ones pass a chi-squared test.

    Qubit 0 is the highest bit.
    """
    bit_weights = 1 << np.arange(bits.shape[1])[::-1]
    counts = np.bincount(bits @ bit_weights, minlength=len(probabilities))
    expected = probabilities * len(bits)
    is_common = expected > 10
    assert counts[expected < 1e-9].sum() == 0
    statistic = np.sum((counts - expected)[is_common] ** 2 / expected[is_common])
    assert stats.chi2.sf(statistic, is_common.sum()) > 1e-5


@pytest.mark.parametrize(("row_count", "shot_count"), [(1, 40_000), (10_000, 3)])
@given(seed=SEEDS, qubit_count=st.integers(1, 10))
def test_sampler_matches_default_qubit_joint_distribution(row_count, shot_count, seed, qubit_count):
    rng = np.random.default_rng(seed)
    circuit = generate_circuit(rng, qubit_count, 4 * qubit_count)
    angles = rng.uniform(-9, 9, circuit.column_count)
    bits = ShotSampler(circuit).sample_bits(
        np.tile(angles, (row_count, 1)), RandomStream(seed).generate_row_keys(0, row_count), shot_count
    )
    check_distribution(
        bits.reshape(-1, qubit_count), run_reference_simulator(circuit, angles, [qml.probs(range(qubit_count))])
    )


@given(seed=SEEDS, flip_readout=st.booleans())
def test_sampler_matches_density_matrix_with_noise(seed, flip_readout):
    rng = np.random.default_rng(seed)
    circuit = add_random_noise(rng, generate_circuit(rng, 3, 9))
    circuit = replace(circuit, readout_errors=tuple(map(tuple, rng.uniform(0, 0.2, (3, 2)))))
    angles = rng.uniform(0, 7, circuit.column_count)
    expected_probabilities = run_reference_simulator(circuit, angles, [qml.probs(range(3))])
    bits = ShotSampler(circuit).sample_bits(
        angles[None], RandomStream(seed).generate_row_keys(0, 1), 60_000, flip_readout
    )[0]
    for parity in (0, 1):
        rates = np.array(circuit.readout_errors)
        if flip_readout and parity:
            rates = rates[:, ::-1]
        confusion_matrices = [
            np.array([[1 - p_zero_to_one, p_one_to_zero], [p_zero_to_one, 1 - p_one_to_zero]])
            for p_zero_to_one, p_one_to_zero in rates
        ]
        check_distribution(bits[parity::2], reduce(np.kron, confusion_matrices) @ expected_probabilities)


def test_results_are_independent_of_chunks_and_threads(monkeypatch):
    ansatz = qg.brick_wall(40, 3)
    angles = build_parameter_sets(
        ansatz, ansatz.filled(ansatz.random_weights(70, seed=0)), ansatz.encoded(np.array([[0.5]]))
    )
    sampler = ShotSampler(ansatz.measured_circuit.circuit)
    keys = RandomStream(0).generate_row_keys(0, 70)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    bits = sampler.sample_bits(angles, keys, 9)
    _, derivatives = get_simulator(ansatz.measured_circuit).compute_derivatives(angles)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(parallel, "MIN_STEPS_PER_THREAD", 1)
    assert np.array_equal(bits[3:], sampler.sample_bits(angles[3:], RandomStream(0).generate_row_keys(3, 67), 9))
    assert np.array_equal(bits[5:6, 3:], sampler.sample_bits(angles[5:6], keys[5:6], 6, first_shot=3))
    assert np.array_equal(derivatives[3:], get_simulator(ansatz.measured_circuit).compute_derivatives(angles[3:])[1])


def test_shots_are_independent_between_rows_streams_and_qubits():
    sampler = ShotSampler(Circuit(30, tuple(Gate(build_fixed_kind("H"), (k,)) for k in range(30)), 0))
    streams = [RandomStream(0), RandomStream(1), RandomStream(0, (0,)), RandomStream(0, (1,))]
    no_angles = np.zeros((5, 0))
    bits = np.concatenate([sampler.sample_bits(no_angles, stream.generate_row_keys(0, 5), 2000) for stream in streams])
    signs = 1 - 2.0 * bits
    by_row = signs.reshape(20, -1)
    by_qubit = signs.reshape(-1, 30).T
    for series in (by_row, by_qubit):
        correlations = np.corrcoef(series)[np.triu_indices(len(series), 1)]
        assert_within_errors(correlations, 0, series.shape[1] ** -0.5)
    # Seeds count through both rows and shots, so a row's next shot must not repeat the next row's shot.
    diagonal_products = signs[:-1, 1:] * signs[1:, :-1]
    assert_within_errors(diagonal_products.mean(), 0, diagonal_products.size**-0.5)


@given(seed=SEEDS, qubit_count=st.integers(1, 9), has_clifford_angles=st.booleans())
def test_low_rank_sampler_matches_trajectory_bits(seed, qubit_count, has_clifford_angles):
    rng = np.random.default_rng(seed)
    circuit = generate_circuit(rng, qubit_count, 4 * qubit_count)
    if has_clifford_angles:
        angles = np.pi / 2 * rng.integers(4, size=(1, circuit.column_count))
    else:
        angles = rng.uniform(0, 7, (1, circuit.column_count))
    keys = RandomStream(seed).generate_row_keys(0, 1)
    sampler = ShotSampler(circuit)
    sampler._full_state_program = None
    sampler._estimate_low_rank_cost = lambda shot_count: np.inf
    trajectory_bits = sampler.sample_bits(angles, keys, 8500)
    sampler._estimate_low_rank_cost = lambda shot_count: 0
    low_rank_bits = sampler.sample_bits(angles, keys, 8500)
    assert np.array_equal(trajectory_bits, low_rank_bits)


def test_low_rank_sampler_matches_exact_value_of_wide_chain():
    ansatz = qg.brick_wall(60, 6)
    sampler = ShotSampler(ansatz.measured_circuit.circuit)
    assert sampler._estimate_low_rank_cost(4000) < min(
        sampler._estimate_trajectory_cost(4000), sampler._mps_sampler.estimate_cost(4000)
    )
    weights = ansatz.random_weights(seed=0)
    device = qml.device("qnngp.lightcone", seed=0)
    shot_count = 100_000
    measured = qg.qnode(ansatz, device, shots=shot_count)(weights, [1.0])
    assert_within_errors(measured, qg.sample(ansatz, weights, [1.0]), 1.5 / shot_count**0.5)


@given(seed=st.integers(0, 10**6))
def test_mps_sampler_matches_default_qubit_joint_distribution(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(4).tolist()
    full_circuit = generate_circuit(rng, 4, 24)
    neighbor_gates = [gate for gate in full_circuit.gates if abs(gate.qubits[0] - gate.qubits[-1]) <= 1]
    circuit = replace(
        full_circuit, gates=tuple(replace(gate, qubits=tuple(order[k] for k in gate.qubits)) for gate in neighbor_gates)
    )
    angles = rng.uniform(0, 7, circuit.column_count)
    shot_count = 4000
    sampler = MPSSampler.from_circuit(circuit)
    assume(sampler is not None)
    outcomes = sampler.sample_row(angles, RandomStream(seed).generate_row_keys(0, shot_count)) @ [8, 4, 2, 1]
    expected_probabilities = run_reference_simulator(circuit, angles, [qml.probs(range(4))])
    assert_within_errors(
        np.bincount(outcomes, minlength=16) / shot_count,
        expected_probabilities,
        np.sqrt(expected_probabilities * (1 - expected_probabilities) / shot_count) + 1 / shot_count,
    )


def test_shot_means_match_exact_values_of_deep_chain():
    ansatz = qg.brick_wall(40, 12)
    weights = ansatz.random_weights(4, seed=0)
    measured = qg.sample(ansatz, weights, [0.5], device=qml.device("qnngp.lightcone", seed=0), shots=256)
    assert_within_errors(measured, qg.sample(ansatz, weights, [0.5]), 1.1 / 16)


def test_normal_approximation_matches_moments_of_joint_shots(monkeypatch):
    row_count = 1000
    angles = np.broadcast_to(np.array([[0.6], [0.9]]), (1, 2, row_count))
    circuit = partial(apply_qaoa, edges=generate_regular_graph(10))
    joint_means = qml.QNode(circuit, qml.device("qnngp.lightcone", seed=0), shots=300)(angles)
    monkeypatch.setattr("qnngp_pl.backends.lightcone.is_sampling_feasible", lambda _: False)
    monkeypatch.setattr("qnngp_pl.backends.lightcone.get_outcome_table", lambda *_: None)
    monkeypatch.setattr("qnngp_pl.plugin.grouping.has_few_outcomes", lambda *_: False)
    approximate_means = qml.QNode(
        partial(circuit, edges=generate_regular_graph(10)[::-1]), qml.device("qnngp.lightcone", seed=1), shots=300
    )(angles)
    assert_within_errors(approximate_means.mean(), joint_means.mean(), joint_means.std() * np.sqrt(2 / row_count))
    assert_within_errors(np.log(approximate_means.var() / joint_means.var()), 0, 2 / np.sqrt(row_count))


def test_device_samples_wide_graph_only_above_shot_threshold():
    qnode = qml.QNode(
        partial(apply_qaoa, np.array([[0.6, 0.9]]), generate_regular_graph(120)), qml.device("qnngp.lightcone", seed=0)
    )
    assert_within_errors(qml.set_shots(qnode, 10_000)(), qnode(), np.sqrt(2 * 180 / 10_000))
    with pytest.raises(qg.LimitError, match=f"over {limits.NORMAL_APPROXIMATION_SHOTS}"):
        qml.set_shots(qnode, 100)()
