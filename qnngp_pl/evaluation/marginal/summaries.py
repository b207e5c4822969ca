"""Descriptions of a fit that do not enter the verdict. Throughout, ``samples`` has shape (networks, inputs)."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from qnngp_pl.evaluation.marginal.normality_tests import MIN_POSITIVE_VALUE
from qnngp_pl.statistics import intervals
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import ALPHA, Interval

BOOTSTRAP_RESAMPLE_COUNT = 100
"""The number of bootstrap draws. They only set the width of an interval, so a few are enough."""

BOOTSTRAP_SEED = 0
"""The fixed seed of the bootstrap, so that the same samples always get the same interval."""

NORMAL_CDF_STD_INTEGRAL = 1.6147
"""The integral of ``sqrt(F (1 - F))`` over the real line, where F is the standard normal distribution function."""

JEFFREYS_PSEUDOCOUNT = 0.5
"""The pseudocount that Jeffreys' interval for a proportion adds to both the successes and the failures."""

MIN_ANISOTROPY = 1.001
"""The mean square of a covariance's eigenvalues over their squared mean, above which scale is identifiable.

A multiple of the identity has 1, and makes the equations for the two singular.
"""


class WassersteinDistance(NamedTuple):
    """The Wasserstein-1 distance between the samples and the Gaussian at each input, in the units of the outputs.

    Attributes:
        distance: The distance with its 95% interval, shape (inputs,).
        floor: The distance that as many true draws show on average, shape (inputs,).

    Example:
        >>> gaussian = qg.Gaussian(0, 1)
        >>> distance, floor = qg.fit(gaussian.sample(2000, seed=0) + 1, gaussian).wasserstein
        >>> distance.estimate.round(1).tolist(), floor.round(2).tolist()
        ([1.0], [0.03])
    """

    distance: Interval[np.ndarray]
    floor: np.ndarray


class GaussianAdjustment(NamedTuple):
    """The changes to the Gaussian that best explain the samples, each with its 95% interval.

    The adjusted Gaussian is ``N(mean + offset, scale² covariance + noise² I)``, before shot noise.

    Attributes:
        offset: A shift of all the means, 0 for a perfect fit.
        scale: A factor on all the standard deviations, 1 for a perfect fit.
        noise: The standard deviation of extra noise that is independent between inputs, 0 for a perfect fit.

    Example:
        >>> gaussian = qg.Gaussian([0, 0], [[1, 0.8], [0.8, 1]])
        >>> adjustment = qg.fit(0.5 * gaussian.sample(2000, seed=0) + 2, gaussian).adjustment
        >>> round(float(adjustment.offset.estimate), 1), round(float(adjustment.scale.estimate), 1)
        (2.0, 0.5)
    """

    offset: Interval[float]
    scale: Interval[float]
    noise: Interval[float]


def estimate_wasserstein_distance(samples: np.ndarray, gaussian: Gaussian) -> WassersteinDistance:
    """Estimate each marginal's Wasserstein-1 distance: the mean absolute difference of sorted samples and quantiles.

    By the triangle inequality, it is off by at most the distance of the samples from their true distribution, whose
    95% quantile the bootstrap gives.
    """
    network_count = len(samples)
    std = gaussian.measured_deviation
    midpoints = (np.arange(network_count) + 0.5) / network_count
    quantiles = gaussian.mean + np.outer(stats.norm.ppf(midpoints), std)
    sorted_samples = np.sort(samples, axis=0)
    distance = np.abs(sorted_samples - quantiles).mean(axis=0)
    margin = _compute_bootstrap_margin(sorted_samples)
    # For n true draws with distribution function F_n, the mean of ∫|F_n - F| is sqrt(2 / πn) ∫ sqrt(F (1 - F)).
    floor = std * NORMAL_CDF_STD_INTEGRAL * np.sqrt(2 / np.pi / network_count)
    return WassersteinDistance(Interval(distance, np.maximum(distance - margin, 0), distance + margin), floor)


def _compute_bootstrap_margin(sorted_samples: np.ndarray) -> np.ndarray:
    """Return the 95% quantile of the Wasserstein-1 distance between each sorted column and its resamples."""
    network_count = len(sorted_samples)
    generator = np.random.default_rng(BOOTSTRAP_SEED)
    distances = []
    for _ in range(BOOTSTRAP_RESAMPLE_COUNT):
        rows = np.sort(generator.integers(network_count, size=network_count))
        distances.append(np.abs(sorted_samples[rows] - sorted_samples).mean(axis=0))
    return np.quantile(distances, 1 - ALPHA, axis=0)


def estimate_coverage(samples: np.ndarray, gaussian: Gaussian, level: float) -> Interval[float]:
    """Return the fraction of ``samples`` inside the central band of probability ``level``, with Jeffreys' interval.

    Inputs share weights, so only networks count as independent. The interval is that of the number of independent
    trials whose fraction would vary as much.
    """
    half_width = intervals.compute_normal_critical_value(1 - level) * gaussian.measured_deviation
    half_width = np.maximum(half_width, gaussian.estimate_rounding(samples))
    is_inside = np.abs(samples - gaussian.mean) <= half_width
    network_fractions = is_inside.mean(axis=1)
    fraction = network_fractions.mean()
    trials_per_network = 1.0
    if np.ptp(network_fractions) > 0:
        trials_per_network = fraction * (1 - fraction) / network_fractions.var()
    trial_count = len(samples) * trials_per_network
    successes = trial_count * fraction + JEFFREYS_PSEUDOCOUNT
    failures = trial_count * (1 - fraction) + JEFFREYS_PSEUDOCOUNT
    low, high = stats.beta.ppf([ALPHA / 2, 1 - ALPHA / 2], successes, failures)
    return Interval(fraction, np.clip(low, 0, fraction), np.clip(high, fraction, 1))


def fit_adjustment(samples: np.ndarray, gaussian: Gaussian) -> GaussianAdjustment:
    """Fit the first two moments by least squares, with 95% intervals from the variance between networks."""
    network_offsets = (samples - gaussian.mean).mean(axis=1)
    squares = intervals.estimate_mean(_estimate_squared_scale_and_noise(samples, gaussian), ALPHA)
    scale, noise = np.sqrt(np.maximum(squares, 0)).T
    return GaussianAdjustment(intervals.estimate_mean(network_offsets, ALPHA), Interval(*scale), Interval(*noise))


def _estimate_squared_scale_and_noise(samples: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    """Return each network's estimate of ``scale²`` and ``noise²``, in shape (networks, 2).

    With c the network's centered outputs, ``c cᵀ`` minus the shot noise is fitted by ``scale² covariance + noise² I``.
    Where the covariance is a multiple of the identity, the two are not identifiable, and noise is held at 0.
    """
    network_count, input_count = samples.shape
    covariance = gaussian.covariance
    shot_variance = gaussian.measurement_variance
    centered = (samples - samples.mean(axis=0)) * np.sqrt(network_count / (network_count - 1))

    # The normal equations are for the covariance over its mean variance. Its trace is then that of the identity.
    mean_variance = max(np.trace(covariance) / input_count, MIN_POSITIVE_VALUE)
    squared_norm = np.sum((covariance / mean_variance) ** 2)
    quadratic_forms = np.sum(centered @ covariance * centered, axis=1)
    along_covariance = (quadratic_forms - np.diag(covariance) @ shot_variance) / mean_variance
    along_identity = np.sum(centered**2, axis=1) - shot_variance.sum()
    if squared_norm > MIN_ANISOTROPY * input_count:
        gram = np.array([[squared_norm, input_count], [input_count, input_count]])
        coefficients = np.linalg.solve(gram, [along_covariance, along_identity]).T
    else:
        coefficients = np.stack([along_identity / input_count, np.zeros(network_count)], axis=1)
    return coefficients / [mean_variance, 1]
