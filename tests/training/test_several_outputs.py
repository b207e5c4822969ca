"""Networks with several outputs, from their kernels to a run's verdict."""

from itertools import product

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg
from tests.support.runs import TINY_CONFIG

pytestmark = pytest.mark.slow

X = np.array([0.0, 1.1, 2.5])
Y = np.array([[0.3, -0.2], [0.0, 0.25], [-0.3, 0.1]])


def apply_overlapping_circuit(weights, x):
    qml.RY(weights[0], 0)
    qml.RX(x[0], 0)
    qml.RX(weights[1], 1)
    qml.CNOT([0, 1])
    qml.RY(2 * x[0], 1)
    qml.RY(weights[2], 1)
    return qml.expval(qml.Z(0)), qml.expval(qml.Z(0) @ qml.Z(1) - 0.5 * qml.Z(0)), qml.probs(1)


@pytest.mark.parametrize("draws", [None, 2048])
def test_cross_output_kernels_match_exact_average_on_default_qubit(draws):
    """Three evenly spaced angles average a trigonometric polynomial of degree two exactly."""
    qnode = qml.QNode(apply_overlapping_circuit, qml.device("default.qubit"))

    def compute_outputs(weights):
        return np.concatenate([np.hstack(qnode(weights, [x])) for x in X[:2]])

    grid = np.array(list(product(2 * np.pi * np.arange(3) / 3, repeat=3)))
    outputs = np.array([compute_outputs(weights) for weights in grid])
    derivatives = np.array(
        [(compute_outputs(w + shift) - compute_outputs(w - shift)) / 2 for w in grid for shift in np.pi / 2 * np.eye(3)]
    )
    kernels = qg.kernels(qg.from_pennylane(apply_overlapping_circuit, 3, 1), X[:2], draws=draws)
    expected = {
        "mean": outputs.mean(axis=0),
        "covariance": np.cov(outputs.T, ddof=0),
        "ntk": derivatives.T @ derivatives / 27,
    }
    assert abs(expected["ntk"][0, 1]) > 0.1
    for name, value in expected.items():
        assert (np.abs(getattr(kernels, name) - value) <= 5 * getattr(kernels.errors, name) + 1e-12).all()


def test_block_outputs_sum_to_single_output():
    ansatz = qg.brick_wall(10, 3)
    weights = ansatz.random_weights(2, seed=0)
    block_outputs = qg.sample(ansatz.with_outputs(3), weights, X)
    np.testing.assert_allclose(block_outputs.sum(axis=2) / np.sqrt(3), qg.sample(ansatz, weights, X), atol=1e-12)


def test_train_rejects_more_targets_than_outputs():
    ansatz = qg.brick_wall(10, 3)
    weights = ansatz.random_weights(2, seed=0)
    with pytest.raises(qg.InputError, match=r"with_outputs\(2\)"):
        qg.train(ansatz, weights, X, Y, steps=1)


def test_with_outputs_rejects_more_outputs_than_qubits():
    ansatz = qg.brick_wall(10, 3)
    with pytest.raises(qg.InputError, match="11 measured qubits"):
        ansatz.with_outputs(11)


def test_training_step_matches_autograd_on_default_qubit():
    ansatz = qg.brick_wall(6, 3).with_outputs(2)
    weights = qml.numpy.array(ansatz.random_weights(seed=0))
    qnode = qg.qnode(ansatz, qml.device("default.qubit"))
    gradient = qml.grad(lambda w: qml.math.mean((qml.math.stack(qnode(w, X[:, None])).T - Y) ** 2) / 2)(weights)
    trained = qg.train(ansatz, weights, X, Y, steps=1)
    np.testing.assert_allclose(trained.weights, weights - trained.plan.process.learning_rate * gradient, atol=1e-12)
    np.testing.assert_allclose(trained.training_outputs[0], qg.sample(ansatz, weights, X), atol=1e-12)


def test_training_with_shared_shots_matches_only_correct_gp():
    ansatz = qg.brick_wall(256, 2).with_outputs(2)
    device = qml.device("qnngp.lightcone", seed=0)
    weights = ansatz.random_weights(300, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=3, device=device, shots=(16, 4))
    assert trained.executions == 300 * 3 * len(X) * (16 + 4 * ansatz.circuits_per_gradient)

    X_test = [0.5, 1.8]
    initial_outputs = qg.sample(ansatz, weights, [*X, *X_test])
    final_outputs = qg.sample(ansatz, trained.weights, X_test)
    wrong_options = {"labels": {"Y": Y[:, ::-1], "shots": (16, 4)}, "no shots": {"Y": Y}}
    assert qg.fit(final_outputs, trained.predict(X_test), initial_outputs).verdict == "agrees"
    with pytest.raises(qg.InputError, match="with the outputs last"):
        qg.fit(final_outputs, trained.predict(X_test), initial_outputs.transpose(0, 2, 1))
    for options in wrong_options.values():
        assert (
            qg.fit(final_outputs, qg.predict(ansatz, X, X_test=X_test, steps=3, **options), initial_outputs).verdict
            == "deviates"
        )


def test_jacobian_shot_noise_scales_with_residuals_of_each_output():
    """The outputs use 10**6 shots and the Jacobian 1; the last output has much larger residuals than the others."""
    ansatz = qg.brick_wall(240, 2).with_outputs(3)
    labels = np.outer([1, -1, 1], [0.0, 0.1, 1.0])
    weights = ansatz.random_weights(400, seed=0)
    options = {"steps": 1, "eta0": 0.2}
    device = qml.device("qnngp.lightcone", seed=0)
    noisy, exact = (
        qg.train(ansatz, weights, X, labels, device=device, shots=shots, **options) for shots in ((10**6, 1), None)
    )
    differences = qg.sample(ansatz, noisy.weights, [0.5]) - qg.sample(ansatz, exact.weights, [0.5])
    added_variance = np.mean(differences**2, axis=0)[0]
    predicted = noisy.predict([0.5]).deviation ** 2 - exact.predict([0.5]).deviation ** 2
    assert predicted[2] > 4 * predicted[0]
    # Each mean square is of a product of two normal numbers at worst, which has a relative variance of 8.
    np.testing.assert_allclose(added_variance, predicted, rtol=3 * np.sqrt(8 / 400))


def test_two_target_run_costs_same_as_one_target_and_has_output_dimension(tmp_path):
    rows = "".join(f"{x},{np.sin(x):.4f},{100 + 30 * np.cos(x):.3f}\n" for x in np.linspace(0, 3, 12))
    (tmp_path / "two.csv").write_text("x,a,b\n" + rows)
    data = {"file": str(tmp_path / "two.csv"), "features": "x", "target": ["a", "b"], "train": 3, "test": 3}
    config = TINY_CONFIG | {"data": data, "device": {"backend": "fake_fez"}, "rehearsal": {"dead_qubits": 1}}
    config |= {"ansatz": {"qubits": 12, "layers": 2}, "ensemble": {"networks": 30}}
    run = qg.run(config, tmp_path / "run")
    single_target_plan = qg.plan(config, {"data.target": "a"})
    assert run.summary["executions"] == qg.plan(config)["executions"] == single_target_plan["executions"]
    assert [finding.kind for finding in run.audit.findings][0] == "dead qubits"

    signs = 1 - 2 * run.bits()["bits"].values[0, :, :, 0].mean(axis=2)
    outputs = signs.reshape(30, 6, 2, 6).sum(axis=3) / run.ansatz.normalization
    labels = run.results["y"].values[:3]
    np.testing.assert_allclose(run.samples, labels.mean(axis=0) + labels.std(axis=0) * outputs)
    assert run.results["samples"].dims == ("time", "network", "input", "output")
    assert run.tables()["inputs"]["output"].tolist() == ["a", "b"] * 6
    np.testing.assert_allclose(run.predict(run.results["x"].values).mean, run.fit.gaussian.mean, atol=1e-9)
    assert qg.run(run.path / "config.yaml", run.path).summary == run.summary
