"""Measurement wires, shapes and distributions match ``default.qubit`` at any shot count."""

import copy

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from pennylane.exceptions import DeviceError
from scipy import stats

import qnngp_pl as qg
from tests.support.frameworks import create_qnode_pair
from tests.support.runs import TINY_CONFIG, run_command
from tests.support.systems import assert_within_errors

DEVICES = ["qnngp.lightcone", "qnngp.aer"]


def create_seeded_qnode(function, device="qnngp.lightcone", seed=0, **options):
    return qml.QNode(function, qml.device(device, seed=seed), **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("wires", [[0, 1, 2, 3], [2, 0, 3, 1], ["b", 7, "a", 0]])
@pytest.mark.parametrize("all_outcomes", [False, True])
def test_counts_include_wires_with_empty_decomposition(device, wires, all_outcomes):
    def circuit():
        qml.BasisEmbedding([1, 0, 1, 0], wires)
        return qml.counts(all_outcomes=all_outcomes)

    counts = create_seeded_qnode(circuit, device, shots=5)()
    assert counts == create_seeded_qnode(circuit, "default.qubit", shots=5)()
    assert wires != [0, 1, 2, 3] or counts["1010"] == 5


@pytest.mark.parametrize("device", DEVICES)
def test_probs_are_frequencies_of_single_shot_batch(device):
    def circuit(angles):
        qml.RY(angles, 0)
        qml.CNOT([0, 1])
        return qml.expval(qml.X(1)), qml.probs([0, 1])

    counts = 1000 * create_seeded_qnode(circuit, device, shots=1000)(np.full(20, 0.7))[1]
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    assert (counts.round().sum(axis=1) == 1000).all()
    assert (counts[:, 1:3] == 0).all()


@pytest.mark.parametrize("device", DEVICES)
def test_eigenstate_has_zero_variance_and_shot_noise(device):
    observable = np.sin(0.7) * qml.X(0) + np.cos(0.7) * qml.Z(0)

    def circuit(angles):
        qml.RY(angles, 0)
        return qml.var(observable), qml.expval(qml.Hermitian(qml.matrix(observable), 0))

    variances, means = create_seeded_qnode(circuit, device, shots=1000)(np.full(40, 0.7))
    assert (variances >= 0).all()
    np.testing.assert_allclose([variances, means], [[0] * 40, [1] * 40], atol=1e-12)


@pytest.mark.parametrize("shots", [50, 3_000_000])
def test_var_matches_sample_variance_distribution_for_independent_qubits(shots):
    def circuit(angles):
        qml.RY(angles, 0)
        qml.RY(angles, 1)
        return qml.var(qml.Z(0) + qml.Z(1))

    # The sum is 0 or ±2 with equal probability, so the variance of S shots has mean 2 (1 - 1/S) and variance 4/S.
    variances = create_seeded_qnode(circuit, shots=shots)(np.full(2000, np.pi / 2))
    z_scores = (variances - 2 * (1 - 1 / shots)) * np.sqrt(shots / 4)
    assert_within_errors([z_scores.mean(), z_scores.var()], [0, 1], [2000**-0.5, (2 / 2000) ** 0.5])


@pytest.mark.parametrize(("shots", "is_wide"), [(1_000_001, False), (10**9, True), (10**13, False)])
def test_rare_outcome_counts_are_integer_and_poisson(shots, is_wide):
    def circuit(angles):
        qml.RY(angles, 0)
        for wire in range(1, 12 * is_wide):
            qml.H(wire)
        return qml.probs([0]), qml.expval(qml.sum(*map(qml.Z, range(12))) if is_wide else qml.Z(0))

    event_counts = shots * create_seeded_qnode(circuit, shots=shots)(np.full(400, 2 * np.arcsin(shots**-0.5)))[0][:, 1]
    np.testing.assert_allclose(event_counts, event_counts.round(), atol=0.01)
    observed = np.bincount(np.minimum(event_counts.round().astype(int), 3), minlength=4)
    expected = np.append(stats.poisson.pmf([0, 1, 2], 1), stats.poisson.sf(2, 1))
    assert stats.chisquare(observed, 400 * expected).pvalue > 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("shots", [256, 257, 5000])
@pytest.mark.parametrize(("qubit_count", "angle"), [(1, 0.4), (8, 0.4), (8, 0.02)])
def test_output_is_binomial_below_and_above_approximation_threshold(qubit_count, angle, shots):
    ansatz, network_count = qg.from_layers([qg.Layer("Y" * qubit_count)], 1), 8000
    device = qml.device("qnngp.lightcone", seed=0)
    outputs = qg.sample(ansatz, np.full((network_count, 1, qubit_count), angle), [0.0], device=device, shots=shots)[
        :, 0
    ]
    one_counts = (1 - outputs / np.sqrt(qubit_count)) / 2 * qubit_count * shots
    np.testing.assert_allclose(one_counts, one_counts.round(), atol=1e-6)
    distribution = stats.binom(qubit_count * shots, np.sin(angle / 2) ** 2)
    z_scores = (one_counts - distribution.mean()) / distribution.std()
    powers = np.array([z_scores, z_scores**2, z_scores**3])
    assert_within_errors(
        powers.mean(axis=1), [0, 1, distribution.stats("s")], powers.std(axis=1) / np.sqrt(network_count)
    )


@pytest.mark.slow
def test_run_reports_shot_approximation(tmp_path, capsys):
    assert not qg.run(TINY_CONFIG, tmp_path / "real").summary["stood_in"]
    assert qg.run(TINY_CONFIG, tmp_path / "many", {"shots.measurement": 1000}).summary["stood_in"]
    assert "fewer real shots stood in" in run_command(capsys, "report", tmp_path / "many")[1]
    assert "fewer real shots stood in" in (tmp_path / "many/report.html").read_text()


@pytest.mark.parametrize("shots", [None, 10])
def test_projector_supports_eleven_wires(shots):
    def circuit():
        qml.X(3)
        return qml.expval(qml.Projector(np.arange(11) == 3, range(11))), qml.expval(qml.Projector([0] * 11, range(11)))

    assert create_seeded_qnode(circuit, shots=shots)() == (1, 0)


def test_density_matrix_raises_over_memory_limit():
    with pytest.raises(qg.LimitError, match="density matrix of 18 wires would take 1,024.0 GiB"):
        create_seeded_qnode(lambda: qml.density_matrix(range(18)))()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shots", [None, 4])
def test_global_phase_preserves_batch_axis(device, shots):
    def circuit(phases):
        qml.GlobalPhase(phases)
        return qml.expval(qml.Z(0))

    assert create_seeded_qnode(circuit, device, shots=shots)(np.ones(3)).tolist() == [1, 1, 1]


def sample_random_bits(device):
    return qml.QNode(lambda: qml.H(0) and qml.sample(wires=0), device, shots=200)().ravel().tolist()


def test_device_accepts_pennylane_seed_types():
    def sample_with_seed(create_seed):
        np.random.seed(1)  # noqa: NPY002
        return sample_random_bits(qml.device("qnngp.lightcone", seed=create_seed()))

    for create_seed in (lambda: "global", lambda: np.random.default_rng(3), lambda: np.random.SeedSequence(4)):
        assert sample_with_seed(create_seed) == sample_with_seed(create_seed) != sample_with_seed(lambda: None)


def test_unseeded_device_copies_draw_different_samples():
    unseeded = qml.device("qnngp.lightcone")
    # A forked worker holds a copy of its parent's memory.
    assert sample_random_bits(copy.deepcopy(unseeded)) != sample_random_bits(copy.deepcopy(unseeded))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("wires", [[0, 1, 2], ["b", 7, "a"]])
def test_measurements_without_wires_follow_mid_circuit_measurement(device, wires):
    def circuit():
        qml.X(wires[1])
        qml.cond(qml.measure(wires[1], reset=True), qml.X)(wires[2])
        qml.Z(wires[0])
        return qml.counts(), qml.sample(), qml.probs()

    np.testing.assert_equal(
        create_seeded_qnode(circuit, device, shots=3)(), create_seeded_qnode(circuit, "default.qubit", shots=3)()
    )


@pytest.mark.parametrize(
    "condition",
    [
        lambda bits: sum(bits) > 3,
        lambda bits: sum(bits) % 2,
        lambda bits: bits[0] & bits[1] & (bits[4] == 0),
        lambda bits: bits[0] + 2 * bits[5] > bits[2],
    ],
)
def test_condition_on_many_bits_matches_closed_form(condition):
    angles = np.linspace(0.5, 2.5, 8)

    def circuit(angle):
        bits = [qml.RY(angles[wire], wire) and qml.measure(wire) for wire in range(8)]
        qml.cond(condition(bits), qml.RY, qml.RX)(angle, 8)
        return qml.expval(qml.X(8)), qml.expval(sum(bits))

    outcomes = np.indices((2,) * 8).reshape(8, -1)
    one_probabilities = np.sin(angles[:, None] / 2) ** 2
    probability = np.where(outcomes, one_probabilities, 1 - one_probabilities).prod(axis=0) @ condition(outcomes)
    node = create_seeded_qnode(circuit)
    with qml.Tracker(node.device) as tracker:
        assert node(0.7) == pytest.approx((probability * np.sin(0.7), one_probabilities.sum()))
    assert tracker.history["resources"][0].num_gates < 2500
    assert qml.grad(lambda angle: node(angle)[0])(qml.numpy.array(0.7)) == pytest.approx(probability * np.cos(0.7))


@pytest.mark.parametrize("shots", [2 * 10**8, 10**12])
def test_counts_of_many_shots_match_probabilities(shots):
    def circuit(angles):
        qml.RY(angles, 0)
        qml.CNOT([0, 1])
        qml.X(1)
        qml.H(2)
        return qml.counts(wires=[1, 0]), qml.counts(qml.Z(0) + 2 * qml.X(2), all_outcomes=True)

    angles = np.array([0.4, 2.0])
    for angle, bit_counts, value_counts in zip(angles, *create_seeded_qnode(circuit, shots=shots)(angles), strict=True):
        assert bit_counts.keys() == {"01", "10"}
        assert sum(bit_counts.values()) == shots
        assert value_counts == {-3: 0, -1: 0, 1: bit_counts["01"], 3: bit_counts["10"]}
        assert_within_errors(bit_counts["01"] / shots, np.sin(angle / 2) ** 2, np.sin(angle) / 2 / np.sqrt(shots))


@pytest.mark.parametrize("measure", [lambda: qml.sample(wires=0), lambda: qml.counts(wires=range(12))])
def test_raw_shots_over_memory_limit_raise_before_sampling(measure):
    with pytest.raises(qg.LimitError, match="200,000,000 shots"):
        create_seeded_qnode(measure, shots=2 * 10**8)()


def test_mid_circuit_measurements_match_default_qubit():
    def circuit(angles):
        qml.RY(angles[0], 0)
        qml.RY(angles[1], 1)
        first, second = qml.measure(0, reset=True), qml.measure(1)
        qml.cond(first & ~second, qml.RX)(angles[2], 2)
        qml.CNOT([2, 0])
        return qml.expval(qml.Z(0)), qml.expval(first - 3 * second), qml.var(first), qml.probs(op=[second, first])

    angles = pnp.array([0.7, 1.9, 2.2])
    compute_actual, compute_expected = (
        lambda angles, node=node: pnp.hstack(node(angles)) for node in create_qnode_pair(circuit)
    )
    np.testing.assert_allclose(compute_actual(angles), compute_expected(angles), atol=1e-12)
    np.testing.assert_allclose(qml.jacobian(compute_actual)(angles), qml.jacobian(compute_expected)(angles), atol=1e-12)


def test_mid_circuit_values_support_sampling_but_not_postselection():
    def circuit(postselect):
        qml.X(0)
        first, second = qml.measure(0, postselect=postselect), qml.measure(1)
        return qml.sample(2 * first + second), qml.sample([second, first])

    node = qml.QNode(circuit, qml.device("qnngp.lightcone", wires=2), shots=3)
    value, bits = node(None)
    assert (value.tolist(), bits.tolist()) == ([2] * 3, [[0, 1]] * 3)
    with pytest.raises(DeviceError, match="postselection"):
        node(1)
