"""The marginal test is invariant to rounding and to the unit of each input, and still detects discrepancies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg


def build_rbf_covariance(inputs, length_scale=1.0):
    return np.exp(-((inputs[:, None] - inputs) ** 2) / (2 * length_scale**2))


def draw_samples(covariance, mean=0.0, sample_count=500):
    return mean + np.random.default_rng(0).multivariate_normal(np.zeros(len(covariance)), covariance, sample_count)


def assert_agrees(samples, gaussian):
    result = qg.fit(samples, gaussian)
    assert result.verdict == "agrees", result.reason
    assert result.p_value > 1e-3


@pytest.mark.parametrize(("input_count", "scale"), [(30, 1), (30, 1e-6), (30, 1e6), (300, 1)])
def test_fit_accepts_float32_covariance(input_count, scale):
    covariance = scale * build_rbf_covariance(np.linspace(0, 3, input_count))
    assert_agrees(draw_samples(covariance), qg.Gaussian(np.zeros(input_count), covariance.astype(np.float32)))


def test_gaussian_accepts_float32_covariance_at_many_inputs():
    covariance = build_rbf_covariance(np.linspace(0, 3, 1000), length_scale=5).astype(np.float32)
    np.testing.assert_allclose(qg.Gaussian(np.zeros(1000), covariance).deviation, 1)


@pytest.mark.parametrize(("decimals", "std"), [(5, 1), (2, 1), (5, 1e-3), (0, 1000)])
def test_fit_accepts_rounded_samples(decimals, std):
    covariance = std**2 * build_rbf_covariance(np.linspace(0, 3, 30))
    assert_agrees(draw_samples(covariance).round(decimals), qg.Gaussian(np.zeros(30), covariance))


@pytest.mark.parametrize("precision", ["float64", "float32 samples", "float32 mean", "5 decimals"])
@pytest.mark.parametrize("training_columns", [[4], [0, 10], [0, 7, 13, 20]])
def test_fit_accepts_posterior_with_zero_variances(training_columns, precision):
    inputs = np.linspace(0, 6, 21)
    prior = build_rbf_covariance(inputs) * 0.7
    cross_covariance = prior[training_columns]
    covariance = prior - cross_covariance.T @ np.linalg.solve(cross_covariance[:, training_columns], cross_covariance)
    mean = 300 + np.sin(inputs)
    samples = draw_samples(covariance, mean)
    samples = {"float32 samples": samples.astype(np.float32), "5 decimals": samples.round(5)}.get(precision, samples)
    assert_agrees(samples, qg.Gaussian(mean.astype(np.float32) if precision == "float32 mean" else mean, covariance))


def test_fit_detects_noise_above_rounding():
    covariance = build_rbf_covariance(np.linspace(0, 3, 30))
    samples = draw_samples(covariance) + np.random.default_rng(1).normal(0, 0.03, (500, 30))
    result = qg.fit(samples.round(5), qg.Gaussian(np.zeros(30), covariance))
    assert (result.verdict, result.p_value) == ("deviates", 0)


def test_fit_does_not_treat_integer_outputs_as_rounding():
    assert qg.fit(np.tile([-1, 1], 250), qg.Gaussian(0, 1)).verdict == "deviates"


@pytest.mark.parametrize("correlation", [0, 0.8, 1])
@pytest.mark.parametrize("stds", [(1e4, 1e-4), (1e-6, 1e6)])
def test_gaussian_sample_keeps_each_scale(stds, correlation):
    correlations = np.array([[1, correlation], [correlation, 1]])
    samples = qg.Gaussian([0, 0], correlations * np.outer(stds, stds)).sample(4000, seed=0)
    np.testing.assert_allclose(np.cov((samples / stds).T), correlations, atol=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize("factor", [0, 0.5, 2])
def test_fit_detects_wrong_spread_at_small_input(factor):
    samples = draw_samples(np.eye(2)) * [1e4, 1e-4 * factor]
    result = qg.fit(samples, qg.Gaussian([0, 0], np.diag([1e8, 1e-8])))
    assert result.verdict == "deviates"
    assert result.p_value < 1e-9


@given(seed=st.integers(0, 2**32), exponents=st.lists(st.floats(-5, 5), min_size=4, max_size=4))
def test_fit_does_not_depend_on_unit_of_each_input(seed, exponents):
    generator = np.random.default_rng(seed)
    factor = generator.normal(size=(4, 8))
    gaussian = qg.Gaussian(generator.normal(size=4), factor @ factor.T)
    samples = gaussian.sample(150, generator) * generator.uniform(0.8, 1.3)
    units = 10.0 ** np.array(exponents)
    expected, result = qg.fit(samples, gaussian), qg.fit(samples * units, gaussian.rescaled(0, units))
    assert result.verdict == expected.verdict
    assert result.p_value == pytest.approx(expected.p_value, rel=1e-4)
