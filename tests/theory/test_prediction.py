"""Rectangular kernels, multiple times, ridges, the posterior, and predictions at any number of inputs."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct

import qnngp_pl as qg

X = np.linspace(0, 3, 4)
Y = np.array([0.3, -0.2, 0.1, 0.35])
X_TEST = np.array([0.4, 1.7, 2.6])


@pytest.mark.parametrize(
    ("ansatz", "draws"),
    [(qg.brick_wall(9, 3).with_outputs(2), None), (qg.brick_wall(12, 7), None), (qg.brick_wall(5, 1), 64)],
)
def test_rectangular_kernel_matches_block_of_square_kernel(ansatz, draws):
    block = qg.kernels(ansatz, X_TEST, X, draws=draws)
    square = qg.kernels(ansatz, [*X_TEST, *X], draws=draws)
    row_count = len(block.mean)
    for actual, expected in ((block, square), (block.errors, square.errors)):
        np.testing.assert_allclose(actual.mean, expected.mean[:row_count], atol=1e-12)
        np.testing.assert_allclose(actual.ntk, expected.ntk[:row_count, row_count:], atol=1e-12)
    np.testing.assert_allclose(block.covariance, square.covariance[:row_count, row_count:], atol=1e-12)


def test_predict_multiple_times_matches_separate_calls():
    ansatz = qg.brick_wall(12, 2)
    times = [5, 0, 2]
    for time, actual in zip(times, qg.predict(ansatz, X, Y, X_TEST, steps=times, shots=20), strict=True):
        expected = qg.predict(ansatz, X, Y, X_TEST, steps=time, shots=20)
        np.testing.assert_allclose(
            [actual.mean, actual.measured_deviation], [expected.mean, expected.measured_deviation]
        )
        np.testing.assert_allclose(actual.allowance, expected.allowance)


@pytest.mark.parametrize("options", [{"shots": 16}, {"ridge": 0.1, "flow": True}])
def test_predict_marginals_match_dense_prediction_above_input_limit(options):
    ansatz = qg.brick_wall(8, 3).with_outputs(2)
    labels = np.column_stack([Y, -Y])
    test_inputs = np.linspace(-1, 4, 2501)
    marginals = qg.predict(ansatz, X, labels, test_inputs, steps=6, **options).rescaled(1.0, 2.0)
    dense = qg.predict(ansatz, X, labels, test_inputs[::250], steps=6, **options).rescaled(1.0, 2.0)
    for name in ("mean", "ensemble_deviation", "measured_deviation"):
        np.testing.assert_allclose(
            getattr(marginals, name).reshape(-1, 2)[::250].ravel(), getattr(dense, name), atol=1e-9
        )
    with pytest.raises(qg.LimitError, match="Predict at fewer"):
        qg.fit(np.zeros((4, 5002)), marginals)


def test_predict_with_ridge_matches_descent_with_displacement_penalty():
    ansatz = qg.brick_wall(200, 2)
    eta0, ridge = 0.3, 0.5
    step_size = eta0 / np.diag(qg.kernels(ansatz, X).ntk).mean()
    weights = initial_weights = ansatz.random_weights(300, seed=0)
    for _ in range(6):
        values, jacobian = qg.jacobian(ansatz, weights, X)
        weights = (
            weights
            - step_size * np.einsum("ka,kalq->klq", values - Y, jacobian)
            - eta0 * ridge * (weights - initial_weights)
        )
    initial_outputs, final_outputs = (
        qg.sample(ansatz, initial_weights, [*X, *X_TEST]),
        qg.sample(ansatz, weights, X_TEST),
    )
    predictions = [
        qg.predict(ansatz, X, Y, X_TEST, steps=6, eta0=eta0, ridge=candidate_ridge) for candidate_ridge in (ridge, 0)
    ]
    ridge_fit, no_ridge_fit = (qg.fit(final_outputs, gp, initial_outputs) for gp in predictions)
    assert ridge_fit.verdict != "deviates" and not ridge_fit.paired.doubts()
    assert no_ridge_fit.verdict == "deviates"


@given(st.integers(0, 10**6), st.floats(0.01, 1))
def test_posterior_matches_scikit_learn_for_closed_form_kernel(seed, noise):
    """One RY by the weight and one by x has the covariance cos(x - x') / 2."""
    ansatz = qg.from_layers([qg.Layer("Y", [qg.Encoded("Y", (0,), [1.0])])], features=1)
    inputs, labels = np.random.default_rng(seed).normal(size=(2, 6))

    def compute_features(x):
        return np.column_stack([np.cos(x), np.sin(x)]) / np.sqrt(2)

    reference = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=noise**2).fit(compute_features(inputs), labels)
    mean, covariance = reference.predict(compute_features(X_TEST), return_cov=True)
    actual = qg.posterior(ansatz, inputs, labels, X_TEST, label_noise=noise)
    np.testing.assert_allclose(actual.mean, mean, atol=1e-8)
    np.testing.assert_allclose(actual.covariance, covariance, atol=1e-8)
    np.testing.assert_allclose(actual.label_deviation**2, np.diag(covariance) + noise**2, atol=1e-8)
    assert actual.log_marginal_likelihood == pytest.approx(reference.log_marginal_likelihood_value_)


def test_posterior_covers_labels_only_with_label_deviation():
    ansatz = qg.brick_wall(64, 3)
    rng = np.random.default_rng(0)
    inputs = rng.uniform(0, 3, 1400)
    labels = qg.sample(ansatz, ansatz.random_weights(seed=0), inputs)[0] + rng.normal(0, 0.1, 1400)
    result = qg.posterior(ansatz, inputs[:400], labels[:400], inputs[400:])
    assert result.label_noise == pytest.approx(0.1, abs=4 * 0.1 / np.sqrt(800))
    errors = np.abs(labels[400:] - result.mean) / stats.norm.ppf(0.975)
    # The noise's own error moves the coverage about as much as the 1,000 labels do.
    assert np.mean(errors < result.label_deviation) == pytest.approx(0.95, abs=4 * np.sqrt(2 * 0.05 * 0.95 / 1000))
    assert np.mean(errors < result.function_deviation) < 0.5


def test_empirical_ntk_matches_autograd():
    ansatz = qg.heavy_hex(5, 3, two_scale=True)
    weights = qml.numpy.array(ansatz.random_weights(seed=0))
    qnode = qg.qnode(ansatz, qml.device("default.qubit"))
    test_jacobian, training_jacobian = (
        qml.jacobian(qnode)(weights, x[:, None]).reshape(len(x), -1) for x in (X_TEST, X)
    )
    np.testing.assert_allclose(
        qg.empirical_ntk(ansatz, weights, X_TEST, X), test_jacobian @ training_jacobian.T, atol=1e-12
    )
    assert qg.empirical_ntk(ansatz, ansatz.random_weights(2, seed=0), X).shape == (2, 4, 4)


def test_jacobian_from_shots_is_unbiased():
    ansatz = qg.brick_wall(4, 2).with_outputs(2)
    weights = ansatz.random_weights(seed=0)
    measured = qg.jacobian(ansatz, [weights] * 400, X, device=qml.device("qnngp.lightcone", seed=0), shots=(8, 2))
    for draws, exact in zip(measured, qg.jacobian(ansatz, weights, X), strict=True):
        assert draws.std(axis=0).max() > 0.1
        assert (np.abs(draws.mean(axis=0) - exact) <= 4.5 * draws.std(axis=0) / 20 + 0.005).all()
