"""Tests of the hypothesis that samples follow exactly the given Gaussian."""

import numpy as np
from scipy import stats

from qnngp_pl.statistics.gaussian import Gaussian

NULL_VARIANCE_FACTOR = 100
"""An axis counts as constant unless its variance is above this many times the square of its rounding error."""

OFF_SUPPORT_FACTOR = 10
"""Samples are off the support if their mean square along such an axis is this many times its variance and rounding."""

MAX_SHAPE_COMPONENT_COUNT = 8
"""The maximum number of leading principal components tested for normality. More would reduce the power."""

MAX_SHAPIRO_SAMPLE_COUNT = 5000
"""The maximum sample size for which the p-value of the Shapiro-Wilk test is calibrated."""

MIN_POSITIVE_VALUE = 1e-300
"""The lower bound for a divisor or the argument of a logarithm. It is near the smallest float."""


def compute_normality_p_values(samples: np.ndarray) -> np.ndarray:
    """Return a p-value per column: Shapiro-Wilk if it is calibrated, else D'Agostino-Pearson; 1 for a constant."""
    column_p_values = np.ones(samples.shape[1])
    has_variation = np.ptp(samples, axis=0) > 0
    if has_variation.any():
        test = stats.shapiro if len(samples) <= MAX_SHAPIRO_SAMPLE_COUNT else stats.normaltest
        # Subtracting one sample first keeps the digits of a column that varies little beside its mean.
        scores = stats.zscore(samples[:, has_variation] - samples[0, has_variation])
        column_p_values[has_variation] = test(scores, axis=0).pvalue
    return column_p_values


def compute_p_values(samples: np.ndarray, gaussian: Gaussian) -> dict[str, float]:
    """Test whether ``samples``, of shape (networks, inputs), are draws from ``gaussian`` with its shot noise.

    Returns:
        The p-values of tests that are independent under the hypothesis, and under "all" Fisher's combination of them.
        The tests are "mean", "scale" (the total variance), "joint normality" and, from rank 2, "covariance" (its
        shape). Samples off the support of a singular Gaussian have probability zero, and get only "support" and "all".
    """
    whitened = _whiten_samples(samples, gaussian)
    if whitened is None:
        return {"support": 0.0, "all": 0.0}
    sample_count, rank = whitened.shape
    if rank == 0:
        return {"all": 1.0}
    center = whitened.mean(axis=0)
    scatter = (whitened - center).T @ (whitened - center)
    tests = {
        "mean": float(stats.chi2.sf(sample_count * center @ center, rank)),
        "scale": _compute_two_sided_chi_square_p_value(np.trace(scatter), (sample_count - 1) * rank),
        "joint normality": _combine_p_values(compute_normality_p_values(whitened[:, -MAX_SHAPE_COMPONENT_COUNT:])),
    }
    if rank > 1:
        tests["covariance"] = _compute_sphericity_p_value(scatter, sample_count - 1)
    tests["all"] = _combine_p_values(np.array(list(tests.values())))
    return tests


def _whiten_samples(samples: np.ndarray, gaussian: Gaussian) -> np.ndarray | None:
    """Return ``samples`` in coordinates in which ``gaussian`` is standard normal, or None if off its support.

    The result has shape (networks, rank), with components by increasing variance.
    """
    rounding = gaussian.estimate_rounding(samples)
    units = np.maximum(gaussian.measured_deviation, rounding)
    errors = (samples - gaussian.mean) / units
    variances, axes = np.linalg.eigh(gaussian.measured_covariance / np.outer(units, units))
    rounding_variances = (rounding / units) ** 2 @ axes**2
    is_in_support = variances > NULL_VARIANCE_FACTOR * rounding_variances

    mean_squares = np.mean((errors @ axes) ** 2, axis=0)
    is_off_support = mean_squares > OFF_SUPPORT_FACTOR * (variances.clip(0) + rounding_variances)
    if is_off_support[~is_in_support].any():
        return None
    return errors @ (axes[:, is_in_support] / np.sqrt(variances[is_in_support]))


def _compute_two_sided_chi_square_p_value(statistic: float, dof: int) -> float:
    """Return twice the smaller tail probability of the chi-square distribution at ``statistic``."""
    return float(2 * min(stats.chi2.sf(statistic, dof), stats.chi2.cdf(statistic, dof)))


def _compute_sphericity_p_value(scatter: np.ndarray, dof: int) -> float:
    """Return the p-value of John's test that the covariance of the scatter matrix S is a multiple of the identity.

    The statistic is ``U = tr S² / (tr S)²``. It is approximated by a gamma variable that starts at U's minimum, and
    has U's exact mean and variance. Under the hypothesis U is independent of ``tr S``, so each moment of U is that of
    ``tr S²``, for a Wishart matrix, over that of ``(tr S)²``, for a chi-square variable.
    """
    rank = len(scatter)
    trace_dof = float(dof * rank)
    numerator_mean = trace_dof * (dof + rank + 1)
    quadratic_terms = 2 * dof**2 + 5 * trace_dof + 2 * rank**2
    variance_polynomial = quadratic_terms + 5 * dof + 5 * rank + 5
    numerator_variance = 4 * trace_dof * variance_polynomial
    trace_fourth_moment = trace_dof * (trace_dof + 2) * (trace_dof + 4) * (trace_dof + 6)

    u_mean = (dof + rank + 1) / (trace_dof + 2)
    u_second_moment = (numerator_variance + numerator_mean**2) / trace_fourth_moment
    u_min = 1 / min(dof, rank)
    gamma_scale = (u_second_moment - u_mean**2) / (u_mean - u_min)
    gamma_shape = (u_mean - u_min) / gamma_scale

    u_observed = np.sum(scatter**2) / max(np.trace(scatter) ** 2, MIN_POSITIVE_VALUE)
    return float(stats.gamma.sf(u_observed - u_min, gamma_shape, scale=gamma_scale))


def _combine_p_values(independent_p_values: np.ndarray) -> float:
    """Combine ``independent_p_values`` into one p-value by Fisher's method."""
    return float(stats.combine_pvalues(np.maximum(independent_p_values, MIN_POSITIVE_VALUE)).pvalue)
