"""Encodings that are recorded as a graph, against running their source row by row."""

import json
import math
import pickle
import threading

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane import numpy as pnp
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy.stats import unitary_group

import qnngp_pl as qg
from qnngp_pl.circuits.graph_encoding import GraphEncoding

pytestmark = pytest.mark.slow

ROWS = np.vstack([np.random.default_rng(0).uniform(-3, 3, (6, 3)), [[0, 1, 2], [1e-9, 40, -700], [77.5, 77.5, 0.5]]])
MATRIX = np.random.default_rng(1).normal(size=(3, 3))


def build_circuit(encode):
    def circuit(weights, x):
        qml.AngleEmbedding(encode(x), range(3))
        qml.AngleEmbedding(weights, range(3), "Y")
        return qml.expval(qml.Z(0) + 0.7 * qml.Y(1) + 0.4 * qml.Z(2))

    return circuit


def assert_matches_source(ansatz, circuit, rows=ROWS):
    weights = ansatz.random_weights(seed=0)
    reference = qml.QNode(circuit, qml.device("default.qubit"))
    expected = [reference(weights, row.copy()) for row in rows]
    np.testing.assert_allclose(qg.sample(ansatz, weights, rows)[0], expected, atol=1e-9)


def scale_in_place(x):
    view = x[:2]
    view *= 2
    x[2] += x[0]
    return x


def wrap_by_loop(x):
    angle = x[0]
    for _ in range(100):
        if not angle > 1:
            break
        angle -= 1
    return [angle, x[1], x[2]]


def catch_conversion(x):
    try:
        return [min(float(value), 50.0) for value in x]
    except Exception:
        return x


RECORDED = {
    "arcsin": lambda x: np.arcsin(np.tanh(x)),
    "pennylane_numpy": lambda x: pnp.arctan(x) * pnp.sin(x[0]),
    "pennylane_constants": lambda x: pnp.array([x[0], 2 * x[1], x[2]]) * pnp.array(0.5) + pnp.array(MATRIX[0]) * x,
    "pennylane_math": lambda x: qml.math.stack([qml.math.cos(x[0]), qml.math.sum(x), qml.math.abs(x[2])]),
    "clip": lambda x: np.clip(x, -50, 50) + np.clip(x[0], 0, np.inf) + x.clip(max=1),
    "where": lambda x: np.where((x > 0) & ~(x > 70), x**2, -x),
    "reductions": lambda x: (x - x.mean()) / (1 + x.std()) + x.max() + np.linalg.norm(x) + np.cumsum(x) - np.var(x),
    "count": lambda x: np.sum(x > 0) * x + (x > 1).astype(float),
    "matrix": lambda x: np.tanh(MATRIX @ x) + np.dot(x, MATRIX),
    "indexing": lambda x: np.concatenate([x[::-1][:2], x[[0]]]) + np.roll(x, 1),
    "list": lambda x: np.sin(np.array([x[0] * x[1], x[1] % 2, x[2] // 2])),
    "rounding": lambda x: np.round(x, 1) + np.floor(x),
    "in_place": scale_in_place,
    "branch": lambda x: x if x[0] < 0.5 else (2 * x if x[1] == 77.5 else -x),
    "builtin_max": lambda x: [max(x), min(x[0], 60), abs(x[1])],
    "float": lambda x: [float(x[0]), x[1].item(), np.sin(np.asarray(x, dtype=float))[2]],
    "math": lambda x: [math.atan(x[0]), math.log(1 + x[1] ** 2, 3) + math.floor(x[0]), math.hypot(x[2], math.pi)],
    "caught_conversion": catch_conversion,
}
ROW_BY_ROW = {
    "float32": lambda x: x.astype(np.float32).astype(float),
    "lookup": lambda x: MATRIX[int(x[0] > 1)] * x,
    "interpolation": lambda x: np.interp(x, [0, 1, 60], [0, 2, 3]),
    "boolean_sum": lambda x: 1.0 * ((x > 0) + (x > 70)),
    "type_check": lambda x: x if isinstance(x[0], float) else 2 * x,
    "loop": wrap_by_loop,
}


@pytest.mark.parametrize("name", RECORDED | ROW_BY_ROW)
def test_encoding_matches_source_before_and_after_pickling(name):
    circuit = build_circuit((RECORDED | ROW_BY_ROW)[name])
    ansatz = qg.from_pennylane(circuit, 3, features=3)
    restored = pickle.loads(pickle.dumps(ansatz))
    assert_matches_source(restored, circuit)
    np.testing.assert_array_equal(ansatz.encoded(ROWS), restored.encoded(ROWS))
    assert restored == ansatz
    if name in RECORDED:
        stored = json.loads(json.dumps(restored.encoding.to_json(), allow_nan=False))
        np.testing.assert_array_equal(GraphEncoding.from_json(stored)(ROWS), ansatz.encoded(ROWS))


UNARY = [np.sin, np.arctan, np.tanh, np.abs, np.sign, np.floor, np.negative, math.cos, lambda a: np.clip(a, -1, 55)]
BINARY = [np.add, np.subtract, np.multiply, np.maximum, np.hypot, min, lambda a, b: a if b > 0.3 else b]
EXPRESSIONS = st.recursive(
    st.sampled_from([lambda x: x[0], lambda x: x[1], lambda x: x[-1], np.max, lambda x: 0.5]),
    lambda operand: st.one_of(
        st.builds(lambda f, a: lambda x: f(a(x)), st.sampled_from(UNARY), operand),
        st.builds(lambda f, a, b: lambda x: f(a(x), b(x)), st.sampled_from(BINARY), operand, operand),
    ),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS)
def test_random_encoding_matches_source_at_every_scale(expression):
    def circuit(weights, x):
        qml.RX(expression(x) + x[1], 0)
        qml.RY(weights[0], 0)

    rows = np.vstack([scale * ROWS for scale in (1e-30, 1e-7, 1e12, 1)])
    angles = qg.from_pennylane(circuit, 1, features=3).encoding(rows)
    np.testing.assert_allclose(angles[:, 0], [expression(row) + row[1] for row in rows], rtol=1e-13)


@pytest.mark.parametrize("embedding", [qml.AngleEmbedding, qml.IQPEmbedding, qml.QAOAEmbedding])
def test_source_call_count_is_independent_of_row_count(embedding):
    calls = []

    def circuit(weights, x):
        calls.append(None)
        embedding(np.arctan(x), *([weights] if embedding is qml.QAOAEmbedding else []), wires=range(3))
        qml.RY(weights[0, 0] * x[0] + x[1], 0)
        return qml.expval(qml.Z(0) @ qml.X(1))

    ansatz = qg.from_pennylane(circuit, (1, 6), features=3)
    call_count = len(calls)
    ansatz.encoded(np.random.default_rng(0).normal(size=(500, 3)))
    assert len(calls) == call_count
    assert_matches_source(ansatz, circuit)


class Limits:
    upper = 100.0

    def __init__(self):
        self.lock = threading.Lock()
        self.lower = np.array([-1000.0])

    def clip_input(self, x):
        return np.clip(x, self.lower, self.upper) * GLOBAL_SCALE


GLOBAL_SCALE = 1.0


@pytest.mark.parametrize("dtype", [np.float64, np.longdouble], ids=["graph", "row_by_row"])
def test_encoding_follows_variables_changed_after_import(monkeypatch, dtype):
    limits = Limits()
    circuit = build_circuit(lambda x: limits.clip_input(x.astype(dtype).astype(float)))
    ansatz = qg.from_pennylane(circuit, 3, features=3)
    assert_matches_source(ansatz, circuit)
    limits.lower[0] = -600
    assert_matches_source(ansatz, circuit)
    monkeypatch.setattr(Limits, "upper", 50.0)
    assert_matches_source(ansatz, circuit)
    monkeypatch.setitem(globals(), "GLOBAL_SCALE", 2.0)
    assert_matches_source(ansatz, circuit)


def test_encoding_matches_source_that_stores_its_input():
    state = {"input": np.zeros(3), "angles": np.zeros(3)}

    def encode_with_cache(x):
        if not (state["input"] == x).all():
            state.update(input=x, angles=np.arctan(x))
        return state["angles"]

    circuit = build_circuit(encode_with_cache)
    ansatz = qg.from_pennylane(circuit, 3, features=3)
    assert_matches_source(ansatz, circuit)


def test_encoding_raises_for_source_with_random_angles():
    generator = np.random.default_rng(0)
    circuit = build_circuit(lambda x: x + generator.normal())
    with pytest.raises(qg.InputError, match="outside the layer-qubit form"):
        qg.from_pennylane(circuit, 3, features=3).encoded(ROWS)


@pytest.mark.parametrize(
    ("apply_gate", "message"),
    [
        (lambda w, x: qml.RY(w[0], 0) if x[0] != 77.5 else qml.RX(w[0], 0), "the gate itself"),
        (lambda w, x: qml.RY(w[0] * np.where(x[0] == 77.5, 2, 1), 0), "multiplied by the data"),
        (lambda w, x: qml.RY(w[0] + (x[0] == 77.5), 0), "constant on every probe"),
    ],
)
def test_encoding_raises_at_row_that_changes_circuit(apply_gate, message):
    ansatz = qg.from_pennylane(apply_gate, 1, features=1)
    rows = np.array([[0.1], [77.5], [0.2]])
    with pytest.raises(qg.InputError, match=message):
        ansatz.encoded(rows)
    with pytest.raises(qg.InputError, match=r"x = \[77.5\]"):
        pickle.loads(pickle.dumps(ansatz)).encoded(rows)


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_recorded_encoding_has_input_gradient(interface):
    library = pytest.importorskip(interface)
    circuit = build_circuit(lambda x: np.where(x > 0, np.arctan(x) ** 2, np.maximum(x, -1.0) * abs(x[0])))
    encoding = qg.from_pennylane(circuit, 3, features=3).encoding
    rows = ROWS[:3]
    if interface == "autograd":
        gradient = qml.grad(lambda x: encoding(x).sum())(pnp.array(rows))
    elif interface == "torch":
        gradient = library.func.grad(lambda x: encoding(x).sum())(library.tensor(rows))
    else:
        with library.enable_x64():
            gradient = library.jit(library.grad(lambda x: encoding(x).sum()))(rows)
    expected = [(encoding(rows + step) - encoding(rows - step)).sum(axis=1) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient, np.transpose(expected), atol=1e-7)


def test_qiskit_expression_pickles_as_graph():
    circuit = QuantumCircuit(1)
    circuit.rx(2 * Parameter("x").arcsin(), 0)
    circuit.ry(Parameter("w"), 0)
    restored = pickle.loads(pickle.dumps(qg.from_qiskit(circuit)))
    assert isinstance(restored.encoding, GraphEncoding)
    assert qg.sample(restored, [0.4], [0.3])[0, 0] == pytest.approx(np.cos(0.4) * (1 - 2 * 0.3**2))


def test_wide_unitary_is_decomposed_once(monkeypatch):
    matrix = unitary_group.rvs(8, random_state=0)
    decompose = qml.QubitUnitary.decomposition
    widths = []
    monkeypatch.setattr(qml.QubitUnitary, "decomposition", lambda op: widths.append(len(op.wires)) or decompose(op))

    def circuit(weights, x):
        qml.AngleEmbedding(x, range(3))
        qml.QubitUnitary(matrix, range(3))
        qml.QubitUnitary(matrix.T, range(3))
        qml.RY(weights[0], 0)
        return qml.expval(qml.Z(0))

    ansatz = qg.from_pennylane(circuit, 1, features=3)
    assert widths.count(3) == 2
    assert_matches_source(ansatz, circuit)


def test_import_raises_for_arithmetic_on_qnode():
    node = qml.QNode(build_circuit(np.sin), qml.device("default.qubit"))
    with pytest.raises(qg.InputError, match="import that QNode itself"):
        qg.from_pennylane(lambda w, x: node(w, x) + w[1], 3, features=3)


def test_ansatz_accepts_named_weights():
    def circuit(weights, x):
        qml.RX(x[0] + weights["bias"], 0)
        qml.Rot(*weights["layers"][0], 0)
        return qml.expval(qml.X(0))

    ansatz = qg.from_pennylane(circuit, {"bias": (), "layers": (1, 3)}, features=1)
    weights = {"layers": pnp.array([[0.1, 0.7, 1.3]]), "bias": pnp.array(0.4)}
    x = np.array([0.3])
    reference = qml.QNode(circuit, qml.device("default.qubit"))
    assert qg.sample(ansatz, weights, x)[0, 0] == pytest.approx(reference(weights, x))
    node = qg.qnode(ansatz, qml.device("qnngp.lightcone"))
    gradient = qml.grad(node, argnums=0)(weights, x)
    for name, expected in qml.grad(reference, argnums=0)(weights, x).items():
        np.testing.assert_allclose(gradient[name], expected, atol=1e-10)
    with pytest.raises(qg.InputError, match=r"weights\['layers'\] must have shape \(1, 3\)"):
        qg.sample(ansatz, weights | {"layers": np.zeros(3)}, x)
    with pytest.raises(qg.InputError, match=r"one array of shape \(2, 4\), got a dictionary"):
        qg.sample(qg.brick_wall(4, 2), weights, x)


@pytest.mark.parametrize("name", ["frequency", "ridge", "steps"])
def test_estimator_raises_for_array_parameter(name):
    with pytest.raises(qg.InputError, match=f"{name} must be"):
        qg.QNNRegressor(qubits=4, **{name: np.array([1.0, 2.0])}).fit(ROWS[:, :2], ROWS[:, 2])


def test_amplitude_embedding_is_recorded():
    def circuit(weights, x):
        qml.AmplitudeEmbedding(x, range(2), pad_with=0.0)
        qml.RY(weights[0], 0)
        return qml.expval(qml.Z(0) @ qml.X(1) + qml.X(0))

    restored = pickle.loads(pickle.dumps(qg.from_pennylane(circuit, 1, features=3)))
    assert isinstance(restored.encoding, GraphEncoding)
    assert_matches_source(restored, circuit, np.vstack([ROWS, -np.eye(3)]))
