"""Published circuits match ``default.qubit`` after import, and work with kernels, training and runs."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from tests.support.published_circuits import PUBLISHED_CIRCUITS
from tests.support.runs import TINY_CONFIG, run_command, write_config

pytestmark = pytest.mark.slow


def import_published_circuit(name):
    case = PUBLISHED_CIRCUITS[name]
    qnode = qml.QNode(case.function, qml.device("default.qubit"))
    return qg.from_pennylane(case.function, **case.options), lambda w, x: np.ravel(case.call(qnode, w, x))


@pytest.mark.parametrize("name", PUBLISHED_CIRCUITS)
def test_values_and_derivatives_match_source(name):
    ansatz, original = import_published_circuit(name)
    rng = np.random.default_rng(0)
    X = np.array([PUBLISHED_CIRCUITS[name].draw_input(rng) for _ in range(2)])
    weights, direction = ansatz.random_weights(2, seed=0)
    values, jacobian = qg.jacobian(ansatz, weights, X)
    np.testing.assert_allclose(values.reshape(2, -1), [original(weights, x) for x in X], atol=1e-10)
    step = 1e-6 * direction
    difference = (original(weights + step, X[0]) - original(weights - step, X[0])) / 2e-6
    np.testing.assert_allclose(np.tensordot(jacobian[0], direction, direction.ndim).ravel(), difference, atol=1e-6)
    assert bool(ansatz.outside_theorem) == PUBLISHED_CIRCUITS[name].is_outside


@pytest.mark.parametrize("name", ["weighted re-uploading", "VQE", "local costs"])
@pytest.mark.parametrize("device", ["default.qubit", "qnngp.lightcone"])
def test_imported_template_matches_source(name, device):
    ansatz, original = import_published_circuit(name)
    x = PUBLISHED_CIRCUITS[name].draw_input(np.random.default_rng(1))
    weights = qml.numpy.array(ansatz.random_weights(seed=0))
    qnode = qg.qnode(ansatz, qml.device(device))
    np.testing.assert_allclose(np.ravel(qnode(weights, x)), original(weights, x), atol=1e-10)
    jacobian = qml.jacobian(lambda w: qml.math.stack(qnode(w, x)) if ansatz.output_shape else qnode(w, x))(weights)
    np.testing.assert_allclose(jacobian, qg.jacobian(ansatz, weights, [x]).jacobian[0], atol=1e-10)


@given(st.integers(0, 10**6))
def test_import_matches_source_for_linear_combinations_of_weights(seed):
    rng = np.random.default_rng(seed)
    constant, input_coefficients = rng.integers(-2, 3, (2, 4, 5)) * (rng.random((2, 4, 5)) < 0.3) / 2
    constant[0, 0] = 1

    def circuit(weights, x):
        angles = (constant + x[0] * input_coefficients) @ weights + x[1]
        qml.RY(angles[0], 0)
        qml.RX(angles[1], 1)
        qml.CRY(angles[2], [0, 1])
        qml.IsingXX(angles[3], [0, 1])
        return qml.expval(qml.Z(0) @ qml.X(1) + qml.Y(0)), qml.expval(qml.Z(1))

    ansatz = qg.from_pennylane(circuit, 5, 2)
    weights, x = ansatz.random_weights(seed=seed), rng.normal(size=2)
    expected = qml.QNode(circuit, qml.device("default.qubit"))(weights, x)
    np.testing.assert_allclose(qg.sample(ansatz, weights, [x])[0, 0], expected, atol=1e-10)


def test_import_prepares_complex_amplitudes():
    def circuit(weights, x):
        state = (x + 1.5) * np.exp(1j * (1 + x[::-1]))
        qml.StatePrep(state, range(3), normalize=True)
        qml.BasicEntanglerLayers(weights, range(3))
        return qml.probs([2, 0])

    ansatz = qg.from_pennylane(circuit, (1, 3), 8)
    weights, x = ansatz.random_weights(seed=0), np.random.default_rng(0).normal(size=8)
    expected = qml.QNode(circuit, qml.device("default.qubit"))(weights, x)
    np.testing.assert_allclose(qg.sample(ansatz, weights, [x])[0, 0], expected, atol=1e-10)


def test_default_output_excludes_auxiliary_measurement_wire():
    def circuit(weights, x):
        qml.RX(x[0], 0)
        qml.measure(0)
        qml.RY(weights[0], 0)

    expected = np.cos(0.5) * np.cos(1)
    assert qg.sample(qg.from_pennylane(circuit, 1, 1), [1.0], [0.5]) == pytest.approx(expected)
    with_idle_wire = qg.from_pennylane(circuit, 1, 1, "ZZ", wires=[0, 1])
    assert qg.sample(with_idle_wire, [1.0], [0.5]) == pytest.approx((expected + 1) / np.sqrt(2))


def test_import_uses_returned_measurements_and_allows_input_mutation():
    def circuit(weights, x):
        x *= np.pi
        qml.RY(weights[0] * np.maximum(x[0] - 4, 0), 0)
        qml.RX(x[0], 1)
        first, second, _ = (qml.expval(observable) for observable in (qml.Z(0), qml.Z(1), qml.X(0)))
        return second, first

    X = np.array([[3.0]])
    outputs = qg.sample(qg.from_pennylane(circuit, 1, 1), [0.5], X)
    np.testing.assert_allclose(outputs[0, 0], [-1, np.cos(1.5 * np.pi - 2)])
    assert X[0, 0] == 3


def test_import_logs_ambiguous_argument_order(caplog):
    def circuit(a, b):
        qml.RX(a[0], 0)
        qml.RY(2 * b[0], 0)

    assert not qg.from_pennylane(circuit, 1, 1).outside_theorem
    assert "'b' is taken as the input" in caplog.text
    assert qg.from_pennylane(circuit, 1, 1, inputs="a").outside_theorem


def apply_shared_weight(weights, x):
    """Measure cos(2w + x) on wire 0 plus cos(w) on wire 1, for one shared weight w."""
    qml.RY(2 * weights[0] + x[0], 0)
    qml.RY(weights[0], 1)
    return qml.expval(qml.Z(0) + qml.Z(1))


@pytest.fixture(scope="module")
def shared_weight_ansatz():
    return qg.from_pennylane(apply_shared_weight, 1, 1)


def test_kernels_outside_theorem_match_closed_form(shared_weight_ansatz):
    X = np.array([0.0, 1.0])
    kernels = qg.kernels(shared_weight_ansatz, X)
    cosines = np.cos(X - X[:, None])
    assert not kernels.exact
    assert (np.abs(kernels.covariance - (cosines + 1) / 2) < 4 * kernels.errors.covariance).all()
    assert (np.abs(kernels.ntk - (4 * cosines + 1) / 2) < 4 * kernels.errors.ntk).all()


def test_diagnose_reports_gate_outside_theorem(shared_weight_ansatz):
    finding = qg.diagnose(shared_weight_ansatz, np.array([0.0, 1.0])).findings[0]
    assert "outside the theorem: RY on wires [0] has an angle" in finding


def test_train_outside_theorem_converges_uncertified(shared_weight_ansatz):
    for shots in (None, 10_000):
        device = qml.device("qnngp.lightcone", seed=0)
        trained = qg.train(shared_weight_ansatz, [1.0], [0.3], [0.5], steps=30, shots=shots, device=device)
        assert qg.sample(shared_weight_ansatz, trained.weights, [0.3]) == pytest.approx(0.5, abs=0.05)
        assert not trained.certified


def test_train_outside_theorem_raises_for_theorem_shot_policy(shared_weight_ansatz):
    with pytest.raises(qg.InputError, match="the theorem bounds nothing here"):
        qg.train(shared_weight_ansatz, [1.0], [0.3], [0.5], steps=1, shots="theorem")


@pytest.mark.parametrize("function", [qg.sample, qg.jacobian])
def test_shots_raise_for_terms_in_two_bases(function):
    ansatz, _ = import_published_circuit("VQE")
    with pytest.raises(qg.InputError, match="two axes"):
        function(ansatz, [0.3], [0.0], shots=10)


def test_predict_raises_for_correlated_shot_noise():
    ansatz, _ = import_published_circuit("local costs")
    with pytest.raises(qg.InputError, match="outputs 0 and 1 are correlated"):
        qg.predict(ansatz, [0.0], np.zeros((1, 12)), steps=1, shots=10)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda weights, x, y: None, {"features": 1}, "functools.partial"),
        (lambda weights, x: None, {}, "give features"),
        (lambda weights, x: None, {"features": 1, "inputs": "z"}, "inputs must name"),
        (lambda weights, x: None, {"features": 2, "example": [1]}, "example must be one input"),
        (lambda weights, x: qml.RY(np.tanh(weights[0]), 0), {"features": 1}, "linear in the weights"),
        (lambda weights: (qml.RY(weights[0], 0), qml.var(qml.Z(0))), {}, "expval or probs"),
        (lambda weights: (qml.RY(weights[0], 0), qml.expval(qml.I(0))), {}, "is a constant"),
        (
            lambda weights, x: (qml.RY(weights[0], 0), qml.expval(qml.Hermitian(np.diag([1, x[0]]), 0))),
            {"features": 1},
            "the observable changes",
        ),
    ],
)
def test_from_pennylane_reports_cause_of_failure(function, options, message):
    with pytest.raises(qg.InputError, match=message):
        qg.from_pennylane(function, 1, **options)


CIRCUIT_SOURCE = """
import numpy as np
import pennylane as qml

def circuit(inputs, angles, scales):
    for wire in range(4):
        qml.RX(scales[wire] * np.sqrt(inputs[0] + 9), wire)
        qml.RY(angles[wire], wire)
    qml.CZ([0, 1])
    return qml.expval(qml.Z(0) @ qml.X(1) + qml.Z(2) - qml.Z(3))
"""


@pytest.mark.parametrize("is_recordable", [True, False])
def test_run_outside_theorem_supports_load_audit_and_predict(tmp_path, capsys, is_recordable):
    source = CIRCUIT_SOURCE if is_recordable else CIRCUIT_SOURCE.replace("inputs[0]", "np.float32(inputs[0])")
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "new.csv").write_text("day\n30\n")
    ansatz = {"function": "mine.py:circuit", "weight_shape": {"angles": 4, "scales": 4}}
    config = write_config(tmp_path, TINY_CONFIG | {"ansatz": ansatz, "device": {"backend": "fake_fez"}})
    assert "outside the theorem" in run_command(capsys, "plan", config)[1]
    run = qg.run(config, tmp_path / "run")
    assert "multiplies a weight by the data" in run.summary["outside_theorem"]
    assert qg.load(run.path).ansatz.ties.to_json() == run.ansatz.ties.to_json()
    assert run.audit.verdict != "deviates" and run.bits("shifted").sizes["trained_gate"] == 8

    exit_code, output = run_command(capsys, "predict", run.path, tmp_path / "new.csv")
    assert exit_code == 0 if is_recordable else (exit_code == 2 and "--run-circuit" in output)
    day = run.results["x"].values[2, 0]
    (tmp_path / "new.csv").write_text(f"day\n{day}\n{day + 1}\n")
    exit_code, output = run_command(
        capsys, "predict", run.path, tmp_path / "new.csv", *([] if is_recordable else ["--run-circuit"])
    )
    assert float(output.splitlines()[1].split(",")[1]) == pytest.approx(run.sample([day]).mean())
