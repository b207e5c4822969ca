"""The plugin's devices and gradient transform match ``default.qubit`` on plain PennyLane circuits."""

import pickle

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane import numpy as pnp
from pennylane.exceptions import DeviceError
from scipy.stats import unitary_group

import qnngp_pl as qg
from tests.support.frameworks import create_qnode, create_qnode_pair
from tests.support.systems import assert_within_errors

pytestmark = pytest.mark.slow

DEVICES = ["qnngp.lightcone", "qnngp.aer"]
WIRE_LABELS = ["a", 3, "q", 0, -1]
ROTATIONS = [
    qml.RX,
    qml.RY,
    qml.RZ,
    qml.PhaseShift,
    qml.Rot,
    qml.U2,
    qml.IsingXY,
    qml.IsingZZ,
    qml.CRX,
    qml.CRY,
    qml.CRot,
    qml.ControlledPhaseShift,
    qml.SingleExcitation,
    qml.PSWAP,
    qml.IsingYY,
]
FIXED_GATES = [qml.H, qml.S, qml.SX, qml.CNOT, qml.CZ, qml.CY, qml.ISWAP, qml.Toffoli, qml.ECR]


def generate_quantum_function(rng, is_batched):
    """Return a circuit with shared and computed parameters, and one to three differentiable measurements."""

    def draw_wires(wire_count):
        return [WIRE_LABELS[k] for k in rng.choice(len(WIRE_LABELS), wire_count, replace=False)]

    def draw_pauli(wire):
        letter = str(rng.choice(list("XYZ")))
        return getattr(qml, letter)(wire)

    def draw_word():
        return qml.prod(*map(draw_pauli, draw_wires(rng.integers(1, 3))))

    gates = [
        (gate, draw_wires(gate.num_wires), rng.integers(3, size=2)) for gate in rng.choice(ROTATIONS + FIXED_GATES, 14)
    ]
    unitary = unitary_group.rvs(4, random_state=rng)
    pair = draw_wires(2)
    matrix = rng.normal(size=(4, 4))
    hamiltonian = qml.dot(rng.normal(size=4), [draw_word(), draw_word(), draw_word(), qml.I("a")])
    options = [
        (qml.expval, hamiltonian),
        (qml.var, hamiltonian),
        (qml.expval, qml.Hermitian(matrix + matrix.T, draw_wires(2))),
    ]
    # Factors on one wire would make default.qubit's result complex, from NumPy 2.5 on.
    first_wire, second_wire = draw_wires(2)
    options += [
        (qml.probs, draw_wires(2)),
        (qml.var, draw_word()),
        (qml.expval, qml.Projector([1], first_wire) @ qml.I(second_wire)),
    ]
    measurements = [options[k] for k in rng.choice(len(options), rng.integers(1, 4), replace=False)]

    def function(w, x):
        for wire in WIRE_LABELS:
            qml.RY(x if is_batched else x[0], wire)
        qml.QubitUnitary(unitary, pair)
        for gate, gate_wires, (linear_index, squared_index) in gates:
            angles = [w[linear_index] * (n + 1) + w[squared_index] ** 2 for n in range(gate.num_params)]
            gate(*angles, wires=gate_wires)
        return tuple(measure(argument) for measure, argument in measurements)

    return function


def flatten_results(node):
    """Wrap ``node`` to return all of its results in one vector, as ``qml.jacobian`` requires."""
    return lambda *args: qml.math.concatenate([qml.math.reshape(result, (-1,)) for result in node(*args)])


@pytest.mark.parametrize(
    ("device", "method"), [*((name, "best") for name in DEVICES), ("default.qubit", qg.light_cone_shift)]
)
@given(seed=st.integers(0, 2**32), batch=st.sampled_from([None, 1, 3]), order=st.permutations(WIRE_LABELS))
@settings(max_examples=8)
def test_random_circuits_match_default_qubit(device, method, seed, batch, order):
    rng = np.random.default_rng(seed)
    function = generate_quantum_function(rng, batch)
    node = qml.QNode(function, qml.device(device, wires=order), diff_method=method)
    reference = qml.QNode(function, qml.device("default.qubit", wires=order))
    w = pnp.array(rng.normal(size=3))
    x = pnp.array(rng.normal(size=batch or 1), requires_grad=seed % 3 != 0)
    for result, expected in zip(node(w, x), reference(w, x), strict=True):
        assert np.shape(result) == np.shape(expected)
        np.testing.assert_allclose(result, expected, atol=1e-9)
    actual_jacobians = qml.jacobian(flatten_results(node))(w, x)
    expected_jacobians = qml.jacobian(flatten_results(reference))(w, x)
    np.testing.assert_allclose(np.hstack(actual_jacobians), np.hstack(expected_jacobians), atol=1e-8)


@pytest.mark.parametrize("device", DEVICES)
def test_two_factors_on_one_wire_match_closed_form(device):
    @qml.qnode(qml.device(device))
    def node(angle):
        qml.RY(angle, -1)
        return qml.expval(qml.Projector([1], -1) @ qml.I(-1))

    angle = pnp.array(0.7)
    np.testing.assert_allclose([node(angle), qml.grad(node)(angle)], [np.sin(0.35) ** 2, np.sin(0.7) / 2], atol=1e-9)


def apply_small_circuit(w, x):
    qml.AngleEmbedding(x, range(3), "Y")
    qml.CRX(w[0], [0, 1])
    qml.IsingZZ(w[1] * w[0], [1, 2])
    qml.RX(w[1], 2)
    return qml.expval(qml.Z(0) @ qml.X(1) + 0.5 * qml.Z(2) + qml.Z(1))


W = np.array([0.4, 1.3])
X = np.array([[0.3, 0.9, 2.0], [1.1, 0.2, 0.5]])
EXPECTED_JACOBIANS = qml.jacobian(qml.QNode(apply_small_circuit, qml.device("default.qubit")))(
    pnp.array(W), pnp.array(X)
)


def compute_jacobians(framework, node):
    """Return the Jacobians for W and X. "jit" compiles the whole Jacobian, and "jit inside" only ``node``."""
    if framework == "autograd":
        return qml.jacobian(node)(pnp.array(W), pnp.array(X))
    if framework == "torch":
        torch = pytest.importorskip("torch")
        return torch.autograd.functional.jacobian(node, (torch.tensor(W), torch.tensor(X)))
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    if framework == "jit inside":
        node = jax.jit(node)
    function = jax.jacobian(node, argnums=(0, 1))
    if framework == "jit":
        function = jax.jit(function)
    return function(jax.numpy.array(W), jax.numpy.array(X))


FRAMEWORKS = ["autograd", "torch", "jax", "jit", "jit inside"]


@pytest.mark.parametrize("shots", [None, 40_000])
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("device", DEVICES)
def test_frameworks_differentiate_weights_and_inputs(device, framework, shots):
    node = qml.QNode(apply_small_circuit, qml.device(device, seed=0), shots=shots)
    for jacobian, expected in zip(compute_jacobians(framework, node), EXPECTED_JACOBIANS, strict=True):
        # Three terms of size at most 1, through angles that are at most 1.3 times a parameter.
        assert_within_errors(jacobian, expected, 2.5 / np.sqrt(shots) if shots else 1e-10)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_light_cone_shift_supports_each_framework(framework):
    node = qml.QNode(apply_small_circuit, qml.device("lightning.qubit", wires=3), diff_method=qg.light_cone_shift)
    for jacobian, expected in zip(compute_jacobians(framework, node), EXPECTED_JACOBIANS, strict=True):
        np.testing.assert_allclose(jacobian, expected, atol=1e-9)


@pytest.mark.parametrize("x", [np.array([0.4]), pnp.array([0.4], requires_grad=False)])
def test_light_cone_shift_uses_14_circuits_at_156_qubits(x):
    ansatz = qg.brick_wall(156, 3)
    device = qml.device("qnngp.lightcone", wires=156)
    weights = pnp.array(ansatz.random_weights(seed=0))
    with qml.Tracker(device) as tracker:
        gradient = qml.grad(qg.qnode(ansatz, device, diff_method=qg.light_cone_shift))(weights, x)
    assert tracker.totals["simulations"] == 1 + 14 == 1 + ansatz.circuits_per_gradient
    np.testing.assert_allclose(gradient, qml.grad(qg.qnode(ansatz, device))(weights, x), atol=1e-12)


def apply_rotation(angle):
    qml.RX(angle, 0)
    return qml.expval(qml.Z(0))


def test_second_derivative_matches_closed_form():
    device = qml.device("qnngp.lightcone")
    angle = pnp.array(0.3)
    assert qml.grad(qml.grad(qml.QNode(apply_rotation, device, max_diff=2)))(angle) == pytest.approx(-np.cos(0.3))
    with_shots = qml.QNode(apply_rotation, qml.device("qnngp.lightcone", seed=0), shots=10**6, max_diff=2)
    assert qml.grad(qml.grad(with_shots))(angle) == pytest.approx(-np.cos(0.3), abs=5e-3)


def test_third_derivative_raises():
    device, angle = qml.device("qnngp.lightcone"), pnp.array(0.3)
    for max_diff in (1, 3):
        with pytest.raises(NotImplementedError, match="up to the second order"):
            qml.grad(qml.grad(qml.grad(qml.QNode(apply_rotation, device, max_diff=max_diff))))(angle)


def test_observable_coefficient_gradient_matches_closed_form():
    @qml.qnode(qml.device("qnngp.lightcone"))
    def circuit(angle, c):
        qml.RY(angle, 0)
        return qml.expval(qml.Hamiltonian([c[0], c[1]], [qml.Z(0), qml.X(0)]))

    angle_gradient, coefficient_gradient = qml.grad(circuit)(pnp.array(0.3), pnp.array([2.0, 3.0]))
    np.testing.assert_allclose(
        [angle_gradient, *coefficient_gradient], [3 * np.cos(0.3) - 2 * np.sin(0.3), np.cos(0.3), np.sin(0.3)]
    )


@pytest.mark.parametrize("wire_count", [63, 64, 65, 156])
@pytest.mark.parametrize("device", DEVICES)
def test_samples_preserve_asymmetric_bit_pattern(device, wire_count):
    pattern = (np.arange(wire_count) ** 2 % 7 < 2).astype(int)

    @qml.qnode(qml.device(device, wires=wire_count, seed=0), shots=3)
    def circuit():
        for wire in np.flatnonzero(pattern)[::-1].tolist():
            qml.X(wire)
        qml.CNOT([0, wire_count - 1])
        return qml.sample(), qml.counts()

    samples, counts = circuit()
    pattern[-1] ^= pattern[0]
    assert np.array_equal(samples, [pattern] * 3)
    assert counts == {"".join(map(str, pattern)): 3}


@pytest.mark.parametrize("shots", [50, [20, (30, 2)]])
@pytest.mark.parametrize("angle", [0.7, np.array([0.1, 2.0, 3.0])])
@pytest.mark.parametrize("device", DEVICES)
def test_result_shapes_with_shots_match_default_qubit(device, angle, shots):
    def circuit():
        qml.RX(angle, "a")
        qml.CNOT(["a", "b"])
        hermitian = qml.Hermitian(np.array([[1, 2], [2, 0]]), "b")
        sampled = qml.sample(), qml.sample(wires="b"), qml.sample(qml.X("a") @ qml.Z("b")), qml.sample(hermitian)
        return *sampled, qml.probs(["b", "a"]), qml.var(qml.Y("a")), qml.expval(qml.Z("b"))

    def get_result_structure(name):
        """Return the nesting of the results on device ``name``, and the shape and dtype of each leaf."""
        results = qml.QNode(circuit, qml.device(name, wires=["b", "c", "a"]), shots=shots)()
        leaves, nesting = qml.pytrees.flatten(results)
        return nesting, [(np.shape(leaf), np.asarray(leaf).dtype) for leaf in leaves]

    assert get_result_structure(device) == get_result_structure("default.qubit")


@pytest.mark.parametrize(("device", "chip"), [(name, chip) for name in DEVICES for chip in (None, "fake_fez")])
def test_shot_noise_is_independent_across_rows_and_calls_and_reproducible(device, chip):
    def draw_samples():
        @qml.qnode(qml.device(device, seed=0, backend=chip), shots=6000)
        def circuit(angles):
            qml.RY(angles, 0)
            return qml.sample(wires=0)

        return np.concatenate([circuit(np.full(2, np.pi / 2)) for _ in range(2)])[..., 0]

    first = draw_samples()
    assert np.array_equal(first, draw_samples())
    spectra = np.fft.rfft(first - first.mean(axis=1, keepdims=True)) * 2
    for j, k in zip(*np.triu_indices(4, 1), strict=True):
        # Cross-correlation at every lag: 36,000 values in total, hence the wider tolerance.
        correlations = np.fft.irfft(spectra[j] * spectra[k].conj()) / 6000
        assert_within_errors(correlations, 0, 6000**-0.5, sigmas=5.5)


def test_large_shot_count_preserves_mean_and_variance():
    @qml.qnode(qml.device("qnngp.lightcone", seed=0), shots=10**20)
    def circuit(angles):
        qml.RY(angles, 0)
        qml.CNOT([0, 1])
        return qml.expval(qml.Z(0) + qml.Z(1))

    row_count = 400
    mean = 2 * np.cos(1)
    standard_error = 2 * np.sin(1) / 1e10
    errors = (circuit(np.full(row_count, 1.0)) - mean) / standard_error
    assert_within_errors(errors.mean(), 0, row_count**-0.5)
    assert_within_errors(errors.var(), 1, (2 / row_count) ** 0.5)


def test_commuting_ring_of_600_wires_matches_closed_form():
    @qml.qnode(qml.device("qnngp.lightcone"))
    def circuit(angles):
        for wire in range(600):
            qml.RY(angles[wire], wire)
        for wire in range(600):
            qml.CZ([wire, (wire + 1) % 600])
        return qml.expval(qml.X(0)), qml.var(qml.sum(*map(qml.Z, range(600))))

    angles = np.linspace(0.2, 1, 600)
    x_mean = np.sin(angles[0]) * np.cos(angles[1]) * np.cos(angles[-1])
    z_sum_variance = np.sum(np.sin(angles) ** 2)
    np.testing.assert_allclose(circuit(angles), [x_mean, z_sum_variance])


def apply_nan_angle():
    qml.RX(np.nan, 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    ("measure", "error", "message"),
    [
        (qml.state, DeviceError, "state vector of 30 wires"),
        (lambda: qml.sample(wires=0), DeviceError, "not accepted"),
        (qml.probs, DeviceError, "probs of 30 wires is over the limit of 10"),
        (lambda: qml.expval(qml.measure(0, postselect=1)), DeviceError, "postselection"),
        (lambda: qml.expval(1j * qml.Z(0)), DeviceError, "not Hermitian"),
        (apply_nan_angle, qg.InputError, "NaN"),
    ],
)
def test_device_raises_for_unsupported_circuit(measure, error, message):
    with pytest.raises(error, match=message):
        qml.QNode(measure, qml.device("qnngp.lightcone", wires=30))()


def apply_unconnected_wires(angles):
    qml.RY(angles[0], 0)
    qml.RY(angles[1], 1)
    qml.RY(angles[2], 3)
    return qml.expval(qml.Z(0)), qml.expval(qml.Z(2)), qml.expval(qml.X(3))


def apply_unsorted_wires(angles):
    for angle, wire in zip(angles, (5, 0, 1), strict=True):
        qml.RY(angle, wire)
    return (qml.probs(),)


def apply_edge_case_operators(angles):
    qml.U3(*angles, wires=0)
    qml.RY(angles[0], 2)
    qml.evolve(qml.Z(0) @ qml.Z(1) + 0.5 * qml.X(2), angles[1])
    qml.ctrl(qml.U3, 2)(*angles, wires=0)
    tiny = qml.Hermitian(1e-9 * np.array([[1, 2], [2, 0]]), 0)
    return (
        qml.expval(qml.Projector([0] * 8, range(8))),
        qml.expval(1e9 * tiny),
        qml.expval(qml.Hermitian(np.zeros((2, 2)), 1)),
    )


def apply_singular_decompositions(angles):
    qml.AmplitudeEmbedding(angles, [0, 1], pad_with=0.0)
    qml.QubitUnitary(qml.RY.compute_matrix(angles[0] - 0.5), 0)
    return (qml.expval(qml.Z(0) + qml.X(1)),)


@pytest.mark.parametrize(
    "function",
    [apply_unconnected_wires, apply_unsorted_wires, apply_edge_case_operators, apply_singular_decompositions],
)
@pytest.mark.parametrize("device", DEVICES)
def test_edge_case_circuits_match_default_qubit_or_raise(device, function):
    node = flatten_results(qml.QNode(function, qml.device(device)))
    reference = flatten_results(qml.QNode(function, qml.device("default.qubit")))
    angles = pnp.array([0.5, 1.0, 2.2])
    np.testing.assert_allclose(node(angles), reference(angles), atol=1e-9)
    if (device, function) == ("qnngp.aer", apply_singular_decompositions):
        with pytest.raises(DeviceError, match="trainable or traced entries"):
            qml.jacobian(node)(angles)
    else:
        np.testing.assert_allclose(qml.jacobian(node)(angles), qml.jacobian(reference)(angles), atol=1e-9)


def build_shift_node(measure):
    def circuit(angle):
        qml.RY(angle, 0)
        return measure()

    return qml.QNode(circuit, qml.device("default.qubit", wires=2), diff_method=qg.light_cone_shift, max_diff=2)


def test_light_cone_shift_raises_for_second_derivative():
    with pytest.raises(NotImplementedError, match="first derivatives"):
        qml.grad(qml.grad(build_shift_node(lambda: qml.expval(qml.Z(0)))))(pnp.array(0.3))


def test_light_cone_shift_raises_for_measurement_without_wires():
    with pytest.raises(qg.InputError, match="name them"):
        qml.jacobian(build_shift_node(qml.probs))(pnp.array(0.3))


def test_torch_coefficient_gradient_equals_expectation():
    torch = pytest.importorskip("torch")
    device = qml.device("qnngp.lightcone")
    coefficients = torch.tensor([2.0, 3.0], requires_grad=True)
    qml.QNode(lambda c: qml.expval(qml.dot(c, [qml.Z(0), qml.X(1)])), device)(coefficients).backward()
    assert coefficients.grad.tolist() == [1, 0]


def test_torch_vectorized_jacobian_matches_default_qubit():
    torch = pytest.importorskip("torch")
    node = qml.QNode(apply_small_circuit, qml.device("qnngp.lightcone"))
    weight_jacobian, _ = torch.autograd.functional.jacobian(node, (torch.tensor(W), torch.tensor(X)), vectorize=True)
    np.testing.assert_allclose(weight_jacobian, EXPECTED_JACOBIANS[0], atol=1e-10)


ANSATZ = qg.brick_wall(3, 2)
WEIGHTS = ANSATZ.random_weights(seed=0)


def apply_template_gates(weights):
    qg.LayerQubit.compute_decomposition(weights, np.array([0.4]), range(3), ANSATZ)
    return qml.expval(ANSATZ.observable())


@pytest.mark.parametrize("method", ["best", qg.light_cone_shift])
@pytest.mark.parametrize("device", ["qnngp.lightcone", "qnngp.aer"])
def test_tuple_wire_labels_match_integer_labels(device, method):
    def circuit(weights, wires):
        qg.LayerQubit(weights, [0.4], ANSATZ, wires)
        qml.Toffoli(wires)
        qml.ctrl(qml.RY(weights[0, 0], wires[:1]), wires[1:], [0, 1])
        return qml.expval(ANSATZ.observable(wires) + qml.Projector([1], wires[:1]))

    wires, weights = [(0, 0), (0, 1), (1, 0)], pnp.array(WEIGHTS)
    network = qg.qnode(ANSATZ, qml.device(device, wires=wires), diff_method=method)
    assert network(WEIGHTS, [0.4]) == pytest.approx(create_qnode(apply_template_gates, "default.qubit")(WEIGHTS))
    expected = qml.grad(create_qnode(circuit, "default.qubit"))(weights, [0, 1, 2])
    np.testing.assert_allclose(
        qml.grad(create_qnode(circuit, device, diff_method=method))(weights, wires), expected, atol=1e-9
    )


@pytest.mark.parametrize("method", ["best", qg.light_cone_shift])
@pytest.mark.parametrize("chip", [None, "fake_manila"])
@pytest.mark.parametrize("name", ["qnngp.lightcone", "qnngp.aer"])
def test_used_qnode_survives_pickling_with_random_state(name, chip, method):
    node = qg.qnode(ANSATZ, qml.device(name, seed=0, backend=chip), shots=50, diff_method=method)
    weights = pnp.array(WEIGHTS)
    qml.grad(node)(weights, [0.4])
    restored = pickle.loads(pickle.dumps(node))
    np.testing.assert_array_equal(qml.grad(restored)(weights, [0.4]), qml.grad(node)(weights, [0.4]))


def test_batched_amplitude_embedding_matches_default_qubit_in_wide_circuit():
    def circuit(amplitudes, angle, wire_count):
        qml.AmplitudeEmbedding(amplitudes, range(2), normalize=True)
        for wire in range(wire_count):
            qml.RX(angle, wire)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    amplitudes = pnp.array(np.random.default_rng(0).normal(size=(3, 4)), requires_grad=False)
    node, reference = create_qnode_pair(circuit)
    expected = qml.jacobian(reference)(amplitudes, pnp.array(0.4), 2)
    for wire_count in (2, 40):
        np.testing.assert_allclose(qml.jacobian(node)(amplitudes, pnp.array(0.4), wire_count), expected, atol=1e-10)
