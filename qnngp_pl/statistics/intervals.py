"""Estimates with confidence intervals, for each column of an array of samples.

Throughout, ``samples`` has shape (networks, inputs), and an interval excludes the true value with probability
``alpha``. ``b2`` is the sample kurtosis: the fourth central moment over the squared variance.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
"""The significance level of all tests and intervals: the conventional 95% confidence."""

GAUSSIAN_KURTOSIS = 3
"""The fourth moment of a standard normal. Excess kurtosis is measured from it."""

MIN_KURTOSIS = 1
"""The kurtosis of two equally likely values. No distribution has less."""

STABILIZED_KURTOSIS_STD = np.sqrt(32 / 3)
"""The standard error of (3 / b2)², times the root of the number of samples: 2/3 of b2's √24 under a Gaussian."""

GAUSSIAN_SKEWNESS_VARIANCE = 6
"""The variance of a Gaussian's sample skewness, times the number of samples, in the limit of many."""

GAUSSIAN_MARDIA_VARIANCE = 8
"""The asymptotic variance of a Gaussian's Mardia kurtosis, times the sample count, divided by its mean."""

MAX_CORRELATION = 1 - 1e-15
"""Correlations are clipped to just inside ±1, where Fisher's transform is still finite."""


class Interval[Value: float | np.ndarray](NamedTuple):
    """An estimate with its confidence interval. The three fields are numbers, or arrays of one shape.

    Attributes:
        estimate: The best estimate.
        low: The lower end of the interval.
        high: The upper end of the interval.

    Example:
        >>> gaussian = qg.Gaussian(0, 1)
        >>> error = qg.fit(gaussian.sample(400, seed=0), gaussian).mean
        >>> (error.high - error.low).round(1).tolist()
        [0.2]
    """

    estimate: Value
    low: Value
    high: Value

    def columns(self: Interval, name: str) -> dict[str, object]:
        """Return the three fields as table columns: ``name``, "name low" and "name high"."""
        return {name: self.estimate, f"{name} low": self.low, f"{name} high": self.high}

    def minus(self: Interval, offset: float | np.ndarray) -> Interval[np.ndarray]:
        """Return the interval for ``value - offset``."""
        return Interval(self.estimate - offset, self.low - offset, self.high - offset)

    def in_units_of(self: Interval, unit: float | np.ndarray) -> Interval[np.ndarray]:
        """Return the interval for ``value / unit``, where ``unit`` is positive."""
        return Interval(self.estimate / unit, self.low / unit, self.high / unit)

    def widened(self: Interval, margin: np.ndarray) -> Interval[np.ndarray]:
        """Return the interval with an independent error of half-width ``margin`` added in quadrature."""
        lower_margin = np.hypot(self.estimate - self.low, margin)
        upper_margin = np.hypot(self.high - self.estimate, margin)
        return Interval(self.estimate, self.estimate - lower_margin, self.estimate + upper_margin)


def _build_symmetric_interval(estimate: np.ndarray, margin: float | np.ndarray) -> Interval[np.ndarray]:
    """Return the interval ``estimate ± margin``."""
    return Interval(estimate, estimate - margin, estimate + margin)


def compute_normal_critical_value(alpha: float) -> float:
    """Return the two-sided critical value of the standard normal at significance level ``alpha``."""
    return float(stats.norm.isf(alpha / 2))


def compute_student_critical_value(alpha: float, dof: int) -> float:
    """Return the two-sided critical value of Student's t at level ``alpha``, with ``dof`` degrees of freedom."""
    return float(stats.t.isf(alpha / 2, dof))


def standardize_columns(samples: np.ndarray) -> np.ndarray:
    """Return ``samples`` with mean 0 and variance 1 in each column. A constant column is only centered."""
    centered = samples - samples.mean(axis=0)
    std = np.sqrt(np.mean(centered**2, axis=0))
    return centered / np.where(std > 0, std, 1)


def _compute_kurtosis(samples: np.ndarray) -> np.ndarray:
    """Return the sample kurtosis b2, scaled so that its mean under a Gaussian is 3."""
    sample_count = len(samples)
    squares = standardize_columns(samples) ** 2
    biased = np.maximum(np.mean(squares * squares, axis=0), MIN_KURTOSIS)
    return biased * (sample_count + 1) / (sample_count - 1)


def estimate_mean(samples: np.ndarray, alpha: float) -> Interval:
    """Return Student's interval for the mean. ``samples`` of shape (networks,) give an interval of scalars."""
    sample_count = len(samples)
    margin = (
        compute_student_critical_value(alpha, sample_count - 1) * samples.std(axis=0, ddof=1) / np.sqrt(sample_count)
    )
    return _build_symmetric_interval(samples.mean(axis=0), margin)


def estimate_variance(samples: np.ndarray, alpha: float) -> Interval[np.ndarray]:
    """Return the chi-square interval for the variance, with fewer degrees of freedom for heavy tails."""
    sample_count = len(samples)
    estimate = samples.var(axis=0, ddof=1)
    positive_excess = np.maximum(_compute_kurtosis(samples) - GAUSSIAN_KURTOSIS, 0)
    # Choose the chi-square distribution whose relative variance, 2 / dof, is that of the estimate.
    relative_variance = 2 / (sample_count - 1) + positive_excess / sample_count
    dof = 2 / relative_variance
    upper_quantile = stats.chi2.isf(alpha / 2, dof)
    lower_quantile = stats.chi2.ppf(alpha / 2, dof)
    return Interval(estimate, estimate * dof / upper_quantile, estimate * dof / lower_quantile)


def estimate_correlation(samples: np.ndarray, alpha: float) -> Interval[np.ndarray]:
    """Return Fisher's interval for each correlation, widened for kurtosis as in an elliptical distribution.

    The fields have shape (inputs, inputs).
    """
    sample_count = len(samples)
    scores = standardize_columns(samples)
    estimate = np.clip(scores.T @ scores / sample_count, -MAX_CORRELATION, MAX_CORRELATION)
    inflation = np.maximum(_compute_kurtosis(samples) / GAUSSIAN_KURTOSIS, 1)
    pair_inflation = np.add.outer(inflation, inflation) / 2
    fisher_z = np.arctanh(estimate)
    z_variance = pair_inflation / (sample_count - 3)
    margin = compute_student_critical_value(alpha, sample_count - 1) * np.sqrt(z_variance)
    return Interval(estimate, np.tanh(fisher_z - margin), np.tanh(fisher_z + margin))


def estimate_skewness(samples: np.ndarray, alpha: float) -> Interval[np.ndarray]:
    """Return a normal interval for the skewness from its influence function, at least as wide as for a Gaussian.

    Up to a constant, the influence of a standard score z is ``z³ - 3 z - 1.5 skewness z²``. The last two terms come
    from estimating the mean and the variance.
    """
    sample_count = len(samples)
    scores = standardize_columns(samples)
    cubes = scores * scores * scores
    estimate = cubes.mean(axis=0)
    influence = cubes - 3 * scores - 1.5 * estimate * scores**2
    gaussian_variance = GAUSSIAN_SKEWNESS_VARIANCE * sample_count / (sample_count + 6)
    influence_variance = np.maximum(influence.var(axis=0), gaussian_variance)
    return _build_symmetric_interval(
        estimate, compute_normal_critical_value(alpha) * np.sqrt(influence_variance / sample_count)
    )


def stabilize_kurtosis(kurtosis: np.ndarray) -> np.ndarray:
    """Return ``(3 / kurtosis)²``, whose standard error is nearly the same from uniform to Laplace tails."""
    return (GAUSSIAN_KURTOSIS / kurtosis) ** 2


def estimate_excess_kurtosis(samples: np.ndarray, alpha: float) -> Interval[np.ndarray]:
    """Return an interval for the excess kurtosis, from a normal one for ``stabilize_kurtosis``.

    Its ``high`` may be infinite.
    """
    estimate = _compute_kurtosis(samples)
    stabilized_estimate = stabilize_kurtosis(estimate)
    margin = compute_normal_critical_value(alpha) * STABILIZED_KURTOSIS_STD / np.sqrt(len(samples))
    low = GAUSSIAN_KURTOSIS / np.sqrt(stabilized_estimate + margin)
    with np.errstate(divide="ignore"):
        high = GAUSSIAN_KURTOSIS / np.sqrt(np.maximum(stabilized_estimate - margin, 0))
    return Interval(estimate, low, high).minus(GAUSSIAN_KURTOSIS)


def estimate_joint_kurtosis(samples: np.ndarray, alpha: float) -> Interval[np.ndarray]:
    """Estimate Mardia's kurtosis, scaled to equal each marginal's excess kurtosis in an elliptical distribution.

    Mardia's kurtosis is the mean of ``r⁴``, where r is a sample's Mahalanobis distance from the mean. In d dimensions
    a Gaussian has ``d (d + 2)``. The fields have shape (1,), and the interval is never narrower than under a Gaussian.
    """
    sample_count, dimension_count = samples.shape
    centered = samples - samples.mean(axis=0)
    precision = np.linalg.pinv(centered.T @ centered / sample_count)
    squared_radii = np.sum(centered @ precision * centered, axis=1)
    estimate = np.mean(squared_radii**2) * (sample_count + 1) / (sample_count - 1)
    gaussian_kurtosis = dimension_count * (dimension_count + 2)
    influence = squared_radii**2 - 2 * (dimension_count + 2) * squared_radii
    influence_variance = max(np.var(influence), GAUSSIAN_MARDIA_VARIANCE * gaussian_kurtosis)
    margin = compute_normal_critical_value(alpha) * np.sqrt(influence_variance / sample_count)
    excess = _build_symmetric_interval(np.array([estimate]), margin).minus(gaussian_kurtosis)
    return excess.in_units_of(gaussian_kurtosis / GAUSSIAN_KURTOSIS)
