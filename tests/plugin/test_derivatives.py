"""In every framework and at every value, differentiation is correct or raises. It never silently returns zero."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from pennylane.exceptions import DeviceError
from scipy.linalg import expm

import qnngp_pl as qg
from tests.support.differential.operations import WEAKLY_ENTANGLING
from tests.support.frameworks import compute_gradient, create_qnode, import_jax

pytestmark = pytest.mark.slow

FRAMEWORKS = ["autograd", "torch", "jax", "jit"]


def build_doubly_controlled_circuit(gate):
    def circuit(angle):
        qml.X(0)
        qml.X(1)
        gate(angle)
        return qml.expval(qml.X(2))

    return circuit


CONTROLLED_GATES = {
    "RY": lambda angle: qml.ctrl(qml.RY(angle, 2), [0, 1]),
    "U3": lambda angle: qml.ctrl(qml.U3(angle, 0.0, 0.0, 2), [0, 1]),
    "Select": lambda angle: qml.Select([qml.Z(2), qml.RX(angle, 2), qml.H(2), qml.RY(angle, 2)], [0, 1]),
    "PCPhase": lambda angle: [qml.SX(2), qml.PCPhase(-angle / 2, 7, [0, 1, 2])],
}


@pytest.mark.parametrize("method", ["best", qg.light_cone_shift])
@pytest.mark.parametrize("name", CONTROLLED_GATES)
def test_controlled_rotation_gradient_matches_closed_form_at_special_angles(name, method):
    node = create_qnode(build_doubly_controlled_circuit(CONTROLLED_GATES[name]), diff_method=method)
    for angle in (0.0, np.pi, 2 * np.pi):
        assert node(angle + 0.3) == pytest.approx(np.sin(angle + 0.3))
        assert compute_gradient("autograd", node, angle) == pytest.approx(np.cos(angle))


def apply_trainable_unitary(angle):
    qml.QubitUnitary(qml.RY.compute_matrix(angle), 0)
    return qml.expval(qml.X(0))


def measure_trainable_hermitian(scale):
    qml.RY(np.pi / 2, 0)
    return qml.expval(
        qml.Hermitian(qml.math.sin(scale) * qml.math.convert_like(np.array([[0, 1.0], [1, 0]]), scale), 0)
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("circuit", [apply_trainable_unitary, measure_trainable_hermitian])
def test_matrix_entry_gradient_matches_closed_form_or_raises(circuit, framework):
    assert compute_gradient(framework, create_qnode(circuit), 0.4) == pytest.approx(np.cos(0.4))
    for unsupported_node in (create_qnode(circuit, "qnngp.aer"), create_qnode(circuit, shots=100)):
        with pytest.raises(DeviceError, match="trainable or traced entries"):
            compute_gradient(framework, unsupported_node, 0.4)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("device", ["qnngp.lightcone", "qnngp.aer"])
@pytest.mark.parametrize("combine", [qml.dot, qml.Hamiltonian])
def test_coefficient_gradient_equals_expectation_including_at_zero(combine, device, framework):
    def circuit(coefficients):
        qml.RY(0.3, 0)
        qml.RY(0.8, 1)
        return qml.expval(combine(coefficients, [qml.Z(0), qml.Projector([1], 1)]))

    np.testing.assert_allclose(
        compute_gradient(framework, create_qnode(circuit, device), [0.0, 2.0]), [np.cos(0.3), np.sin(0.4) ** 2]
    )


def apply_rotation(angle):
    qml.RX(angle, 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize("options", [{"shots": 10}, {"diff_method": qg.light_cone_shift, "max_diff": 2}])
def test_unsupported_hessian_raises_in_jax_and_torch(options):
    jax, torch = import_jax(), pytest.importorskip("torch")
    with pytest.raises(NotImplementedError, match="first"):
        jax.grad(jax.grad(create_qnode(apply_rotation, **options)))(0.3)
    with pytest.raises(NotImplementedError, match="first"):
        torch.autograd.functional.hessian(create_qnode(apply_rotation, **options), torch.tensor(0.3))


@pytest.mark.parametrize("framework", ["autograd", "torch", "jax"])
def test_sample_gradient_raises(framework):
    def circuit(angle):
        qml.RX(angle, 0)
        return qml.expval(qml.Z(0)), qml.sample(qml.Z(0))

    node = create_qnode(circuit, shots=10)
    with pytest.raises(DeviceError, match="have no derivative"):
        compute_gradient(framework, lambda angle: (results := node(angle))[0] + results[1].mean(), 0.4)


def test_doubly_controlled_rotation_supports_batch():
    node, angles = create_qnode(build_doubly_controlled_circuit(CONTROLLED_GATES["RY"])), np.array([0.0, 0.4, np.pi])
    np.testing.assert_allclose(node(angles), np.sin(angles), atol=1e-12)


def test_doubly_controlled_rotation_gradient_supports_graph_decomposition():
    node = create_qnode(build_doubly_controlled_circuit(CONTROLLED_GATES["RY"]))
    with qml.decomposition.toggle_graph_ctx(True):
        assert compute_gradient("autograd", node, 0.0) == pytest.approx(1)


def test_doubly_controlled_rotation_gradient_supports_jit():
    node = create_qnode(build_doubly_controlled_circuit(CONTROLLED_GATES["RY"]))
    assert compute_gradient("jit", node, 0.0) == pytest.approx(1)


def test_evolution_power_matches_closed_form():
    def circuit(time):
        qml.pow(qml.evolve(qml.X(0) + 0.5 * qml.Z(1), time), 2)
        return qml.expval(qml.Z(0))

    assert (create_qnode(circuit)(0.3), compute_gradient("autograd", create_qnode(circuit), 0.3)) == pytest.approx(
        (np.cos(1.2), -4 * np.sin(1.2))
    )


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is not supported in Python 3.14:FutureWarning")
def test_torch_func_transforms_match_closed_form():
    torch = pytest.importorskip("torch")
    func, node = torch.func, create_qnode(apply_rotation)
    angles = torch.tensor([0.3, 1.1, 2.0], dtype=torch.float64)
    np.testing.assert_allclose(func.vmap(node)(angles), angles.cos())
    for compute_derivatives in (
        func.vmap(func.grad(node)),
        func.grad(lambda batch: func.vmap(node)(batch).sum()),
        lambda batch: func.jacrev(node)(batch).diag(),
        lambda batch: func.jacfwd(node)(batch).diag(),
    ):
        np.testing.assert_allclose(compute_derivatives(angles), -angles.sin())


def test_weakly_entangling_controlled_unitary_matches_default_qubit():
    def circuit():
        for wire in range(3):
            qml.Rot(0.3 + wire, 1.1, 0.5, wire)
        qml.ctrl(qml.QubitUnitary(WEAKLY_ENTANGLING, [1, 2]), 0)
        return qml.probs(range(3))

    np.testing.assert_allclose(create_qnode(circuit)(), create_qnode(circuit, "default.qubit")(), atol=1e-13)


def test_custom_gate_is_identified_by_class_not_name():
    class S(qml.operation.Operation):
        num_wires = 1

        @staticmethod
        def compute_decomposition(wires):
            return [qml.RY(0.7, wires)]

    def circuit(weights, x):
        S(0)
        qml.RY(weights[0], 0)
        return qml.expval(qml.Z(0))

    assert create_qnode(circuit)([0.2], None) == pytest.approx(np.cos(0.9))
    assert qg.sample(qg.from_pennylane(circuit, 1, 1), [0.2], [0.0])[0, 0] == pytest.approx(np.cos(0.9))


def test_value_dependent_decomposition_gradient_matches_closed_form_or_raises():
    class ZeroSkippingRotation(qml.operation.Operation):
        @staticmethod
        def compute_decomposition(angle, wires):
            return [qml.RY(angle, wires)] if angle != 0 else []

    def circuit(angle):
        ZeroSkippingRotation(angle, 0)
        return qml.expval(qml.X(0))

    assert compute_gradient("autograd", create_qnode(circuit), 0.5) == pytest.approx(np.cos(0.5))
    for device in ("qnngp.lightcone", "qnngp.aer"):
        with pytest.raises(DeviceError, match="values decide its decomposition"):
            compute_gradient("autograd", create_qnode(circuit, device), 0.0)


def test_controlled_product_supports_batch():
    angles = np.array([0.0, 0.4, 2.0])
    node = create_qnode(
        build_doubly_controlled_circuit(lambda angle: qml.ctrl(qml.prod(qml.RY(angle, 2), qml.RY(angle, 2)), [0, 1]))
    )
    np.testing.assert_allclose(node(angles), np.sin(2 * angles), atol=1e-12)


def test_controlled_basis_change_supports_batch():
    circuit = build_doubly_controlled_circuit(
        lambda angle: qml.ctrl(qml.change_op_basis(qml.RY(angle, 2), qml.S(2)), [0, 1])
    )
    angles = np.array([0.4, 2.0])
    np.testing.assert_allclose(
        create_qnode(circuit)(angles), [create_qnode(circuit, "default.qubit")(angle) for angle in angles], atol=1e-12
    )


X, Z = qml.X(0).matrix(), qml.Z(0).matrix()
EVOLUTIONS = {
    "time": (lambda t: qml.evolve(qml.X(0) + qml.Z(0), t), lambda t: t * (X + Z)),
    "coefficient": (lambda t: qml.evolve(qml.X(0) + qml.s_prod(t, qml.Z(0)), 3.0), lambda t: 3 * (X + t * Z)),
    "exp": (lambda t: qml.exp(qml.Hermitian(X + Z, 0), -1j * t), lambda t: t * (X + Z)),
    "control": (lambda t: qml.ctrl(qml.evolve(qml.X(0) + qml.Z(0), t), 1, 0), lambda t: t * (X + Z)),
    "adjoint": (lambda t: qml.adjoint(qml.evolve(qml.X(0) + qml.Z(0), t)), lambda t: -t * (X + Z)),
    "power": (lambda t: qml.pow(qml.evolve(qml.X(0) + qml.Z(0), t), 2), lambda t: 2 * t * (X + Z)),
    "product": (lambda t: qml.evolve(qml.X(0) + qml.Z(0), t) @ qml.X(1), lambda t: t * (X + Z)),
    "commuting": (lambda t: qml.evolve(qml.X(0) + qml.Z(1), t), lambda t: t * X),
}


@pytest.mark.parametrize(
    ("name", "framework"),
    [*((name, "autograd") for name in EVOLUTIONS), ("time", "torch"), ("coefficient", "torch"), ("coefficient", "jit")],
)
def test_evolution_gradient_matches_expm(name, framework):
    apply_evolution, build_generator = EVOLUTIONS[name]

    def compute_expected(time):
        state = expm(-1j * build_generator(time))[:, 0]
        return (state.conj() @ qml.Y(0).matrix() @ state).real

    # The purity makes every circuit need the state vector.
    node = create_qnode(lambda time: apply_evolution(time) and (qml.expval(qml.Y(0)), qml.purity(0)))
    expected = (compute_expected(0.3 + 1e-6) - compute_expected(0.3 - 1e-6)) / 2e-6
    assert compute_gradient(framework, lambda time: node(time)[0], 0.3) == pytest.approx(expected, abs=1e-7)
    local_node = create_qnode(lambda time: apply_evolution(time) and qml.expval(qml.Y(0)))
    assert [node(pnp.array(0.3))[0], local_node(pnp.array(0.3))] == pytest.approx([compute_expected(0.3)] * 2)


def test_evolution_broadcasts_over_times():
    node, times = create_qnode(lambda time: EVOLUTIONS["time"][0](time) and qml.expval(qml.Z(0))), np.array([0.3, 1.0])
    np.testing.assert_allclose(node(times), np.cos(np.sqrt(2) * times) ** 2)


def build_hermitian(scale):
    return qml.Hermitian(scale * qml.math.convert_like(Z.real, scale) + qml.math.convert_like(X.real, scale), 0)


TRAINABLE_OBSERVABLES = {
    "matrix": (build_hermitian, lambda t: X + t * Z),
    "product": (lambda t: build_hermitian(t) @ qml.Z(1), lambda t: X + t * Z),
    "sum": (lambda t: qml.X(0) + qml.s_prod(t - 0.3, qml.Z(0)), lambda t: X + (t - 0.3) * Z),
    "exp": (lambda t: qml.exp(qml.X(0) + qml.Z(0), t), lambda t: expm(t * (X + Z))),
}


@pytest.mark.parametrize(
    ("name", "framework"),
    [
        *((name, "autograd") for name in TRAINABLE_OBSERVABLES),
        ("product", "torch"),
        ("sum", "torch"),
        ("matrix", "jit"),
    ],
)
def test_trainable_observable_moments_match_matrix_algebra(name, framework):
    build_observable, build_matrix = TRAINABLE_OBSERVABLES[name]

    def circuit(scale):
        qml.RY(0.9, 0)
        return qml.expval(build_observable(scale)), qml.probs([1]), qml.var(build_observable(scale))

    def compute_loss(scale):
        mean, _, variance = create_qnode(circuit)(scale)
        return mean + 2 * variance

    def compute_expected(scale):
        state, matrix = np.array([np.cos(0.45), np.sin(0.45)]), build_matrix(scale).real
        mean = state @ matrix @ state
        return mean + 2 * (state @ matrix @ matrix @ state - mean**2)

    assert compute_loss(pnp.array(0.3)) == pytest.approx(compute_expected(0.3))
    expected = (compute_expected(0.3 + 1e-6) - compute_expected(0.3 - 1e-6)) / 2e-6
    assert compute_gradient(framework, compute_loss, 0.3) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    "circuit",
    [
        lambda t: qml.probs(op=build_hermitian(t)),
        lambda t: qml.FABLE((t - 0.3) * np.ones((2, 2)), range(3)) and qml.probs([0]),
        lambda t: qml.BasisRotation([0, 1], pnp.real(qml.RY.compute_matrix(t))) and qml.probs([0]),
    ],
)
def test_state_vector_fallback_raises_instead_of_zero_gradient(circuit):
    with pytest.raises(qml.exceptions.DeviceError, match="differentia"):
        qml.jacobian(create_qnode(circuit))(pnp.array(0.3))


@pytest.mark.parametrize("name", ["qnngp.lightcone", "qnngp.aer"])
@pytest.mark.parametrize("trainable", [[1], [0, 2, 3]])
@pytest.mark.parametrize("measurements", [[qml.expval(qml.Z(1))], [qml.var(qml.X(0)), qml.probs([0, 1])]])
def test_compute_derivatives_matches_parameter_shift(name, trainable, measurements):
    operations = [qml.Rot(0.1, 0.7, 0.3, 0), qml.CRX(0.9, [0, 1])]
    tape = qml.tape.QuantumScript(operations, measurements, trainable_params=trainable)
    shifted_tapes, postprocess = qml.gradients.param_shift(tape)
    expected, expected_nesting = qml.pytrees.flatten(postprocess(qml.device("default.qubit").execute(shifted_tapes)))
    device = qml.device(name)
    assert device.supports_derivatives()
    actual, nesting = qml.pytrees.flatten(device.compute_derivatives(tape))
    assert nesting == expected_nesting
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-9)


def scale_array(factor, entries):
    return factor * qml.math.convert_like(np.array(entries), factor)


MATRIX_OPERATIONS = {
    "repeated singular value": lambda value: qml.BlockEncode(scale_array(value, [[0.6, -0.8], [0.8, 0.6]]), [0, 1]),
    "complex row": lambda value: qml.BlockEncode(scale_array(value, [[0.1, 0.7j, 0.3]]), [0, 1, 2]),
    "SpecialUnitary": lambda value: qml.SpecialUnitary(scale_array(value, [0.5, 1.0, 2.0]), 0),
    "IQP": lambda value: qml.IQP(scale_array(value, [1.0, 2.0]), 3, [[[0], [2]], [[1, 0]]], spin_sym=True),
}


@pytest.mark.parametrize(
    ("name", "framework"),
    [*((name, "autograd") for name in MATRIX_OPERATIONS), ("complex row", "jit"), ("IQP", "torch")],
)
def test_matrix_operation_gradient_matches_finite_difference(name, framework):
    def circuit(value):
        qml.AngleEmbedding(np.array([0.5, 0.9, 1.3]), range(3))
        MATRIX_OPERATIONS[name](value)
        return qml.expval(qml.X(0) + qml.Y(0) @ qml.Z(1) + qml.Z(0))

    reference, step = create_qnode(circuit, "default.qubit"), 1e-5
    expected = (reference(0.4 + step) - reference(0.4 - step)) / (2 * step)
    assert abs(expected) > 0.01
    assert compute_gradient(framework, create_qnode(circuit), 0.4) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("framework", "message"), [("autograd", "singular value of 1"), ("torch", "detaches")])
def test_block_encode_gradient_raises_where_unavailable(framework, message):
    def circuit(value):
        qml.BlockEncode(scale_array(value, np.eye(2)), [0, 1])
        return qml.expval(qml.X(0))

    with pytest.raises(DeviceError, match=message):
        compute_gradient(framework, create_qnode(circuit), 1.0)
