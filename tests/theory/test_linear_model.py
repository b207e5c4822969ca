"""The linearized model against explicit optimizer steps, and the results that are built from it."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import qnngp_pl as qg
from qnngp_pl.theory.linear_model import LinearizedModel
from qnngp_pl.theory.spectrum import SpectralFilter

X = np.array([0.0, 1.0, 2.0])
Y = np.array([0.3, -0.2, 0.1])
X_TEST = np.array([0.4, 1.7])


def build_random_model(generator, label_count, spectral_filter, ridge=0.0):
    """Return a model with two test inputs, and its normalized kernel, which is singular from 4 labels on."""
    features = generator.normal(size=(label_count + 2, 3))
    ntk = features @ features.T
    kernel = ntk[:, :label_count] / np.diag(ntk)[:label_count].mean()
    prior = qg.Kernels(generator.normal(size=len(ntk)), np.eye(len(ntk)) + ntk, ntk)
    eta0 = generator.uniform(0.02, 1.98) / (np.linalg.eigvalsh(kernel[:label_count])[-1] + ridge)
    return LinearizedModel.from_kernels(prior, generator.normal(size=label_count), eta0, spectral_filter, ridge), kernel


@given(st.integers(1, 5), st.integers(0, 6), st.sampled_from([0.0, 0.3]), st.integers(0, 1000))
def test_predict_trajectory_matches_explicit_descent(label_count, step_count, ridge, seed):
    generator = np.random.default_rng(seed)
    model, kernel = build_random_model(generator, label_count, SpectralFilter(), ridge)
    model = model.replace_time(step_count)
    initial_outputs = generator.normal(size=(2, label_count + 2))
    batch = np.array([kernel, 0.5 * kernel])
    expected = initial_outputs.copy()
    for _ in range(step_count):
        descent = np.matvec(batch, model.labels - expected[:, :label_count])
        expected += model.eta0 * (descent - ridge * (expected - initial_outputs))
    np.testing.assert_allclose(model.predict_trajectory(initial_outputs)[0], expected[0], atol=1e-7)
    np.testing.assert_allclose(model.replace_kernel(batch).predict_trajectory(initial_outputs), expected, atol=1e-7)


def test_predict_moments_matches_matrix_exponential_for_gradient_flow():
    model, kernel = build_random_model(np.random.default_rng(0), 4, SpectralFilter(is_gradient_flow=True))
    transition = linalg.expm(-2.5 * model.eta0 * np.pad(kernel, ((0, 0), (0, 2))))
    fixed_point = np.pad(model.labels, (0, 2))
    mean, covariance = model.predict_moments(2.5)
    np.testing.assert_allclose(mean, fixed_point + transition @ (model.prior.mean - fixed_point), atol=1e-10)
    np.testing.assert_allclose(covariance, transition @ model.prior.covariance @ transition.T, atol=1e-10)


def test_finite_width_predictor_matches_networks_under_empirical_kernels():
    ansatz, network_count, step_count, eta0 = qg.brick_wall(8, 2), 4000, 5, 0.2
    trajectory_model = qg.predict(ansatz, X, Y, steps=step_count, eta0=eta0).course
    weights = ansatz.random_weights(network_count, seed=0)
    kernels = qg.empirical_ntk(ansatz, weights, X) / np.diag(qg.kernels(ansatz, X).ntk).mean()
    outputs = initial_outputs = qg.sample(ansatz, weights, X)
    for _ in range(step_count):
        outputs = outputs + eta0 * np.matvec(kernels, Y - outputs)

    predictor = trajectory_model.finite_width_predictor
    errors = outputs - trajectory_model.predictor.predict_trajectory(initial_outputs)
    sampling_factor = np.sqrt(1 / network_count + 1 / len(trajectory_model.width_errors))
    corrected_errors = outputs - predictor.predict_trajectory(initial_outputs)
    assert (np.abs(corrected_errors.mean(axis=0)) < 4 * sampling_factor * errors.std(axis=0)).all()

    # The squared error of the infinite-width trajectory is a control variate with far less noise than the variance.
    infinite_width_moments, finite_width_moments = (
        model.predict_moments(step_count) for model in (trajectory_model.predictor, predictor)
    )
    excess = (outputs - finite_width_moments.mean) ** 2 - (outputs - errors - infinite_width_moments.mean) ** 2
    margin = 4 * sampling_factor * excess.std(axis=0)
    assert (
        np.abs(excess.mean(axis=0) - np.diag(finite_width_moments.covariance - infinite_width_moments.covariance))
        < margin
    ).all()
    assert (excess.mean(axis=0) > margin).any()
    np.testing.assert_allclose(
        finite_width_moments.mean - infinite_width_moments.mean, (errors - corrected_errors)[0], atol=1e-12
    )


def test_replace_preserves_prediction_tolerance():
    prediction = qg.predict(qg.brick_wall(8, 3), X, Y, [0.2], steps=10).rescaled(1.0, 2.0)
    copy = replace(prediction, measurement_variance=0.01)
    assert copy.measurement_variance.tolist() == [0.01]
    np.testing.assert_array_equal(copy.allowance, prediction.allowance)
    assert copy.width == prediction.width
    assert copy.obstacle == prediction.obstacle != ""
    with pytest.raises(TypeError, match="allowance"):
        replace(prediction, allowance=0.1)
    with pytest.raises(FrozenInstanceError):
        prediction.time = 4


def test_replace_preserves_gaussian_tolerance():
    gaussian = qg.Gaussian(np.float32([1e6, 0]), np.eye(2), prior_scale=1, allowance=0.5)
    copy = replace(gaussian, measurement_variance=0.01)
    assert copy.allowance.tolist() == [0.5, 0.5]
    np.testing.assert_array_equal(copy.estimate_rounding(), gaussian.estimate_rounding())


def test_marginals_have_no_covariance_attribute():
    marginals = qg.predict(qg.brick_wall(4, 2), X, Y, np.linspace(0, 3, 2001), steps=3)
    assert not hasattr(marginals, "covariance")
    np.testing.assert_array_equal(replace(marginals, mean=-marginals.mean).deviation, marginals.deviation)
    with pytest.raises(qg.LimitError, match="Predict at fewer"):
        qg.power(100, marginals)
