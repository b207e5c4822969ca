"""Training with ``qg.train``: exact descent, shot policies, certificates and seeds."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnngp_pl as qg
from qnngp_pl.training import ensemble_executor
from tests.support.systems import REFERENCE_INPUTS, assert_within_errors, generate_ansatz

X = np.linspace(0, np.pi, 4)
X_TEST = np.array([0.5, 1.6, 2.6])
Y = np.array([0.3, -0.2, 0.1, 0.35])


def create_device(seed=0, name="qnngp.lightcone", **options):
    return qml.device(name, seed=seed, **options)


@pytest.mark.parametrize("name", ["qnngp.lightcone", "qnngp.aer"])
def test_exact_descent_matches_pennylane_optimizer(name):
    ansatz = generate_ansatz(np.random.default_rng(0), 4, 3)
    labels = Y[:3]
    qnode = qg.qnode(ansatz, qml.device("default.qubit"))
    weights = pnp.array(ansatz.random_weights(seed=0))
    trained = qg.train(ansatz, weights, REFERENCE_INPUTS, labels, steps=3, eta0=0.4, device=create_device(name=name))
    ntk_scale = np.mean(np.diag(qg.kernels(ansatz, REFERENCE_INPUTS).ntk))
    optimizer = qml.GradientDescentOptimizer(len(labels) * 0.4 / ntk_scale)
    for _ in range(3):
        weights = optimizer.step(lambda w: pnp.mean((qnode(w, REFERENCE_INPUTS) - labels) ** 2) / 2, weights)
    np.testing.assert_allclose(trained.weights, weights, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shots", "name", "repeat_count"),
    [((16, 4), "qnngp.lightcone", 6000), ("theorem", "qnngp.lightcone", 3000), ((16, 4), "qnngp.aer", 150)],
)
def test_gradient_is_unbiased_with_recorded_and_bounded_variance(shots, name, repeat_count):
    ansatz = qg.brick_wall(6, 3)
    inputs, labels = X[::3], Y[::3]
    initial_weights = ansatz.random_weights(seed=1)
    learning_rate = qg.shot_budget(ansatz, inputs, step=0, loss=1).learning_rate
    copies = np.tile(initial_weights, (repeat_count, 1, 1))
    trained = qg.train(ansatz, copies, inputs, labels, steps=1, shots=shots, device=create_device(name=name))
    exact = qg.train(ansatz, initial_weights, inputs, labels, steps=1)
    errors = ((exact.weights - trained.weights) / learning_rate).reshape(repeat_count, -1)
    error_scale = errors.std()  # unscaled, the theorem policy's errors are below the absolute tolerance
    assert_within_errors(errors.mean(axis=0) / error_scale, 0, errors.std(axis=0) / error_scale / np.sqrt(repeat_count))
    excess_variance = (np.mean(errors**2, axis=1) - trained.history["mean_variance"][0]) / error_scale**2
    assert_within_errors(excess_variance.mean(), 0, excess_variance.std() / np.sqrt(repeat_count))
    assert errors.var(axis=0).max() < np.mean(trained.history["promised_slack"] * trained.history["bound"])
    assert trained.certified == (shots == "theorem")
    if shots == "theorem":
        assert errors.var(axis=0).max() < exact.history["bound"][0, 0]


def test_theorem_policy_certifies_and_stops_at_target_loss():
    ansatz = qg.brick_wall(40, 3)
    weights = ansatz.random_weights(12, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=25, shots=qg.Shots(target_loss=5e-5), device=create_device())
    assert trained.certified
    assert 0.05 < trained.slack <= 1
    assert trained.executions > 2**64
    has_stopped = trained.history["jacobian_shots"][-1] == 0
    assert has_stopped.sum() > 6
    exact = qg.train(ansatz, weights, X, Y, steps=5)
    np.testing.assert_allclose(trained.history["loss"][:5], exact.history["loss"], rtol=0.05, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("shots", [(32, 4), qg.Shots(budget=2e6), qg.Shots("tolerance", tolerance=0.3)])
def test_shot_aware_gp_predicts_ensemble_trained_with_shots(shots):
    ansatz = qg.brick_wall(150, 3)
    network_count = 400
    policy_inputs = X_TEST if getattr(shots, "policy", "") == "tolerance" else None
    weights = ansatz.random_weights(network_count, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=8, shots=shots, device=create_device(), X_test=policy_inputs)
    inputs = np.concatenate([X, X_TEST])
    samples = qg.sample(ansatz, trained.weights, inputs, shots=400, device=create_device(1))
    gp = trained.predict(inputs, sample_shots=400)
    assert_within_errors(samples.std(axis=0) / np.sqrt(np.diag(gp.measured_covariance)), 1, (2 * network_count) ** -0.5)
    assert qg.fit(samples, gp).verdict == "agrees"
    assert qg.fit(samples, qg.predict(ansatz, X, -Y, inputs, steps=8)).verdict == "deviates"


def test_budget_policy_stays_within_budget_and_larger_budget_reduces_slack():
    ansatz = qg.brick_wall(12, 3)
    weights = ansatz.random_weights(5, seed=0)
    slacks = {}
    for budget in (1e5, 1e9):
        run = qg.train(ansatz, weights, X, Y, steps=6, shots=qg.Shots(budget=budget), device=create_device())
        assert 0.9 * budget < run.executions <= budget
        assert (np.diff(run.schedule[:, 1]) >= 0).all()
        assert not run.certified
        slacks[budget] = run.slack
    assert slacks[1e9] < slacks[1e5] / 100


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [0.005, 0.02])
def test_tolerance_policy_bounds_added_variance(tolerance):
    ansatz = qg.brick_wall(200, 3)
    network_count = 150
    weights = ansatz.random_weights(network_count, seed=0)
    policy = qg.Shots("tolerance", tolerance=tolerance)
    noisy = qg.train(ansatz, weights, X, Y, steps=6, shots=policy, device=create_device(), X_test=X_TEST)
    gp_variance = np.trace(qg.predict(ansatz, X, Y, X_TEST, steps=6).covariance)
    predicted_ratio = np.trace(noisy.predict(X_TEST).covariance) / gp_variance - 1
    assert 0.8 * tolerance < predicted_ratio <= tolerance
    exact = qg.train(ansatz, weights, X, Y, steps=6)
    differences = qg.sample(ansatz, noisy.weights, X_TEST) - qg.sample(ansatz, exact.weights, X_TEST)
    measured_ratios = np.sum(differences**2, axis=1) / gp_variance
    assert_within_errors(measured_ratios.mean(), predicted_ratio, measured_ratios.std() / np.sqrt(network_count))


def test_gradient_flow_is_limit_of_small_steps():
    ansatz = qg.brick_wall(20, 3)
    weights = ansatz.random_weights(3, seed=0)
    flow_weights = qg.train(ansatz, weights, X, Y, steps=2, eta0=0.8, flow=True).weights

    def compute_distance(substep_count):
        """Return the distance from ``flow_weights`` when each step is split into ``substep_count`` steps."""
        descent_weights = qg.train(ansatz, weights, X, Y, steps=2 * substep_count, eta0=0.8 / substep_count).weights
        return np.abs(descent_weights - flow_weights).max()

    assert compute_distance(20) / compute_distance(80) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(
    ("shots", "name"), [((8, 2), "qnngp.lightcone"), ("theorem", "qnngp.lightcone"), (4, "qnngp.aer")]
)
def test_seeded_training_is_independent_of_chunk_and_ensemble_size(shots, name, monkeypatch):
    ansatz = qg.brick_wall(5, 2)

    def train_weights(network_count, seed=0):
        initial_weights = ansatz.random_weights(network_count, seed=0)
        return qg.train(ansatz, initial_weights, X, Y, steps=2, shots=shots, device=create_device(seed, name)).weights

    expected = train_weights(5)
    monkeypatch.setattr(ensemble_executor, "CHUNK_ANGLE_COUNT", 130)
    monkeypatch.setattr(ensemble_executor, "MIN_CHUNK_ROW_COUNT", 1)
    assert np.array_equal(expected, train_weights(7)[:5])
    assert not np.array_equal(expected, train_weights(5, seed=1))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"eta0": 5.0}, "diverges.*below 2 / λ_max"),
        ({"X": [0.0, 0.0, 1.0, 2.0], "shots": "theorem"}, "λ_min.*repeat"),
        ({"shots": qg.Shots(budget=100)}, "too small.*need at least"),
        ({"shots": "theorem", "device": "qnngp.aer"}, r"needs \d\.\de\+\d\d executions.*budget"),
        ({"Y": [0.0, np.nan, 0.0, 0.0]}, r"Y holds nan at index \[1\]"),
        ({"Y": [0.0]}, r"shape \(4,\)"),
        ({"X": np.zeros((4, 2))}, r"shape \(inputs, 1\), got \(4, 2\)"),
        ({"weights": np.zeros((6, 3))}, r"shape \(3, 6\).*got \(6, 3\)"),
        ({"shots": 0}, "at least 1"),
        ({"shots": 10, "flow": True}, "exact gradients"),
        ({"device": "default.qubit"}, "qnngp.lightcone"),
    ],
)
def test_train_rejects_invalid_arguments(overrides, message):
    ansatz = qg.brick_wall(6, 3)
    arguments = {"weights": ansatz.random_weights(2, seed=0), "X": X, "Y": Y, "steps": 2} | overrides
    if "device" in overrides:
        arguments["device"] = qml.device(overrides["device"])
    with pytest.raises(qg.InputError, match=message):
        qg.train(ansatz, **arguments)


def test_certificate_requires_variance_bound_at_true_loss_and_all_hypotheses():
    ansatz = qg.brick_wall(32, 3)

    def is_certified(ansatz=ansatz, inputs=X, steps=2, **options):
        return qg.train(
            ansatz, ansatz.random_weights(2, seed=0), inputs, Y, steps=steps, device=create_device(), **options
        ).certified

    assert is_certified(shots=10**28)
    assert not is_certified(shots=10**28, steps=60)
    assert not is_certified(eta0=1.4)
    assert not is_certified(inputs=[0, 0, 1, 2])
    assert not is_certified(ansatz.with_initial("normal"))
    assert not is_certified(steps=0)


def test_shots_rejects_target_loss_above_limit():
    with pytest.raises(qg.InputError, match="target_loss"):
        qg.Shots(target_loss=0.01)


def test_single_shot_training_reports_worst_case_variance():
    ansatz = qg.brick_wall(8, 2)
    history = qg.train(ansatz, ansatz.random_weights(2, seed=0), X, Y, steps=1, shots=1, device=create_device()).history
    assert (history["slack"] == history["promised_slack"]).all()
    assert history["slack"].min() > 1


def test_train_accepts_shots_as_array():
    ansatz = qg.brick_wall(4, 2)
    trained = qg.train(ansatz, ansatz.random_weights(seed=0), [0.0, 2.0], [0.1, 0.2], steps=1, shots=np.array([32, 4]))
    assert trained.schedule.tolist() == [[32, 4]]
