"""Detection of cases outside the theory: other initial weights, errors that width cannot reduce, weak outputs."""

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg

pytestmark = pytest.mark.slow

X, Y = [0.0, 2.0], [0.3, -0.2]
ANSATZ = qg.brick_wall(12, 3)
SHAPE = (200, *ANSATZ.weight_shape)

OTHER_WEIGHTS = {
    "unit interval": lambda generator: generator.random(SHAPE),
    "one network in unit interval": lambda generator: generator.random(SHAPE[1:]),
    "half period": lambda generator: generator.uniform(0, np.pi, SHAPE),
    "normal": lambda generator: generator.normal(0, 2, SHAPE),
    "binary": lambda generator: np.pi * generator.integers(2, size=SHAPE),
    "one constant weight": lambda generator: (
        generator.uniform(0, 2 * np.pi, SHAPE) * (np.arange(36) > 0).reshape(3, 12)
    ),
    "identical networks": lambda generator: np.broadcast_to(ANSATZ.random_weights(seed=generator), SHAPE),
    "shared along layers": lambda generator: generator.uniform(0, 2 * np.pi, (200, 3, 1)).repeat(12, axis=2),
}


@pytest.mark.parametrize("name", OTHER_WEIGHTS)
def test_trained_predict_rejects_weights_that_are_not_uniform(name):
    trained = qg.train(ANSATZ, OTHER_WEIGHTS[name](np.random.default_rng(0)), X, Y, steps=1)
    assert trained.certified == (name == "identical networks")
    with pytest.raises(qg.InputError, match=r"initial weights.*random_weights"):
        trained.predict([1.0])


@pytest.mark.parametrize("shots", [None, 64])
def test_trained_predict_rejects_pretrained_weights(shots):
    ansatz = qg.brick_wall(100, 3)
    pretrained = qg.train(ansatz, ansatz.random_weights(100, seed=0), X, Y, steps=10)
    with pytest.raises(qg.InputError, match="initial weights"):
        qg.train(ansatz, pretrained.weights, X, Y, steps=1, shots=shots).predict([1.0])


@pytest.mark.parametrize("network_count", [1, 3, 200])
@pytest.mark.parametrize("lower", [0, -np.pi])
def test_trained_predict_accepts_any_full_period(lower, network_count):
    expected = qg.predict(ANSATZ, X, Y, [1.0], steps=1)
    generator = np.random.default_rng(0)
    for _ in range(10):
        weights = generator.uniform(lower, lower + 2 * np.pi, (network_count, *ANSATZ.weight_shape))
        np.testing.assert_allclose(qg.train(ANSATZ, weights, X, Y, steps=1).predict([1.0]).mean, expected.mean)


@pytest.mark.parametrize("initial", ["normal", "binary"])
def test_untrained_predict_checks_declared_distribution(initial):
    ansatz = ANSATZ.with_initial(initial)
    assert qg.train(ansatz, ansatz.random_weights(200, seed=0), X, Y, steps=0).predict([1.0]).mean.shape == (1,)
    with pytest.raises(qg.InputError, match=f"not {initial}"):
        qg.train(ansatz, ANSATZ.random_weights(200, seed=0), X, Y, steps=0).predict([1.0])


def import_chain(qubit_count, measured_wires, is_shared=False):
    def circuit(weights, x):
        for layer in range(2):
            for wire in range(qubit_count):
                qml.RY(weights[layer, 0 if is_shared else wire], wire)
                qml.RX((1 + wire % 3) * x[0], wire)
            for wire in range(layer, qubit_count - 1, 2):
                qml.CZ([wire, wire + 1])
        return qml.expval(qml.sum(*(qml.Z(wire) for wire in measured_wires), 0 * qml.I(0)))

    return qg.from_pennylane(circuit, (2, 1 if is_shared else qubit_count), 1)


@pytest.mark.parametrize(
    ("build_ansatz", "cause"),
    [
        (lambda: import_chain(8, [3]), "measures only 1 of 8 qubits"),
        (lambda: import_chain(16, [3, 9]), "measures only 2 of 16 qubits"),
        (lambda: import_chain(8, range(8), is_shared=True), "shared by 8 qubits"),
        (lambda: qg.ladder(6, 2), "spans all 6 qubits"),
    ],
)
def test_width_reports_limitation_independent_of_qubit_count(build_ansatz, cause):
    prediction = qg.predict(build_ansatz(), X, Y, [0.1], steps=10)
    assert prediction.width.needed is None
    assert cause in prediction.obstacle
    assert "needs about" not in prediction.obstacle


@pytest.mark.parametrize(("qubit_count", "layers"), [(2, 3), (4, 3), (4, 6), (8, 3)])
def test_width_estimates_qubits_for_narrow_local_circuit(qubit_count, layers):
    assert qg.predict(qg.brick_wall(qubit_count, layers), X, Y, [0.1], steps=10).width.needed >= 1


def test_diagnose_finds_no_plateau_where_gradient_is_large():
    layer = qg.Layer("Y" * 12, [qg.Encoded("Y", (qubit,), [1.0], 0.5) for qubit in range(12)])
    ansatz = qg.from_layers([layer], 1).with_initial("normal", 0.01)
    assert np.diag(qg.kernels(ansatz, X).ntk).mean() > 0.1
    assert "plateau" not in " ".join(qg.diagnose(ansatz, X).findings)


def test_diagnose_distinguishes_stationary_point_from_plateau():
    findings = " ".join(qg.diagnose(qg.from_layers([qg.Layer("YYYY")], 1).with_initial("normal", 0.01), [0.0]).findings)
    assert "stationary point" in findings
    assert "plateau" not in findings


def test_diagnose_finds_plateau_of_global_observable():
    def circuit(weights, x):
        for wire in range(12):
            qml.RX(x[0], wire)
            qml.RY(weights[wire], wire)
        return qml.expval(qml.prod(*(qml.Z(wire) for wire in range(12))))

    assert "Barren plateau" in " ".join(qg.diagnose(qg.from_pennylane(circuit, 12, 1), [0.1]).findings)


def test_trend_finds_no_plateau_where_initial_scale_shrinks():
    trend = qg.trend(lambda qubits: qg.brick_wall(qubits, 2).with_initial("normal", 1 / qubits), [8, 32], X)
    assert trend.exponents["N"] < -0.3
    assert "plateau" not in " ".join(trend.findings)
