"""The marginal test: calibration, power, invariance and input validation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import qnngp_pl as qg
from tests.support.distributions import ALTERNATIVES, generate_gaussian
from tests.support.systems import assert_within_errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network_count", "input_count", "rank"), [(30, 1, None), (200, 5, None), (30, 50, None), (100, 12, 3)]
)
def test_fit_is_calibrated_on_gaussian_samples(network_count, input_count, rank):
    rng, trial_count = np.random.default_rng(0), 200
    gaussian = generate_gaussian(rng, input_count, rank)
    fits = [qg.fit(gaussian.sample(network_count, rng), gaussian) for _ in range(trial_count)]
    standard_error = np.sqrt(0.05 * 0.95 / trial_count)
    assert stats.kstest([fit.p_value for fit in fits], "uniform").pvalue > 1e-4
    assert np.mean([fit.verdict == "deviates" for fit in fits]) <= 0.05
    for name in ("mean", "variance"):
        is_covered = [(getattr(fit, name).low < 0) & (getattr(fit, name).high > 0) for fit in fits]
        assert_within_errors(np.mean(is_covered), 0.95, standard_error, sigmas=3)


def build_correlation_factor(correlation):
    covariance = np.eye(48)
    covariance[0, 1] = covariance[1, 0] = correlation
    return np.linalg.cholesky(covariance).T


@pytest.mark.slow
@pytest.mark.parametrize("name", ALTERNATIVES)
def test_fit_detects_each_alternative_with_2000_networks(name):
    rng, gaussian = np.random.default_rng(0), qg.Gaussian(np.zeros(3), np.eye(3), prior_scale=1)
    fits = [qg.fit(ALTERNATIVES[name](rng, (2000, 3)), gaussian) for _ in range(100)]
    assert np.mean([fit.verdict == "deviates" and name in fit.reason for fit in fits]) >= 0.95


@pytest.mark.slow
def test_fit_agrees_with_200_networks_but_never_with_10():
    rng = np.random.default_rng(0)
    gaussian = generate_gaussian(rng, 7, prior_scale=1)
    assert np.mean([qg.fit(gaussian.sample(200, rng), gaussian).verdict == "agrees" for _ in range(100)]) >= 0.95
    narrow = qg.Gaussian([0], [[1e-4]], prior_scale=1)
    assert all(qg.fit(gp.sample(10, rng), gp).verdict != "agrees" for gp in (gaussian, narrow) for _ in range(50))


@pytest.mark.slow
@pytest.mark.parametrize("noise_variance", [0.1, 0.5, 0.95, 3.0])
def test_fit_does_not_accept_non_gaussian_samples_with_shot_noise(noise_variance):
    rng, gaussian = np.random.default_rng(0), qg.Gaussian([0], [[1]], 1, measurement_variance=noise_variance)
    fits = [qg.fit(rng.choice([-1, 1], 300) + rng.normal(size=300) * noise_variance**0.5, gaussian) for _ in range(100)]
    assert np.mean([fit.verdict == "agrees" for fit in fits]) <= 0.05
    assert fits[0].untested == ([0] if noise_variance > 1 else [])


def test_fit_tolerates_finite_width_error_but_detects_samples_outside_support():
    rng, gaussian = np.random.default_rng(0), qg.Gaussian([0, 0, 0], [[1, 1, 0], [1, 1, 0], [0, 0, 0]], prior_scale=1)
    samples = gaussian.sample(2000, rng)
    perturbed_fit = qg.fit(samples + 0.15 * rng.normal(size=samples.shape), gaussian)
    assert (perturbed_fit.verdict, perturbed_fit.p_value) == ("agrees", 0)
    assert qg.fit(samples + [0, 0, 0.4] * rng.normal(size=samples.shape), gaussian).verdict == "deviates"
    assert qg.fit(rng.normal(size=(2000, 3)) * [1, 1, 0], gaussian).verdict == "deviates"


def test_fit_accounts_for_kernel_sampling_error():
    samples, errors = np.random.default_rng(0).normal(size=(5000, 1)), np.resize([0.025, -0.025], 16)
    assert qg.fit(samples, qg.Gaussian([0], [[1.3]])).verdict == "deviates"
    assert qg.fit(samples, qg.Gaussian([0], [[1.3]], covariance_errors=errors)).verdict == "agrees"


def test_adjustment_recovers_offset_scale_and_noise():
    rng = np.random.default_rng(0)
    gaussian = generate_gaussian(rng, 8, 3, measurement_variance=0.1)
    true_gaussian = qg.Gaussian(
        gaussian.mean + 0.2, 0.64 * gaussian.covariance + 0.09 * np.eye(8), measurement_variance=0.1
    )
    for interval, expected in zip(
        qg.fit(true_gaussian.sample(20_000, rng), gaussian).adjustment, (0.2, 0.8, 0.3), strict=True
    ):
        assert interval.high - interval.low < 0.05
        assert_within_errors(interval.estimate, expected, (interval.high - interval.low) / 4)


def test_fit_reports_wasserstein_distance_floor_and_coverage():
    rng, gaussian = np.random.default_rng(0), qg.Gaussian(np.zeros(200), 4 * np.eye(200))
    samples = gaussian.sample(1000, rng)
    result = qg.fit(samples, gaussian)
    distance, floor = result.wasserstein
    assert distance.estimate.mean() == pytest.approx(floor[0], rel=4.5 * 0.35 / np.sqrt(200))
    assert_within_errors(result.coverage(0.68).estimate, 0.68, np.sqrt(0.68 * 0.32 / samples.size))
    shifted_distance = qg.fit(samples[:, 0] + 1, qg.Gaussian(0, 4)).wasserstein.distance.estimate[0]
    quantiles = 2 * stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    assert shifted_distance == pytest.approx(stats.wasserstein_distance(samples[:, 0] + 1, quantiles), rel=0.01)


@pytest.mark.slow
def test_power_predicts_detectable_effects_and_network_count():
    rng, gaussian, trial_count = np.random.default_rng(0), qg.Gaussian(np.zeros(4), np.eye(4)), 150
    power, min_rate = qg.power(400, gaussian), 0.95 - 3 * np.sqrt(0.05 * 0.95 / trial_count)

    def measure_rate(verdict, network_count, shift=0.0, scale=1.0):
        draws = (rng.normal(size=(network_count, 4)) * [scale, 1, 1, 1] + [shift, 0, 0, 0] for _ in range(trial_count))
        return np.mean([qg.fit(samples, gaussian).verdict == verdict for samples in draws])

    assert (
        measure_rate("deviates", 400, shift=power.mean)
        > min_rate
        > measure_rate("deviates", 400, shift=0.7 * power.mean)
    )
    assert measure_rate("deviates", 400, scale=np.sqrt(1 + power.variance)) > min_rate
    assert (
        measure_rate("agrees", power.networks_for_verdict)
        > min_rate
        > measure_rate("agrees", power.networks_for_verdict // 2)
    )


@given(seed=st.integers(0, 2**32), scale=st.sampled_from([1e-9, 1e-3, 1e6]), offset=st.floats(-100, 100))
def test_fit_is_invariant_to_units(seed, scale, offset):
    rng = np.random.default_rng(seed)
    gaussian = generate_gaussian(rng, 4, prior_scale=1.2)
    samples = gaussian.sample(150, rng) * rng.uniform(0.8, 1.3)
    rescaled_gaussian = qg.Gaussian((gaussian.mean + offset) * scale, gaussian.covariance * scale**2, 1.2 * scale)
    original_fit, rescaled_fit = qg.fit(samples, gaussian), qg.fit((samples + offset) * scale, rescaled_gaussian)
    assert original_fit.verdict == rescaled_fit.verdict
    assert original_fit.p_value == pytest.approx(rescaled_fit.p_value, rel=1e-4)


def test_fit_detects_constant_samples():
    assert qg.fit(np.zeros((100, 2)), qg.Gaussian([0, 0], np.eye(2))).verdict == "deviates"


def test_fit_rejects_transposed_samples():
    with pytest.raises(qg.InputError, match=r"shape \(networks, 2\).*got \(2, 50\)"):
        qg.fit(np.zeros((2, 50)), qg.Gaussian([0, 0], np.eye(2)))


def test_fit_rejects_nan_samples():
    with pytest.raises(qg.InputError, match="nan"):
        qg.fit([0, 1, np.nan, 2], qg.Gaussian(0, 1))


def test_gaussian_rejects_indefinite_covariance():
    with pytest.raises(qg.InputError, match="semidefinite"):
        qg.Gaussian([0, 0], [[1, 2], [2, 1]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw_samples", "gaussian"),
    [
        (lambda rng: rng.laplace(size=(300, 8)) / 2**0.5, qg.Gaussian(np.zeros(8), np.eye(8))),
        (lambda rng: rng.normal(size=(2000, 1)) * rng.choice([-1, 1], (2000, 8)), qg.Gaussian(np.zeros(8), np.eye(8))),
        (lambda rng: rng.normal(size=(200, 1)) + [0.15, -0.15], qg.Gaussian([0, 0], np.ones((2, 2)))),
        (lambda rng: rng.normal(size=(200, 48)) @ build_correlation_factor(0.5), qg.Gaussian(np.zeros(48), np.eye(48))),
        (lambda rng: rng.choice([-0.19, 0.19], 2000), qg.Gaussian(0, 0.19**2, prior_scale=1)),
    ],
    ids=["heavy tails", "dependent sizes", "off the support", "one correlation", "nothing wide to test"],
)
def test_fit_does_not_accept_wrong_distribution_with_matching_moments(draw_samples, gaussian):
    rng = np.random.default_rng(0)
    assert np.mean([qg.fit(draw_samples(rng), gaussian).verdict == "agrees" for _ in range(40)]) <= 0.05


def test_reason_reports_narrow_inputs_in_prior_stds():
    samples = np.random.default_rng(0).normal(size=(1000, 2)) * [1, 0.1]
    reason = qg.fit(samples, qg.Gaussian([0, 0], np.diag([1, 1e-6]), prior_scale=1)).reason
    assert "too narrow" in reason
    assert "0.10 in the spread" in reason or "0.11 in the spread" in reason
